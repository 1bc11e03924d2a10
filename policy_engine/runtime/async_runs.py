"""`run_async` for a session that has no thread pool to do it, or whose runs must take turns."""

import atexit
import copy
import os
import re
import threading
import traceback
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any

from policy_engine.runtime.ort import import_ort
from policy_engine.threads import start_hidden

_STATUS = r"^\[ONNXRuntimeError\] : \d+ : \w+ : "  # which ORT puts before an error, but not for a callback


class _Queue:
    """Calls in their order, on a thread that lasts while there are any."""

    def __init__(self) -> None:
        self._calls: deque[Callable[[], None]] = deque()
        self._changed = threading.Condition()
        self._is_closed = False

    def add(self, call: Callable[[], None]) -> None:
        with self._changed:
            if self._is_closed:
                return
            if not self._calls:
                start_hidden(self._work)
                _busy.add(self)
            self._calls.append(call)

    def close(self) -> None:
        """Wait for the calls so far, and drop later ones: a callback may always ask for one more."""
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: not self._calls)

    def _work(self) -> None:
        while True:
            with self._changed:
                call = self._calls[0]
            try:
                call()
            except BaseException:  # of a callback, which must not strand the calls behind it
                traceback.print_exc()
            with self._changed:
                self._calls.popleft()
                if not self._calls:
                    _busy.discard(self)
                    self._changed.notify_all()
                    return


_busy: set[_Queue] = set()


@cache
def with_own_async(plain: type) -> Any:
    """Return the session class with such a `run_async`."""

    def run_async(
        self: Any, output_names: Any, input_feed: Any, callback: Any, user_data: Any, run_options: Any = None
    ) -> None:
        required = [tensor.name for tensor in self.get_inputs() if not tensor.type.startswith("optional")]
        if missing := [name for name in required if name not in input_feed]:
            raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(input_feed)}).")
        names, feed = list(output_names or ()), snapshot(input_feed)

        def work() -> None:
            try:
                outputs, error = self.run(names, feed, run_options), ""
            except Exception as raised:
                outputs, error = [], re.sub(_STATUS, "", str(raised))
            callback(outputs, user_data, error)

        # By process, since a forked child has none of its parent's threads.
        vars(self).setdefault(f"_queue_{os.getpid()}", _Queue()).add(work)

    return type("InferenceSession", (plain,), {"run_async": run_async})


def snapshot(feed: Any) -> dict[str, Any]:
    """Return a feed as ORT reads it during the call: it shares only OrtValues and contiguous arrays."""
    return {name: _as_read(value) for name, value in feed.items()}


def _as_read(value: Any) -> Any:
    if hasattr(value, "_ortvalue") and getattr(value, "_numpy_obj", None) is None:
        return _own_handle(value)
    is_shared = hasattr(value, "is_tensor") or (hasattr(value, "flags") and value.flags.c_contiguous)
    return value if is_shared else copy.deepcopy(value)


def _own_handle(value: Any) -> Any:
    """Return another OrtValue on the same memory. One that wraps no array may point into a binding."""
    vector = import_ort().capi.onnxruntime_pybind11_state.OrtValueVector()
    vector.push_back(value._ortvalue)  # noqa: SLF001
    own = copy.copy(value)  # with the owner of its memory
    own._ortvalue = vector[0]  # noqa: SLF001
    return own


@atexit.register
def _finish() -> None:
    """The interpreter would end a thread inside ORT, which aborts the process."""
    for queue in list(_busy):
        queue.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_busy.clear)
