"""Opens sessions, with ORT's own fallback off and the provider checked."""

from collections.abc import Mapping
from typing import Any

from policy_engine.policy.declarations import Provider
from policy_engine.runtime.options import CPU_ORT_NAME, Launch, Unavailable, accelerated, session_options
from policy_engine.runtime.ort import import_ort


def open_session(model: str | bytes, launch: Launch, providers: Mapping[str, Provider]) -> Any:
    wanted = [providers[link.provider] for link in accelerated(launch.candidate)]
    session = import_ort().InferenceSession(
        model,
        session_options(launch, providers),
        # A list here would discard the providers on the options.
        providers=None if wanted else [CPU_ORT_NAME],
        enable_fallback=False,
        read_config_from_model=0,
    )
    for provider in wanted:
        if provider.ort_name not in session.get_providers():
            raise Unavailable(f"{provider.name} did not attach: ORT made the session without it")
    return session
