"""Stand-in providers, for faults and for speeds that no real provider gives on demand.

Each runs on ORT's CPU provider, and misbehaves as its options say once it is attached.
"""

import os
import signal
import sys
import time

from policy_engine.plugin import Flag, Option, Provider, Settings, hookimpl

SOURCE = "from tests.standin import *"
IN_TRIAL = sys.argv[0] == "-c" and "wire" in " ".join(sys.orig_argv)
FAULTS = {
    "abort": os.abort,
    "segfault": lambda: os.kill(os.getpid(), signal.SIGSEGV),
    "hang": lambda: time.sleep(600),
    "helper": lambda: os.system("sleep 600"),
    "exit0": lambda: os._exit(0),
    "raise": lambda: 1 / 0,
    "flood": lambda: [os.write(fd, b"x" * 2**20) for fd in (1, 2) for _ in range(64)],
}


def _translate(options, from_wheel):
    attaching = sys._getframe(2).f_code.co_name == "_attach"
    if attaching and not IN_TRIAL and os.environ.get("STANDIN_SERVING"):
        FAULTS[os.environ["STANDIN_SERVING"]]()
    if attaching and os.environ.get("STANDIN_GONE"):
        raise ValueError("the device is gone")
    if attaching and IN_TRIAL:
        if "on_open" in options:
            FAULTS[options["on_open"]]()
        _wrap_run(options)
    return {}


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
        return [output + options.get("error", 0) for output in real(self, *arguments)]

    if "touch" in options:
        open(options["touch"], "w").close()
    onnxruntime.InferenceSession.run = run


OPTIONS = {
    **dict.fromkeys(("on_open", "on_run", "touch", "fault_file"), Option("text")),
    **dict.fromkeys(("sleep_ms", "burn_ms", "error"), Option("float")),
    **dict.fromkeys(("after", "ballast", "stall_every"), Option("int")),
}


@hookimpl
def ort_policy_providers():
    common = {"ort_name": "CPUExecutionProvider", "options": OPTIONS, "translate": _translate}
    return [
        Provider(name="standin", flags={"FAST": Flag()}, **common),
        Provider(
            name="laddered",
            defaults=lambda context: Settings(options={"sleep_ms": 2}),
            variants=lambda context: [[Settings(options={"sleep_ms": ms}) for ms in (30, 20)]],
            **common,
        ),
        Provider(name="fragile", variants=lambda _: [[Settings(options={"on_open": "abort"})]], **common),
        Provider(
            name="tunable",
            defaults=lambda context: Settings(options={"sleep_ms": 20}),
            variants=lambda context: [[Settings(options={"sleep_ms": ms}) for ms in (60.0, 2.0)]],
            **common,
        ),
    ]
