"""Opens sessions, with ORT's own fallback off and the provider checked."""

import os
import threading
from collections.abc import Callable, Mapping
from typing import Any

from policy_engine.errors import PolicyEngineError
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

_RUN_METHODS = ("run", "run_with_ort_values", "run_with_iobinding", "run_with_ortvaluevector")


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
    if any(provider.one_run_at_a_time for provider in wanted):
        _lock_runs(session)
    return session


def _lock_runs(session: Any) -> None:
    lock = threading.RLock()

    def locked(method: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any, **keywords: Any) -> Any:
            with lock:
                return method(*arguments, **keywords)

        return run

    def refuse(*_: Any, **__: Any) -> None:
        raise PolicyEngineError("this provider allows one run at a time, which run_async cannot keep to")

    for name in _RUN_METHODS:
        setattr(session, name, locked(getattr(session, name)))
    session.run_async = refuse
