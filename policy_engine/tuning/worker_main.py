"""The main loop of a worker: pickled calls in, pickled replies out.

Everything crosses by pipe, so feeds never touch a disk and a kill leaves no file behind.
"""

import contextlib
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from policy_engine.errors import PolicyEngineError
from policy_engine.runtime.options import Unavailable
from policy_engine.runtime.ort import import_ort
from policy_engine.types.trial import Status

GREETING = b"ort-policy trial\n"
_PR_SET_PDEATHSIG = 1


def serve(parent: int) -> None:
    _die_with(parent)
    with contextlib.suppress(OSError):  # where memory runs out, the kernel kills this and not the application
        Path("/proc/self/oom_score_adj").write_text("1000")
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Whatever a provider prints or reads must stay out of the conversation.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    replies.write(GREETING)
    replies.flush()
    with contextlib.suppress(PolicyEngineError):  # the first call reports it
        import_ort()
    while True:
        try:
            function, arguments = pickle.load(requests)
        except EOFError:
            os._exit(0)
        replies.write(pickle.dumps(_perform(function, arguments), pickle.HIGHEST_PROTOCOL))
        replies.flush()
        del arguments


def _perform(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Status, Any]:
    try:
        return Status.PASSED, function(*arguments)
    except PolicyEngineError as error:
        return Status.UNAVAILABLE if isinstance(error, Unavailable) else Status.FAILED, error
    except Exception as error:
        return Status.FAILED, str(error) or type(error).__name__


def _die_with(parent: int) -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash is an expected result here
    if sys.platform == "linux":
        import ctypes

        # The kernel delivers this even to a process that is stopped or stuck in native code.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    else:
        threading.Thread(target=_watch, args=(parent,), daemon=True).start()
    if sys.platform != "win32" and os.getpgid(0) == os.getpid() and os.getppid() != parent:
        os._exit(1)  # the parent went before the watch was set


def _watch(parent: int) -> None:
    if sys.platform == "win32":
        import _winapi

        _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent), _winapi.INFINITE)
    else:
        while os.getppid() == parent:
            time.sleep(0.5)
    os._exit(1)
