"""Opens sessions, with ORT's own fallback off and the provider checked."""

import os
import queue
import threading
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from policy_engine.model.pin import rewrite_inputs
from policy_engine.model.workload import is_empty
from policy_engine.runtime.async_runs import with_own_async
from policy_engine.runtime.interruption import interruptible
from policy_engine.runtime.options import (
    CPU_ORT_NAME,
    DATA_FOLDER,
    SessionSpec,
    Unavailable,
    accelerated,
    session_options,
)
from policy_engine.runtime.ort import new_session, session_class
from policy_engine.threads import start_hidden
from policy_engine.types.declarations import Provider

_RUN_METHODS = ("run", "run_with_ort_values", "run_with_iobinding", "run_with_ortvaluevector")
_starting = threading.Lock()


def open_session(model: str | bytes, spec: SessionSpec, providers: Mapping[str, Provider]) -> Any:
    if spec.pin and not spec.pin.by_name:
        model, spec = rewrite_inputs(model, spec.pin), with_data_of(model, spec)
    wanted = [providers[link.provider] for link in accelerated(spec.candidate)]
    one_thread = any(provider.one_thread for provider in wanted)
    one_at_a_time = one_thread or any(provider.one_run_at_a_time for provider in wanted)
    call = _on_one_thread if one_thread else partial(_locked, threading.RLock())
    has_pool = spec.candidate.session.get("intra_op_num_threads") != 1
    options = session_options(spec, providers)
    with interruptible(lambda: options.set_load_cancellation_flag(True)):
        session = call(
            new_session,
            session_class() if has_pool and not one_at_a_time else with_own_async(session_class()),
            model,
            options,
            # A list here would discard the providers on the options.
            providers=None if wanted else [CPU_ORT_NAME],
            enable_fallback=False,
            read_config_from_model=0,
        )
    for provider in wanted:
        if provider.ort_name not in session.get_providers():
            raise Unavailable(f"{provider.name} did not attach: ORT made the session without it")
    if one_at_a_time:
        for name in _RUN_METHODS:
            setattr(session, name, partial(call, getattr(session, name)))
    return session


def with_data_of(model: str | bytes, spec: SessionSpec) -> SessionSpec:
    """Return the spec for an edited copy of the model, as bytes, whose external data stays where it is."""
    if isinstance(model, bytes) or DATA_FOLDER in spec.candidate.config:
        return spec
    return spec.adding(config={DATA_FOLDER: os.path.dirname(model)})


def give_empty_feeds_to(open_other: Callable[[], Any], session: Any) -> None:
    """Where a session's `run` fails on an empty feed, have another session answer, which opens only then."""
    vars(session).update(_open_other=cache(open_other), _run_in_turn=vars(session).pop("run", None))
    session.__class__ = _with_retry(session.__class__)


@cache
def _with_retry(plain: Any) -> Any:
    def run(self: Any, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        try:
            return (self._run_in_turn or partial(plain.run, self))(output_names, input_feed, run_options)
        except Exception:
            if not is_empty(input_feed):
                raise
        return self._open_other().run(output_names, input_feed, run_options)

    return type("InferenceSession", (plain,), {"run": run})


def _locked(lock: Any, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    with lock:
        return function(*arguments, **keywords)


def _on_one_thread(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    from concurrent.futures import Future

    outcome: Future[Any] = Future()

    def job() -> None:
        try:
            outcome.set_result(function(*arguments, **keywords))
        except BaseException as error:
            outcome.set_exception(error)

    with _starting:
        jobs = _jobs(os.getpid())
    jobs.put(job)
    return outcome.result()


@cache
def _jobs(_process: int) -> "queue.SimpleQueue[Callable[[], None]]":
    """Not an executor, which takes no work once the main thread has ended."""
    jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def work() -> None:
        while True:
            jobs.get()()

    start_hidden(work)
    return jobs


def outputs_of(session: Any, feed: Mapping[str, Any]) -> dict[str, Any]:
    """Run a session, and return its outputs by name."""
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))
