"""What `ort-policy run` gains, with no flags, for several worker processes on two cores."""

import json
import os
import random
import shutil
import subprocess
import tempfile
from statistics import median
from typing import NamedTuple

from benchmarks.interleave import paired
from benchmarks.live import LEARN, RUN, python
from benchmarks.report import Targets, progress, table
from tests.support import testbed
from tests.support.commands import ROOT

COUNTS = 2, 4
BUSY_ROUNDS, LIGHT_ROUNDS = 3, 15  # under light load, one round's ratio is off by a sixth either way
SETTLING, WINDOW = 3.0, 5.0  # seconds
LIGHT_LOAD = 0.15  # of plain ORT's capacity
LEAST_THROUGHPUT, MOST_LATENCY = 1.35, 1.1
PLAIN, EMPTY, LEARNED = "plain ORT", "`run`, empty cache", "`run`, after `learn`"
TUNING = "`run`, while it tunes"  # which it does only after a calm half minute
# It starts the workers together once each has its session, as a server's master does.
MASTER = """
import json, subprocess, sys, time
count, *command = sys.argv[1:]
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
workers = [subprocess.Popen([*command, str(index)], **pipes) for index in range(int(count))]
assert all(worker.stdout.readline() for worker in workers)
start = time.monotonic() + 0.05
for worker in workers:
    print(start, file=worker.stdin)
latencies = [each for worker in workers for each in json.loads(worker.stdout.readline())]
for worker in workers:
    worker.communicate()
assert not any(worker.returncode for worker in workers)
print(json.dumps(latencies))
"""
# A request's latency counts from when it was due, so a stall also costs those behind it.
WORKER = """
import json, random, sys, time
import onnxruntime as ort
from tests.support import testbed
rate, seed, settling, window, by_hand, tunes = json.loads(sys.argv[1])
if tunes:
    from policy_engine.live import neighbours
    neighbours.CALM_BEFORE_TUNING = 0
options = ort.SessionOptions() if by_hand else None
if by_hand == "one thread":
    options.intra_op_num_threads = 1
elif by_hand == "no spinning":
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
session, feed = ort.InferenceSession(testbed.fetch("minilm"), options), testbed.feeds("minilm")
arrivals, latencies = random.Random(f"{seed} {sys.argv[2]}"), []
print(flush=True)
due = start = float(input())
while due < start + settling + window:
    if (wait := due - time.monotonic()) > 0:
        time.sleep(wait)
    session.run(None, feed)
    now = time.monotonic()
    if due >= start + settling:
        latencies.append(now - due)
    due = due + arrivals.expovariate(rate) if rate else now
print(json.dumps(latencies), flush=True)
sys.stdin.read()  # an exit must not disturb those that still serve
"""


class Served(NamedTuple):
    throughput: float  # requests a second, of all workers
    latency_ms: float  # the median


def group(workers, before=(), *, rate=None, cache=None, seed=0, by_hand=None, tunes=False, window=WINDOW):
    """Run one group of workers, under `RUN` or `LEARN` if that comes `before`.

    `rate` is the requests a second that arrive in all; without it the workers are saturated. `cache` is a
    folder, by default an empty one. `by_hand` is "one thread" or "no spinning". With `tunes`, tuning
    starts at once.
    """
    assert by_hand in (None, "one thread", "no spinning")
    testbed.fetch("minilm")
    worker = python(WORKER, json.dumps([rate and rate / workers, seed, SETTLING, window, by_hand, tunes]))
    cores = sorted(os.sched_getaffinity(0))[:2]
    with tempfile.TemporaryDirectory() as scratch:
        env = {name: value for name, value in os.environ.items() if not name.startswith("ORT_POLICY")} | {
            "ORT_DISABLE_TELEMETRY": "1",
            "ORT_POLICY_CACHE_DIR": os.path.abspath(cache or f"{scratch}/cache"),
            "_ORT_POLICY_SESSIONS": f"{scratch}/sessions",
        }
        output = subprocess.check_output(
            [*before, *python(MASTER, workers, *worker)],
            env=env,
            cwd=ROOT,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
    latencies = json.loads(output.splitlines()[0])
    return Served(len(latencies) / window, 1000 * median(latencies))


def in_turn(workers, rate, learned):
    """What each contender served in each round. Within a round, all get the same arrivals."""
    served = {PLAIN: [], EMPTY: [], LEARNED: []} | ({TUNING: []} if rate else {})
    for seed in range(LIGHT_ROUNDS if rate else BUSY_ROUNDS):
        for name in random.Random(seed).sample(list(served), len(served)):
            with tempfile.TemporaryDirectory() as cache:
                if name == LEARNED:
                    shutil.copytree(learned, cache, dirs_exist_ok=True)
                before = () if name == PLAIN else RUN
                served[name].append(
                    group(workers, before, rate=rate, cache=cache, seed=seed, tunes=name == TUNING)
                )
            progress(f"{workers} workers, {'lightly loaded' if rate else 'saturated'}, {name}")
    return served


def run(scratch):
    rows, goals = [], []
    for workers in COUNTS:
        learned = scratch / str(workers)
        group(workers, LEARN, cache=learned)
        busy = in_turn(workers, None, learned)
        rates = {name: [each.throughput for each in rounds] for name, rounds in busy.items()}
        light = in_turn(workers, LIGHT_LOAD * median(rates[PLAIN]), learned)
        times = {name: [each.latency_ms for each in rounds] for name, rounds in light.items()}
        for name in (EMPTY, LEARNED, TUNING):
            title, delay = f"{workers} workers, {name}", paired(times[name], times[PLAIN])
            gain = name in rates and paired(rates[name], rates[PLAIN])
            rows.append([workers, name, f"{gain:.2f}" if gain else "", f"{delay:.2f}"])
            goals.append((f"{title}: latency", delay, MOST_LATENCY))
            if gain:
                goals.append((f"{title}: plain ORT's throughput / ours", 1 / gain, 1 / LEAST_THROUGHPUT))
    return [Targets(goals), table(["Workers", "Started as", "Throughput", "Latency"], rows)]
