"""A worker with one session of plain ONNX Runtime, for `compare`.

Another Python runs this file as a script. So it imports only numpy and ORT, it needs only Python 3.8, and
arrays cross as plain data, since numpy's pickles do not open in every other version.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

_state: dict[str, Any] = {}


def pack(value: Any) -> Any:
    """Return a feed or outputs with a tuple in the place of each array."""
    if isinstance(value, (dict, list)):
        return _mapped(pack, value)
    if not hasattr(value, "dtype"):
        return value
    return value.dtype.str, value.shape, value.ravel().tolist() if value.dtype == object else value.tobytes()


def unpack(value: Any) -> Any:
    import numpy as np

    if isinstance(value, (dict, list)):
        return _mapped(unpack, value)
    if not isinstance(value, tuple):
        return value
    dtype, shape, data = value
    return (np.array(data, dtype) if isinstance(data, list) else np.frombuffer(data, dtype).copy()).reshape(
        shape
    )


def describe() -> tuple[str, int]:
    """Return ORT's version, and this process's id."""
    import onnxruntime

    return onnxruntime.__version__, os.getpid()


def open_model(path: str, threads: int, custom_ops: Sequence[str]) -> float:
    """Open the session, and return the seconds that it took."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    for library in custom_ops:
        options.register_custom_ops_library(library)
    started = time.perf_counter()
    _state["session"] = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return time.perf_counter() - started


def answer(feed: Mapping[str, Any]) -> Any:
    session = _state["session"]
    return pack(
        {output.name: value for output, value in zip(session.get_outputs(), session.run(None, unpack(feed)))}
    )


def take_feeds(feeds: list[Any]) -> None:
    _state["feeds"] = unpack(feeds)


def run_for(indices: list[int], seconds: float) -> tuple[list[tuple[float, ...]], float, float]:
    """Run these feeds once at least. Return each pass's times, and the wall's and the CPU's seconds."""
    run, clock, passes = _state["session"].run, time.perf_counter, []
    feeds = [_state["feeds"][index] for index in indices]
    cpu_before, began = time.process_time(), clock()
    while True:
        times = []
        for feed in feeds:
            started = clock()
            run(None, feed)
            times.append(clock() - started)
        passes.append(tuple(times))
        if clock() - began >= seconds:
            return passes, clock() - began, time.process_time() - cpu_before


def close_session() -> None:
    _state.clear()


def _mapped(function: Any, value: dict[Any, Any] | list[Any]) -> Any:
    return (
        {key: function(item) for key, item in value.items()}
        if isinstance(value, dict)
        else [*map(function, value)]
    )


class _Calls(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return globals()[name]  # the caller knows this file under another name


def _serve(greeting: str) -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must stay out of the conversation
    replies.write(f"{greeting}\n".encode())
    with contextlib.suppress(EOFError):
        while True:
            function, arguments = _Calls(requests).load()
            try:
                reply = "passed", function(*arguments)
            except Exception as error:
                reply = "failed", str(error) or type(error).__name__
            pickle.dump(reply, replies, 4)
            replies.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
