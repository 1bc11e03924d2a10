"""The drop-in session."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial, wraps
from time import perf_counter
from typing import TYPE_CHECKING, Any, Protocol

from policy_engine import log
from policy_engine.errors import PolicyEngineError
from policy_engine.live.binding import DISPATCHER, LiveBinding, watch_bindings
from policy_engine.live.controller import Controller
from policy_engine.live.dispatcher import Dispatcher, run_of
from policy_engine.live.scheduler import attending, schedule
from policy_engine.live.session_args import SessionArgs, watch_options
from policy_engine.live.session_list import RUNS
from policy_engine.resolver.options import LEARNING, read_options
from policy_engine.resolver.resolver import Resolver
from policy_engine.runtime.ort import import_ort, session_class
from policy_engine.types.decision import Decision

if TYPE_CHECKING:
    from onnxruntime import InferenceSession as _Plain
else:
    _Plain = session_class()

# What these make, or set, belongs to one of ORT's sessions.
_TYING = ("create_ortvalue_", "run_with_ortvaluevector", "set_", "get_input_memory", "get_output_memory")
watch_options()
watch_bindings()


class _Forwarded:
    """An attribute that the backend in force has. An instance, or a subclass, may have its own instead.

    `__getattr__` would not do: a subclass's own would hide it, and it would hide a mixin's.
    """

    def __init__(self, read: Callable[[Dispatcher], Any]) -> None:
        self._read = read

    def __get__(self, session: Any, _: type) -> Any:
        if session is None:
            return self
        if DISPATCHER not in vars(session):
            raise AttributeError("the session is not open")
        return self._read(vars(session)[DISPATCHER])


class Engine(Protocol):
    """A `policy_engine.Engine`."""

    resolver: Resolver


class InferenceSession(_Plain):  # type: ignore[misc]
    """An `onnxruntime.InferenceSession` that finds a faster way to run while it serves.

        session = InferenceSession("model.onnx", sess_options, providers=["CPUExecutionProvider"])
        session.run(None, feed)

    It opens at once: with the cached decision, or else as asked, less what the policy denies. It keeps a few
    feeds, measures on them in the background, and switches between two runs. The arguments are ORT's own, and
    `engine`, which is `Engine()` by default.
    """

    decision: Decision | None
    """The decision in force, or None while the session runs as its caller asked."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        *,
        engine: Engine | None = None,
        **kwargs: Any,
    ) -> None:
        asked = SessionArgs(path_or_bytes, sess_options, providers, provider_options, kwargs)
        self._ort_policy = Controller(asked, engine.resolver if engine else default_resolver())
        self._ort_policy_dispatcher = self._ort_policy.dispatcher
        for name in vars(self._ort_policy_dispatcher.backend.session):
            if name not in vars(InferenceSession) and not hasattr(_Plain, name):
                setattr(InferenceSession, name, _Forwarded(partial(_attribute, name)))
        # Libraries read these two, to copy the model or to open it again.
        is_bytes = isinstance(path_or_bytes, bytes)
        self._model_path = None if is_bytes else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if is_bytes else None
        if folder := os.environ.get(LEARNING):
            from policy_engine.live.capture import start_capture

            start_capture(self._ort_policy, folder)
        schedule(self._ort_policy)

    def tune(self, timeout: float | None = None) -> Decision | None:
        """Measure now on the inputs seen so far, switch, and return the decision in force.

        It waits for `timeout` seconds at most, or else for the policy's budget. A failure is a warning.
        """
        with attending(self._ort_policy):
            self._ort_policy.tune_now(timeout)
        return self._ort_policy_dispatcher.backend.decision

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> Any:
        """Compute the outputs, as ORT's `run` does."""
        dispatcher = self._ort_policy_dispatcher
        backend, started = dispatcher.backend, perf_counter()
        try:
            if run_options is None:
                outputs = backend.session.run(output_names, input_feed)
            else:
                outputs = backend.session.run(output_names, input_feed, run_options)
        except Exception as error:
            again = run_of(output_names, input_feed, run_options)
            if not (answer := dispatcher.retry(backend, repr(error), again, output_names, input_feed)):
                raise
            return answer[0]
        if started < dispatcher.untimed_until:
            dispatcher.entry.counters[RUNS] += 1
        else:
            dispatcher.ran(backend, input_feed, started)
        return outputs

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> Any:
        """Compute the outputs as OrtValues, as ORT's method does."""
        return self._ort_policy_dispatcher.call(
            lambda backend: backend.session.run_with_ort_values(
                output_names, input_dict_ort_values, run_options
            ),
            output_names,
            input_dict_ort_values,
        )

    def io_binding(self) -> Any:
        """Return an `IOBinding`. While it binds only the CPU's memory, the session can still switch."""
        return import_ort().IOBinding(self)

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        """Compute the bound outputs, as ORT's method does."""
        dispatcher = self._ort_policy_dispatcher
        if isinstance(iobinding, LiveBinding) and iobinding.dispatcher is dispatcher:
            iobinding.run(run_options)
        else:
            dispatcher.call(
                lambda backend: backend.session.run_with_iobinding(iobinding, run_options), None, {}
            )

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[Any, Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Compute the outputs on another thread, as ORT's `run_async` does."""
        self._ort_policy_dispatcher.run_async(output_names, input_feed, callback, user_data, run_options)

    def get_session_options(self) -> Any:
        """Return options as the caller set them. `decision.session_options()` has the engine's."""
        return self._ort_policy_dispatcher.original.shown_options

    def disable_fallback(self) -> None:
        """Keep ORT from moving the model to the CPU when a provider fails, also after a switch."""
        dispatcher, original = self._ort_policy_dispatcher, self._ort_policy_dispatcher.original
        original.asked = original.asked._replace(keywords={**original.asked.keywords, "enable_fallback": 0})
        dispatcher.backend.session.disable_fallback()

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Open the model's file again with these providers, as ORT does. That ends the tuning."""
        with self._ort_policy_dispatcher.logging():
            self._ort_policy.set_providers(providers, provider_options)

    def __delattr__(self, name: str) -> None:
        if name == "_sess":  # which a caller deletes to free the session's memory
            del self._ort_policy, self._ort_policy_dispatcher
        else:
            super().__delattr__(name)


def _attribute(name: str, dispatcher: Dispatcher) -> Any:
    return getattr(
        dispatcher.tie("its caller uses `_sess`") if name == "_sess" else dispatcher.backend.session, name
    )


def _passed_on(name: str) -> Callable[..., Any]:
    @wraps(getattr(_Plain, name))
    def method(self: InferenceSession, *arguments: Any, **keywords: Any) -> Any:
        dispatcher = self._ort_policy_dispatcher
        is_tying = name.startswith(_TYING)
        session = dispatcher.tie(f"its caller uses {name}") if is_tying else dispatcher.backend.session
        return getattr(session, name)(*arguments, **keywords)

    return method


InferenceSession.decision = _Forwarded(lambda dispatcher: dispatcher.backend.decision)  # type: ignore[assignment]
for _name in dir(_Plain):
    if not _name.startswith("_") and _name not in vars(InferenceSession):
        setattr(InferenceSession, _name, _passed_on(_name))


def default_resolver() -> Resolver | None:
    """Return the resolver that the variables describe, or None, with a warning, where they are wrong."""
    return _resolver_for(frozenset(item for item in os.environ.items() if item[0].startswith("ORT_POLICY")))


@cache
def _resolver_for(_variables: object) -> Resolver | None:
    try:
        return Resolver(read_options())
    except PolicyEngineError as error:
        log.caution(f"the program runs on plain ONNX Runtime: {error}")
        return None
