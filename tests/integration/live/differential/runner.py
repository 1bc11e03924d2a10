"""Runs a scenario's application on plain ORT and under `ort-policy run`."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import yaml

from tests.integration.live.differential.comparison import Difference, Observation, differences
from tests.integration.live.differential.scenarios import MODELS, PREPARED, opening, scenario, step
from tests.support import models, transforming
from tests.support.commands import COMMAND, ROOT
from tests.support.processes import TAG, eventually, tagged

APP = [sys.executable, str(Path(__file__).with_name("app.py"))]
RUN = [*COMMAND, "run", "--"]
TIMEOUT = 20  # seconds, after which an application counts as hung
ATTEMPTS = 3  # to measure a setup, since a busy machine can hide a gain
INHERITED = ("PATH", "HOME", "LD_LIBRARY_PATH")
MEASURED = {"effort": "rapid", "rewrite": True}
# The settings of each policy's one candidate, and how it is measured.
POLICIES = {
    "measured": ({}, MEASURED),
    "measured, no arena": ({"enable_cpu_mem_arena": False}, MEASURED),
    "no arena": ({"enable_cpu_mem_arena": False, "enable_mem_pattern": False}, False),
    "one thread": ({"intra_op_num_threads": 1}, False),
}
# The stand-in rewrite `lighten` removes the ballast. That is exact for any input, as it reads only a shape.
# It edits the last node, so `y` depends on `picked`: that keeps `y` last in any order of the nodes.
GRAPH = """g (float[n,3] x, int64[k] index) => (float[n,3] y, float[k] picked {noise_output}) {{
    scaled = Mul(x, gain)
    picked = Gather(table, index)
    total = ReduceSum<keepdims = 0>(picked)
    shifted = Add(scaled, total)
    ballast_size = Constant<value = int64[2] {{500, 500}}>()
    ballast1 = Shape(x)  ballast2 = Cast<to = 1>(ballast1)  ballast3 = ReduceMax<keepdims = 0>(ballast2)
    ballast4 = Expand(ballast3, ballast_size)  ballast5 = Sin(ballast4)
    ballast6 = ReduceMax<keepdims = 0>(ballast5)  ballast = Sub(ballast6, ballast6)
    {noise_nodes}
    y = Add(shifted, ballast)
}}"""
NOISE = {
    "noise_output": ", float[n,3] seeded, float[n,3] noise",
    "noise_nodes": "seeded = RandomNormalLike<seed = 5.0>(x)  noise = RandomUniformLike(x)",
}


class Result(NamedTuple):
    seed: int
    differences: list[Difference]
    engine_did: set[str]
    stderr: str

    def __str__(self):
        return f"seed {self.seed}: {self.differences[0] if self.differences else 'no difference'}"


def save_model(folder, kind, version):
    folder.mkdir(parents=True)
    graph = GRAPH.format(**(NOISE if kind == "random" else dict.fromkeys(NOISE, "")))
    weights = {"gain": np.float32([2, 3, 4]) * version, "table": np.float32([10, 20, 30, 40]) + version}
    path = models.from_text(folder / "m.onnx", graph, **weights)
    model = onnx.load(path)
    for node in model.graph.node:  # ORT's errors name the node, and the oldest parser takes no names
        node.name = node.output[0]
    is_external = kind == "external weights"
    onnx.save(model, path, save_as_external_data=is_external, location="m.data", size_threshold=0)


def save_policy(path, settings, measure):
    candidates = {"only": {"provider": "cpu", "session": settings}}
    rules = [{"id": "all", "prefer": ["only"], "measure": measure}]
    path.write_text(yaml.safe_dump({"version": 1, "candidates": candidates, "rules": rules}))


def install_rewrite(site):
    """Makes the folder one that has the stand-in transforms installed."""
    metadata = site / "transforming_plugin-1.0.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: transforming_plugin\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[ort_policy]\ntransforming_plugin = transforming_plugin\n")
    (site / "transforming_plugin.py").write_text(transforming.SOURCE)


class Runner:
    """Keeps the models, the policies and the prepared caches in a folder, which a later runner may reuse."""

    def __init__(self, folder):
        self.folder = folder.resolve()
        if (self.folder / "site").exists():
            return
        for kind in MODELS:
            for version in (1, 2, 3):
                save_model(self.folder / kind / f"v{version}", kind, version)
        for name, (settings, measure) in POLICIES.items():
            save_policy(self.folder / f"{name}.yaml", settings, measure)
        install_rewrite(self.folder / "site")

    def prepare_caches(self, seeds):
        """Measures the setups whose decision these scenarios find in the cache."""
        wanted = {chosen.setup for chosen in map(scenario, seeds) if chosen.cache != "cold"}
        for setup in PREPARED:
            if setup in wanted and not self._cache_of(setup).exists():
                self._learn(setup)

    def _learn(self, setup):
        for _ in range(ATTEMPTS):
            with self._home(setup) as (home, environment):
                steps = [*opening(setup), step("serve", on="main", seed=0, count=16, pause=0)]
                (home / "app.json").write_text(json.dumps(steps))
                command = [*COMMAND, "learn", "--json", "--", *APP, home / "app.json", "0"]
                done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
                assert done.returncode == 0, done.stderr
                [learned] = json.loads(done.stdout)["models"]
                is_rewritten = learned["decision"]["trials"][0]["transforms"] == ["lighten"]
                if is_rewritten or setup.model == "random":  # a random model gets no rewrite
                    (home / "cache").rename(self._cache_of(setup))
                    return
        raise AssertionError(f"the rewrite did not win for {setup}: {learned['decision']['notes']}")

    def _cache_of(self, setup):
        return self.folder / "; ".join(["cache", *filter(None, setup)])

    def compare(self, seed, launcher=RUN):
        """With an empty launcher, this compares plain ORT with itself."""
        chosen = scenario(seed)
        plain, other = self.observe(chosen, [], pace=0), self.observe(chosen, launcher, pace=1)
        found = differences(chosen.steps, plain, other)
        if len(plain.seen) < len(chosen.steps) - 1 or plain.ending["status"] not in range(128):
            found.insert(0, Difference("the scenario broke on plain ORT", plain.ending, plain.stderr[-500:]))
        return Result(seed, found, other.engine_did, other.stderr)

    def compare_all(self, seeds, launcher=RUN):
        """Yields the results in order, and runs two scenarios at a time."""
        with ThreadPoolExecutor(2) as pool:
            yield from pool.map(lambda seed: self.compare(seed, launcher), seeds)

    def observe(self, chosen, launcher, pace):
        with self._home(chosen.setup) as (home, environment), contextlib.ExitStack() as stack:
            if launcher and chosen.cache != "cold":
                target = "cache" if chosen.cache == "warm" else "prepared"
                shutil.copytree(self._cache_of(chosen.setup), home / target)
            if launcher and chosen.has_peer:
                stack.enter_context(_peer(chosen.setup, home, environment))
            return _observe(chosen.steps, launcher, pace, home, environment)

    @contextlib.contextmanager
    def _home(self, setup):
        """A folder and an environment for one run of the application."""
        with tempfile.TemporaryDirectory(dir=self.folder, ignore_cleanup_errors=True) as name:
            home = Path(name)
            shutil.copytree(self.folder / setup.model, home, dirs_exist_ok=True)
            (home / "current").symlink_to("v1")
            (home / "tmp").mkdir()
            path = [os.environ.get("PYTHONPATH"), str(self.folder / "site"), str(ROOT)]
            environment = {name: os.environ[name] for name in INHERITED if name in os.environ} | {
                "PYTHONPATH": os.pathsep.join(filter(None, path)),
                "TMPDIR": str(home / "tmp"),
                "OPENBLAS_NUM_THREADS": "1",
                "STANDIN_REWRITES": "lighten",
                "ORT_DISABLE_TELEMETRY": "1",
                "ORT_POLICY": str(self.folder / f"{setup.policy}.yaml"),
                "ORT_POLICY_CACHE_DIR": str(home / "cache"),
                "ORT_POLICY_LOG": os.environ.get("ORT_POLICY_LOG", "warning"),
                "_ORT_POLICY_SESSIONS": str(home / "sessions"),
            }
            yield home, environment


@contextlib.contextmanager
def _peer(setup, home, environment):
    """A second process that serves the same model."""
    steps = [*opening(setup), step("run", on="main", seed=0), step("serve_until_input_ends", on="main")]
    (home / "peer.json").write_text(json.dumps(steps))
    command, tag = [*RUN, *APP, home / "peer.json", "1"], str(home / "peer")
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=home, env=environment | {TAG: tag}, **streams) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield
        finally:
            _kill(tagged(tag))


def _observe(steps, launcher, pace, home, environment):
    (home / "app.json").write_text(json.dumps(steps))
    command, tag = [*launcher, *APP, home / "app.json", str(pace)], str(home)
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=home, env=environment | {TAG: tag}, text=True, **streams) as process:
        try:
            stdout, stderr = process.communicate(timeout=TIMEOUT)
            status = process.returncode
        except subprocess.TimeoutExpired:
            _kill([process.pid, *tagged(tag)])
            stdout, stderr = process.communicate()
            status = "hung"
    ended = time.monotonic()
    with contextlib.suppress(AssertionError):
        eventually(lambda: not tagged(tag), 3)
    _kill(left := tagged(tag))

    def read(suffix):
        path = home / f"app.{suffix}"
        text = path.read_text().replace(str(home), "HOME") if path.exists() else ""
        return [json.loads(line) for line in re.sub("0x[0-9a-f]{6,}", "ADDRESS", text).splitlines()]

    ending = {"status": status, "stdout": stdout, "processes left": len(left)}
    seconds_to_exit = ended - min(read("exit-began"), default=ended)
    return Observation(read("seen"), ending, seconds_to_exit, stderr, set(read("engine")))


def _kill(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
