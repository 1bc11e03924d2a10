"""IOBindings of live sessions. ORT's belong to one session, so these note their calls, and can move."""

import copy
import ctypes
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from policy_engine.live.backend import Backend
from policy_engine.live.dispatcher import Dispatcher
from policy_engine.runtime.async_runs import snapshot
from policy_engine.runtime.ort import import_ort, lends_bound_outputs

if TYPE_CHECKING:
    from onnxruntime import IOBinding as _Plain
else:
    _Plain = import_ort().IOBinding

DISPATCHER = "_ort_policy_dispatcher"  # the attribute of a live session
_DTYPES = {"float": "float32", "double": "float64"}  # ORT's other names are NumPy's
# What these methods return changes with each later run of ORT's binding, so that binding must stay.
_LENDING = {"get_outputs_as_ortvaluevector", *(["get_outputs"] if lends_bound_outputs() else [])}


class _Bound(NamedTuple):
    """One call that bound a tensor."""

    method: str
    arguments: dict[str, Any]
    value: Any  # an array or an OrtValue; None where the caller gave an address, or nothing
    memory: range  # its addresses


def _bound(method: str, arguments: dict[str, Any]) -> _Bound:
    value: Any = arguments.get("ortvalue", arguments.get("arr_on_cpu"))
    start, size = arguments.get("buffer_ptr") or 0, 0
    if isinstance(value, np.ndarray):
        start, size = value.ctypes.data, value.nbytes
    elif start:
        element = arguments["element_type"]  # ONNX's numbers for types count as the smallest
        size = math.prod(arguments["shape"]) * (1 if isinstance(element, int) else np.dtype(element).itemsize)
    elif hasattr(value, "is_tensor") and value.is_tensor() and math.prod(value.shape()):
        start, size = value.data_ptr(), value.tensor_size_in_bytes()
    return _Bound(method, arguments, value, range(start, start + size))


def _overlap(ones: Iterable[range], others: Iterable[range]) -> bool:
    ends = [0, 0]
    for start, stop, side in sorted(
        (span.start, span.stop, side) for side, spans in enumerate((ones, others)) for span in spans if span
    ):
        if start < ends[1 - side]:
            return True
        ends[side] = max(ends[side], stop)
    return False


class _Feed(Mapping[str, Any]):
    """The bound inputs. Those given by address are made arrays only when someone asks for them."""

    def __init__(self, inputs: Mapping[str, _Bound], session: Any) -> None:
        self._inputs = inputs
        self._session = session

    def __iter__(self) -> Iterator[str]:
        return iter(self._inputs)

    def __len__(self) -> int:
        return len(self._inputs)

    def __getitem__(self, name: str) -> Any:
        if (bound := self._inputs[name]).value is not None:
            return bound.value
        shape, element = tuple(bound.arguments["shape"]), bound.arguments["element_type"]
        if isinstance(element, int):  # ONNX's number for the type, which the input then has too
            written = next(tensor.type for tensor in self._session.get_inputs() if tensor.name == name)[7:-1]
            element = _DTYPES.get(written, written)
        memory = ctypes.c_char * (math.prod(shape) * np.dtype(element).itemsize)
        return np.ndarray(
            shape, element, memory.from_address(bound.memory.start) if bound.memory else memory()
        )


class LiveBinding(_Plain):  # type: ignore[misc]
    """An IOBinding that follows its session through a switch. Until it is used, it holds no ORT session."""

    def begin(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self._inner: Any = None  # ORT's
        self._owner: Any = None  # the session of that
        self._inputs: dict[str, _Bound] = {}
        self._outputs: dict[str, _Bound] = {}  # in ORT's order

    def run(self, options: Any) -> None:
        def call(backend: Backend) -> None:
            self._move_to(backend.session)
            if backend.is_accelerated:  # it may have copied inputs that the caller has since changed
                self._repeat(self._inputs)
            backend.session.run_with_iobinding(self._inner, options)
            if not (self.dispatcher.is_tied and backend is self.dispatcher.backend):
                self._note_allocated()

        read, written = ([bound.memory for bound in side.values()] for side in (self._inputs, self._outputs))
        if not self.dispatcher.is_tied and _overlap(read, written):
            # What such a run computes depends on the order of its nodes.
            self.dispatcher.tie("its caller binds an input and an output to one buffer")
        feed = _Feed(self._inputs, self.dispatcher.backend.session)
        self.dispatcher.call(call, list(self._outputs), feed)

    def clear_binding_inputs(self) -> None:
        self.inner().clear_binding_inputs()
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.inner().clear_binding_outputs()
        self._outputs.clear()

    def bind(self, method: str, arguments: dict[str, Any]) -> None:
        name = arguments["name"]
        value: Any = arguments.get("ortvalue", arguments.get("arr_on_cpu"))
        is_tensor = hasattr(value, "is_tensor") and value.is_tensor()
        if (value.device_name() if is_tensor else arguments.get("device_type", "cpu")) != "cpu":
            self._move_to(self.dispatcher.tie("its caller binds memory on a device"))
        elif "ortvalue" in arguments:  # not on a device, where graph capture goes by a value's identity
            arguments["ortvalue"] = snapshot({name: value})[name]
        # The call may be repeated, and by then the caller may have changed a list or an array's shape.
        if "arr_on_cpu" in arguments:
            value = snapshot({name: value})[name]
            arguments["arr_on_cpu"] = value.view() if isinstance(value, np.ndarray) else value
        if "shape" in arguments:
            arguments["shape"] = copy.copy(arguments["shape"])
        getattr(self.inner(), method)(**arguments)
        (self._inputs if "input" in method else self._outputs)[name] = _bound(method, arguments)

    def inner(self) -> Any:
        if self._inner is None:
            self._move_to(self.dispatcher.backend.session)
        return self._inner

    def inner_for_good(self, used: str) -> Any:
        self._move_to(self.dispatcher.tie(f"its caller uses `{used}` of an IOBinding"))
        return self._inner

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "dispatcher" not in vars(self):
            raise AttributeError(f"'IOBinding' object has no attribute {name!r}")
        getattr(self.inner(), name)  # one that ORT's lacks too is no reason to stay
        return getattr(self.inner_for_good(name), name)

    def _note_allocated(self) -> None:
        """An output that ORT has allocated stays bound, and the caller may read the next result from it."""
        for index, (name, bound) in enumerate(self._outputs.items()):
            if bound.value is None and bound.arguments.get("buffer_ptr") is None:
                value = import_ort().OrtValue(self._inner.get_outputs_as_ortvaluevector()[index])
                if value.has_value():
                    self._outputs[name] = _bound("bind_ortvalue_output", {"name": name, "ortvalue": value})

    def _move_to(self, session: Any) -> None:
        if session is not self._owner:
            self._inner, self._owner = _Plain(session), session
            self._repeat(self._inputs)
            self._repeat(self._outputs)

    def _repeat(self, calls: Mapping[str, _Bound]) -> None:
        for method, arguments, *_ in calls.values():
            getattr(self._inner, method)(**arguments)


def _passed_on(name: str) -> Callable[..., Any]:
    plain = getattr(_Plain, name)
    parameters = list(inspect.signature(plain).parameters)[1:]

    @wraps(plain)
    def method(self: LiveBinding, *arguments: Any, **keywords: Any) -> Any:
        if name.startswith("bind_") and (arguments or "name" in keywords):
            return self.bind(name, dict(zip(parameters, arguments, strict=False), **keywords))
        inner = self.inner_for_good(name) if name in _LENDING else self.inner()
        return getattr(inner, name)(*arguments, **keywords)

    return method


@cache
def watch_bindings() -> None:
    """From now on, make each new IOBinding of a live session on the CPU a live one."""
    for name in dir(_Plain):
        if not name.startswith("_") and name not in vars(LiveBinding):
            setattr(LiveBinding, name, _passed_on(name))
    plain_init = _Plain.__init__

    @wraps(plain_init)
    def init(self: Any, session: Any) -> None:
        dispatcher = getattr(session, "__dict__", {}).get(DISPATCHER)
        if dispatcher and type(self) is _Plain and not dispatcher.is_tied:
            self.__class__ = LiveBinding
            self.begin(dispatcher)
        else:
            plain_init(self, session)

    _Plain.__init__ = init
