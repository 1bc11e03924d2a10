"""What `ort-policy run` gains, and what it costs, beside the same program without it."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time
from functools import partial
from statistics import quantiles

from benchmarks.interleave import paired
from benchmarks.report import Targets, figures, progress
from tests.support import applications, models, testbed
from tests.support.commands import COMMAND

RUN, LEARN = [*COMMAND, "run", "--"], [*COMMAND, "learn", "--"]
POLICY = "{version: 1, rules: [{id: cpu, prefer: [cpu]}]}"
ROUNDS = 5
SESSION = """
import sys, time
import onnxruntime as ort
from tests.support import testbed
session, feed = ort.InferenceSession(testbed.fetch(sys.argv[1])), testbed.feeds(sys.argv[1])
for _ in range(20):
    session.run(None, feed)
"""
# Each line of input asks for one timed block.
BLOCKS = """
import sys, time
print(0, flush=True)
for line in sys.stdin:
    started = time.perf_counter()
    for _ in range(int(line)):
        {call}
    print((time.perf_counter() - started) / int(line), flush=True)
"""
# In one process: two processes of so brief a model differ by a third, by the cores that they land on.
SETTLED = """
import json, time
import onnxruntime, policy_engine
from tests.support import testbed
model, feed = testbed.fetch("vad"), testbed.feeds("vad")
sessions, times = (onnxruntime.InferenceSession(model), policy_engine.InferenceSession(model)), ([], [])
assert sessions[1].decision
for _ in range(50):
    for session, found in zip(sessions, times):
        time.sleep(0.06)  # the other one's threads stop spinning
        started = time.perf_counter()
        for _ in range(500):
            session.run(None, feed)
        found.append((time.perf_counter() - started) / 500)
print(json.dumps(times))
"""
# A request's latency counts from when it was due, so a stall also costs those behind it.
SERVICE = """
import json
interval, seconds = map(float, sys.argv[2:])
controller, started, latencies = getattr(session, "_ort_policy", None), time.perf_counter(), []
for count in range(int(seconds / interval)):
    due = started + count * interval
    time.sleep(max(0, due - time.perf_counter()))
    session.run(None, feed)
    if controller is None or controller.tuning:
        latencies.append(time.perf_counter() - due)
    elif latencies:
        break
print(json.dumps(latencies))
"""
# Both objects lead to one ORT session, so that only the path to it differs.
OVERHEAD = """
import statistics, sys, timeit
import numpy as np, policy_engine
live, feed = policy_engine.InferenceSession(sys.argv[1]), {"x": np.ones(1, np.float32)}
plain = live._ort_policy.dispatcher.backend.session
def seconds(session):
    return timeit.timeit(lambda: session.run(None, feed), number=2000) / 2000
print(1e6 * statistics.median(seconds(live) - seconds(plain) for _ in range(int(sys.argv[2]))))
"""
NUMPY_WORK = """
import sys
import numpy as np, onnxruntime as ort
session, random = ort.InferenceSession(sys.argv[1]), np.random.default_rng(0)
x, index = random.random((64, 768), np.float32), random.random((768, 4000), np.float32)
def request():
    return (session.run(None, {"x": x})[0] @ index).argmax(axis=1)
"""
FLOOD = """
import sys, tracemalloc
import numpy as np, onnxruntime as ort
session = ort.InferenceSession(sys.argv[1])
tracemalloc.start()
for size in np.random.default_rng(0).integers(1, 2_500_000, 200):
    session.run(None, {"x": np.ones(size, np.float32)})
of_numpy = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
arrays = tracemalloc.take_snapshot().filter_traces([of_numpy])
print(sum(trace.size for trace in arrays.traces) / 1e6)
"""


def python(code, *arguments):
    return [sys.executable, "-c", code, *map(str, arguments)]


def output(command, env):
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout


def in_turn(command, env, calls, rounds):
    """The seconds a call in each block, plain and live. The idle one is stopped, since its threads spin."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    times, shuffle = ([], []), random.Random(0).shuffle
    with contextlib.ExitStack() as stack:
        order = []
        for before, found in zip(([], RUN), times, strict=True):
            process = stack.enter_context(subprocess.Popen([*before, *command], env=env, **pipes))
            stack.callback(process.kill)
            process.stdout.readline()
            process.send_signal(signal.SIGSTOP)
            order.append((process, found))
        for _ in range(rounds):
            shuffle(order)
            for process, found in order:
                process.stdin.write(f"{calls}\n")
                process.send_signal(signal.SIGCONT)
                found.append(float(process.stdout.readline()))
                process.send_signal(signal.SIGSTOP)
    return times


def page(env):
    output([*LEARN, *python(applications.RAPIDOCR)], env)
    return in_turn(python(applications.RAPIDOCR + BLOCKS.format(call="ocr(page)")), env, 1, ROUNDS)


def first_answer(env):
    command, times = python(applications.RAPIDOCR + "print(flush=True)"), ([], [])
    for count in range(ROUNDS):
        empty = {"ORT_POLICY_CACHE_DIR": f"{env['ORT_POLICY_CACHE_DIR']}-{count}"}
        for before, found in zip(([], RUN), times, strict=True):
            started = time.perf_counter()
            with subprocess.Popen([*before, *command], env=env | empty, stdout=subprocess.PIPE) as process:
                assert process.stdout.readline()
                found.append(time.perf_counter() - started)
    return times


def settled(env):
    output([*LEARN, *python(SESSION, "vad")], env)
    return json.loads(output(python(SETTLED), env))


def overhead(scratch, env):
    """The microseconds that a settled live session adds to a run."""
    model = models.from_text(scratch / "relu.onnx", "g (float[1] x) => (float[1] y) { y = Relu(x) }")
    output([*LEARN, *python(OVERHEAD, model, 1)], env)
    return float(output(python(OVERHEAD, model, 200), env))


def spinning(scratch, env):
    model = models.dense(scratch / "dense.onnx", layers=8, width=768)
    output([*LEARN, *python(NUMPY_WORK + "for _ in range(100): request()", model)], env)
    return in_turn(python(NUMPY_WORK + BLOCKS.format(call="request()"), model), env, 60, ROUNDS)


def while_tuning(env):
    timed = python(SESSION + BLOCKS.format(call="session.run(None, feed)"), "minilm")
    pace = subprocess.run(timed, env=env, input="50", capture_output=True, text=True, check=True)
    service, times = python(SESSION + SERVICE, "minilm", 4 * float(pace.stdout.split()[1]), 8), ([], [])
    for count in range(3):
        empty = {"ORT_POLICY_CACHE_DIR": f"{env['ORT_POLICY_CACHE_DIR']}-{count}"}
        for before, found in zip(([], RUN), times, strict=True):
            found.append(quantiles(json.loads(output([*before, *service], env | empty)), n=20)[-1])
    return times


def held_for_samples(scratch, env):
    model = models.from_text(scratch / "sum.onnx", "g (float[n] x) => (float[1] y) { y = ReduceSum(x) }")
    return float(output([*RUN, *python(FLOOD, model)], env))


def run(scratch):
    (scratch / "policy.yaml").write_text(POLICY)
    ocr = applications.rapidocr(scratch)[2]
    for name in ("vad", "minilm"):
        testbed.fetch(name)

    def settings(name):
        return {"ORT_POLICY": str(scratch / "policy.yaml"), "ORT_POLICY_CACHE_DIR": str(scratch / name)}

    rows = []
    for title, measure, env, most in (
        ("RapidOCR's time a page, after `learn`", page, ocr, 0.78),
        ("RapidOCR's time to the first answer, with an empty cache", first_answer, ocr, 1.3),
        ("A settled `run` of `vad`", settled, os.environ, 1.03),
        ("A model and then NumPy work, after `learn`", partial(spinning, scratch), os.environ, 0.8),
        ("95th percentile of a `minilm` service, while it tunes", while_tuning, os.environ, 1.15),
    ):
        progress(title)
        plain, live = measure(env | settings(str(len(rows))))
        rows.append((title, paired(live, plain), most))
    added = overhead(scratch, os.environ | settings("overhead"))
    rows.append(("What a settled session adds to a run, µs", added, 2))
    memory = held_for_samples(scratch, os.environ | settings("memory"))
    rows.append(("Memory held for a session's samples, MB", memory, 64))
    return [Targets(rows), figures(rows)]
