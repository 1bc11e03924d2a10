"""Opens sessions, with ORT's own fallback off and the provider checked."""

import os
from collections.abc import Mapping
from typing import Any

from policy_engine.policy.declarations import Provider
from policy_engine.runtime.options import (
    CPU_ORT_NAME,
    DATA_FOLDER,
    Launch,
    Unavailable,
    accelerated,
    session_options,
)
from policy_engine.runtime.ort import import_ort
from policy_engine.runtime.pinning import rewrite_inputs


def open_session(model: str | bytes, launch: Launch, providers: Mapping[str, Provider]) -> Any:
    if launch.pin and not launch.pin.by_name:
        beside = {DATA_FOLDER: os.path.dirname(model)} if isinstance(model, str) else {}
        model, launch = rewrite_inputs(model, launch.pin), launch.adding(config=beside)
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
