"""Starts a service again and again, with random kills and damage to its cache."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import onnxruntime

from benchmarks.report import progress, table
from tests import models
from tests.faults.service import feeds
from tests.processes import TAG, eventually, parent_and_state, tagged

STARTS, BUDGET = 500, 20
SLACK = 5  # seconds for the imports, opening the session and the first run
FAULTS = ("wrong outputs", "failed starts", "hangs past the budget", "orphans")


def damage(random, cache):
    files = sorted(path for path in cache.rglob("*") if path.is_file() and path.stat().st_size)
    chosen = random.sample(files, min(len(files), random.randint(1, 4)))
    for path in chosen:
        data = bytearray(path.read_bytes())
        at = random.randrange(len(data))
        match random.randrange(4):
            case 0:
                del data[at:]
            case 1:
                data[at : at + 4096] = bytes(len(data[at : at + 4096]))
            case 2:
                data[at] ^= 1 << random.randrange(8)
            case 3:
                path.unlink()
                continue
        path.write_bytes(data)
    return len(chosen)


def one_start(command, env, right, blow, delay):
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        struck = []
        if blow:
            time.sleep(delay)
            if blow == "trials killed":
                for pid in tagged(env[TAG]):
                    with contextlib.suppress(ProcessLookupError):
                        if parent_and_state(pid)[0] == process.pid:
                            os.kill(pid, signal.SIGKILL)
                            struck = [blow]
            elif process.poll() is None:
                process.send_signal(signal.SIGKILL if blow == "starts killed" else signal.SIGINT)
                struck = [blow]
        try:
            output = process.communicate(timeout=BUDGET + SLACK)[0]
        except subprocess.TimeoutExpired:
            process.kill()
            return ["hangs past the budget"]
    if process.returncode:
        return struck if struck and blow != "trials killed" else ["failed starts"]
    result = json.loads(output)
    is_right = np.allclose(result["output"], right, atol=1e-5)
    return [*struck, f"served, source {result['source']}" if is_right else "wrong outputs"]


def soak(scratch, starts):
    model, policy, cache = models.dense(scratch / "m.onnx", 12, 1024), scratch / "p.yaml", scratch / "cache"
    policy.write_text(
        f"version: 1\nrules: [{{id: a, prefer: [cpu], measure: {{effort: rapid, budget: {BUDGET}s}}}}]"
    )
    right = onnxruntime.InferenceSession(model).run(None, feeds())[0]
    env = os.environ | {TAG: scratch.name, "ORT_POLICY_CACHE_DIR": str(cache)}
    command = [sys.executable, "-m", "tests.faults.service", model, policy]
    random, counts = Random(0), Counter(dict.fromkeys(FAULTS, 0))
    blows = [None] * 4 + ["starts killed"] * 2 + ["starts interrupted", "trials killed"]
    with ThreadPoolExecutor(2) as pool:
        for pair in range(starts // 2):
            counts["cache files damaged"] += damage(random, cache) if random.random() < 0.5 else 0
            if random.random() < 0.15:  # or most starts would be warm, and over before their blow
                for path in cache.glob("*/decisions/*/*"):
                    path.unlink()
            plans = [(random.choice(blows), 1.5 * random.random() ** 2) for _ in range(2)]
            for events in pool.map(lambda plan: one_start(command, env, right, *plan), plans):
                counts.update(events)
            with contextlib.suppress(AssertionError):
                eventually(lambda: not tagged(env[TAG]), 2)
            for pid in tagged(env[TAG]):
                counts["orphans"] += 1
                os.kill(pid, signal.SIGKILL)
            if pair % 25 == 24:
                progress(dict(counts))
    return counts


def run(scratch):
    counts = soak(scratch, STARTS)
    if any(counts[fault] for fault in FAULTS):
        sys.exit(f"the soak failed: {dict(counts)}")
    rows = [(name, counts[name]) for name in (*FAULTS, *sorted(counts.keys() - FAULTS))]
    return [table([f"In {STARTS} starts", "Count"], rows)]
