"""Stand-in providers, for faults and for speeds that no real provider gives on demand.

Each runs on ORT's CPU provider, and misbehaves as its options say once it is attached.
"""

import math
import os
import signal
import time
from pathlib import Path

from policy_engine.plugin import Flag, Option, Provider, Settings, hookimpl
from policy_engine.runtime.ort import IN_WORKER

SOURCE = "from tests.support.standin import *"
FAULTS = {
    "abort": os.abort,
    "segfault": lambda: os.kill(os.getpid(), signal.SIGSEGV),
    "hang": lambda: time.sleep(600),
    "spin": lambda: sum(range(10**13)),  # it never lets another thread run
    "helper": lambda: os.system("sleep 600"),
    "exit0": lambda: os._exit(0),
    "raise": lambda: 1 / 0,
    "absent": lambda: {}["no adapter was found"],
    "flood": lambda: [os.write(fd, b"x" * 2**20) for fd in (1, 2) for _ in range(64)],
}


_attaching = {}


def _translate(options, from_wheel):
    _attaching.clear()
    _attaching.update(options)
    return {}


def _preload():
    """The engine calls this just before it attaches a provider, once its options are translated."""
    in_trial = IN_WORKER in os.environ
    if not in_trial and os.environ.get("STANDIN_SERVING"):
        FAULTS[os.environ["STANDIN_SERVING"]]()
    if os.environ.get("STANDIN_GONE"):
        raise ValueError("the device is gone")
    if in_trial:
        if "touch" in _attaching:
            Path(_attaching["touch"]).write_text(str(os.getpid()))
        if "on_open" in _attaching:
            FAULTS[_attaching["on_open"]]()
        if "vram" in _attaching:
            _allocate(_attaching["vram"])
        _wrap_run(dict(_attaching))


def _free_memory(device):
    """A pretend GPU of 1,000 MiB is a folder, with a file for each process that holds some of it."""
    if "STANDIN_GPU" not in os.environ:
        return None
    holders = Path(os.environ["STANDIN_GPU"]).iterdir()
    return 1000 * 2**20 - sum(int(each.read_text()) for each in holders if Path("/proc", each.name).exists())


def _allocate(mebibytes):
    if _free_memory(0) < mebibytes * 2**20:
        raise RuntimeError("CUDA failure 2: out of memory")
    Path(os.environ["STANDIN_GPU"], str(os.getpid())).write_text(str(mebibytes * 2**20))


def _wrap_run(options):
    import onnxruntime

    real, calls, ballast = onnxruntime.InferenceSession.run, [], b"x" * options.get("ballast", 0)

    def run(self, *arguments):
        calls.append(len(ballast))
        if "on_run" in options and len(calls) > options.get("after", 0):
            FAULTS[options["on_run"]]()
        if "fault_file" in options and os.path.exists(options["fault_file"]):
            os.abort()
        time.sleep(
            options.get("sleep_ms", 0) / 1e3
            + (0.05 if len(calls) % options.get("stall_every", 10**9) == 0 else 0)
        )
        end = time.perf_counter() + options.get("burn_ms", 0) / 1e3
        while time.perf_counter() < end:
            pass
        values = arguments[1].values()
        if "on_empty" in options and any(value.size == 0 for value in values):
            FAULTS[options["on_empty"]]()
        is_low = any((value < options.get("wrong_below", -math.inf)).any() for value in values)
        error = options.get("error", 0) + is_low
        return [output + error for output in real(self, *arguments)]

    onnxruntime.InferenceSession.run = run


OPTIONS = {
    **dict.fromkeys(("on_open", "on_run", "on_empty", "touch", "fault_file"), Option("text")),
    **dict.fromkeys(("sleep_ms", "burn_ms", "error", "wrong_below"), Option("float")),
    **dict.fromkeys(("after", "ballast", "stall_every", "vram"), Option("int")),
}


@hookimpl
def ort_policy_providers():
    common = {
        "ort_name": "CPUExecutionProvider",
        "options": OPTIONS,
        "translate": _translate,
        "preload": _preload,
        "free_memory": _free_memory,
        "no_device": "no adapter",
        "libraries": lambda: {"libstandin": os.environ.get("STANDIN_LIBRARY")},
    }
    return [
        Provider(name="standin", flags={"FAST": Flag()}, **common),
        Provider(
            name="laddered",
            defaults=lambda context: Settings(options={"sleep_ms": 2}),
            variants=lambda context: [[Settings(options={"sleep_ms": ms}) for ms in (30, 20)]],
            **common,
        ),
        Provider(
            name="imprecise",
            defaults=lambda context: Settings(options={"error": 0.01, "sleep_ms": 2}),
            remedies=lambda context, status: [
                Settings(options={"error": error, "sleep_ms": 20}) for error in (1.0, 0.0)
            ],
            precision_hint="ask nicely",
            **common,
        ),
        Provider(name="unlucky", remedies=lambda *_: [Settings(options={"on_open": "raise"})], **common),
        Provider(name="fragile", variants=lambda _: [[Settings(options={"on_open": "abort"})]], **common),
        Provider(
            name="tunable",
            defaults=lambda context: Settings(options={"sleep_ms": 20}),
            variants=lambda context: [[Settings(options={"sleep_ms": ms}) for ms in (60.0, 2.0)]],
            **common,
        ),
    ]
