"""Starts a service again and again, with random kills, swapped models, load and damage to its cache."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from random import Random

import numpy as np
import onnxruntime

from benchmarks.report import progress, table
from tests.integration.faults import foreign
from tests.integration.faults.service import feeds
from tests.support import models
from tests.support.commands import cli
from tests.support.processes import TAG, eventually, parent_and_state, tagged

STARTS, BUDGET = 1000, 20
LAYERS = 8  # of 4 MiB each: enough for a compiled model to be kept
SLACK = 5  # seconds for the imports, opening the session and the first run
FAULTS = ("wrong outputs", "failed starts", "hangs past the budget", "foreign files lost", "orphans")
BLOWS = [None] * 4 + ["starts killed"] * 2 + ["starts interrupted", "trials killed"]
UPKEEP = [["prune"]] * 6 + [["prune", "--max-size", "0B"], ["clear"]]
BUSY = f"import time\nend = time.monotonic() + {BUDGET + SLACK}\nwhile time.monotonic() < end: pass"


class Deployment:
    """A path that holds one of several models at a time."""

    def __init__(self, path, files):
        self.path, self._files = path, files
        self._lock = threading.Lock()
        self._history = [files[0]]
        path.symlink_to(files[0])

    def swap(self, link):
        with self._lock:
            file = self._files[len(self._history) % len(self._files)]
            link(file, staged := self.path.with_suffix(".next"))
            staged.replace(self.path)
            self._history.append(file)

    def history(self):
        with self._lock:
            return list(self._history)


def damage(random, cache, spared):
    files = sorted(path for path in {*cache.rglob("*")} - spared if path.is_file() and path.stat().st_size)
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


@contextlib.contextmanager
def load(count):
    busy = [subprocess.Popen([sys.executable, "-S", "-c", BUSY]) for _ in range(count)]
    try:
        yield
    finally:
        for process in busy:
            process.kill()
            process.wait()


def strike(process, tag, blow):
    """Whether the blow met its target."""
    if blow != "trials killed":
        process.send_signal(signal.SIGKILL if blow == "starts killed" else signal.SIGINT)
        return True
    trials = [pid for pid in tagged(tag) if parent_and_state(pid)[0] == process.pid]
    for pid in trials:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return bool(trials)


class Soak:
    def __init__(self, scratch):
        self.policy, self.cache = scratch / "p.yaml", scratch / "cache"
        self.policy.write_text(
            f"version: 1\nrules: [{{id: a, prefer: [cpu], measure: {{effort: rapid, budget: {BUDGET}s}}}}]"
        )
        self.models = [models.dense(scratch / f"{seed}.onnx", LAYERS, 1024, seed=seed) for seed in range(2)]
        self.right = {each: onnxruntime.InferenceSession(each).run(None, feeds())[0] for each in self.models}
        self.deployed = Deployment(scratch / "m.onnx", self.models)
        self.env = os.environ | {TAG: scratch.name, "ORT_POLICY_CACHE_DIR": str(self.cache)}
        self.planted = set(foreign.plant(self.cache / "ort-policy"))
        self.random, self.counts = Random(0), Counter(dict.fromkeys(FAULTS, 0))

    def start(self, model, blow=None, delay=0):
        """What became of one start."""
        command = [sys.executable, "-m", "tests.integration.faults.service", model, self.policy]
        first, struck = len(self.deployed.history()) - 1, []
        with subprocess.Popen(
            command, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            if blow:
                try:
                    process.communicate(timeout=delay)
                except subprocess.TimeoutExpired:
                    struck = [blow] * strike(process, self.env[TAG], blow)
            try:
                output = process.communicate(timeout=BUDGET + SLACK)[0]
            except subprocess.TimeoutExpired:
                process.kill()
                return ["hangs past the budget"]
        if process.returncode:
            return struck if struck and blow != "trials killed" else ["failed starts"]
        result = json.loads(output)
        in_place = [model] if model in self.models else self.deployed.history()[first:]
        is_right = any(np.allclose(result["output"], self.right[each], atol=1e-5) for each in in_place)
        return [*struck, f"served, source {result['source']}" if is_right else "wrong outputs"]

    def troubled_pair(self, pool):
        """Two starts at once. Returns whether the model was swapped meanwhile."""
        random, counts = self.random, self.counts
        counts["cache files damaged"] += (
            damage(random, self.cache, self.planted) if random.random() < 0.2 else 0
        )
        if is_cold := random.random() < 0.06:  # or most starts would be warm, and over before their blow
            for path in {*self.cache.glob("*/decisions/*/*")} - self.planted:
                path.unlink()
        span = 2.0 if is_cold else 0.5  # about as long as such a start takes
        plans = [(random.choice(BLOWS), span * random.random()) for _ in range(2)]
        swaps = random.randint(1, 2) if random.random() < (0.5 if is_cold else 0.1) else 0
        is_loaded, has_upkeep = random.random() < 0.05, random.random() < 0.06
        with load(2 * is_loaded):
            starts = [pool.submit(self.start, self.deployed.path, *plan) for plan in plans]
            for _ in range(swaps):
                wait(starts, span * random.random() / swaps)
                self.deployed.swap(random.choice([os.symlink, os.link]))
            if has_upkeep:
                wait(starts, span * random.random())
                result = cli("cache", *random.choice(UPKEEP), "--cache-dir", self.cache)
                assert result.exit_code == 0, result.output
            for start in starts:
                counts.update(start.result())
        counts.update(
            {
                "models swapped": swaps,
                "starts under load": 2 * is_loaded,
                "prunes and clears": int(has_upkeep),
            }
        )
        return bool(swaps)

    def take_stock(self):
        """Counts what a pair of starts lost or left running, and plants files in the engine's new folders."""
        with contextlib.suppress(AssertionError):
            eventually(lambda: not tagged(self.env[TAG]), 2)
        for pid in tagged(self.env[TAG]):
            self.counts["orphans"] += 1
            os.kill(pid, signal.SIGKILL)
        lost = foreign.lost(self.planted)
        self.counts["foreign files lost"] += len(lost)
        self.planted -= {*lost}
        for folder in (*self.cache.glob("*/decisions/*/"), *self.cache.glob("*/compiled/*/")):
            if folder.suffix != ".tmp" and folder / "notes.txt" not in self.planted:
                self.planted.update(foreign.plant(folder, ["notes.txt"]))


def soak(scratch, starts):
    state, swapped, pairs = Soak(scratch), False, starts // 2
    with ThreadPoolExecutor(2) as pool:
        for pair in range(1, pairs + 1):
            if swapped or pair == pairs:  # a swap must not have filed one model's work under the other
                swapped = False
                for events in pool.map(state.start, state.models):
                    state.counts.update(events)
            else:
                swapped = state.troubled_pair(pool)
            state.take_stock()
            if pair % 25 == 0:
                progress(dict(state.counts))
    return state.counts


def run(scratch):
    counts = soak(scratch, STARTS)
    if any(counts[fault] for fault in FAULTS):
        sys.exit(f"the soak failed: {dict(counts)}")
    rows = [(name, counts[name]) for name in (*FAULTS, *sorted(counts.keys() - FAULTS))]
    return [table([f"In {STARTS:,} starts", "Count"], rows)]
