"""Measures for the rewrites that pay only on some nodes, or on some traffic."""

import contextlib
import hashlib
import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from policy_engine.facts.usage import ALL_THREADS, waited
from policy_engine.model import graphs, ir_files
from policy_engine.model.workload import Feed
from policy_engine.runtime.settings import LEVEL, THREADS
from policy_engine.types.declarations import Scalar, Settings

Choices = Mapping[str, Any]  # what rewrites chose by measuring, as JSON: it makes the same model again
_LEAST_RUNS, _BLOCK_SECONDS = 4, 0.02
_MOST_BLOCKS, _MOST_WAITING = 5, 0.2  # a new session's threads may share one core for a while
# Every node as it is written, and no second copy of the weights.
UNPREPARED = Settings(session={LEVEL: "disable"}, config={"session.disable_prepacking": "1"})
_ONCE = Settings(session={THREADS: 1})


class Run(NamedTuple):
    """What one run of the model showed. The maps are by name."""

    shapes: Mapping[str | None, Sequence[int]]  # of values
    seconds: Mapping[str | None, float]  # in each node that ran
    shares: Mapping[str | None, float]  # of the time, in all nodes of its operator and its inputs' shapes
    total: float  # seconds


class Profiler:
    """Runs a model, or pieces of it, on the CPU. It remembers what rewrites choose."""

    def __init__(
        self, open_model: Callable[[bytes, Settings], Any], folder: str, feeds: Sequence[Feed]
    ) -> None:
        self.feeds = feeds
        self.timings: dict[Hashable, Any] = {}  # a rewrite's own notes, which last while the model is loaded
        self.choices: dict[str, Any] = {}
        self._open = open_model
        self._folder = folder
        self._given: Choices | None = None
        self._runs: list[Run] = []
        self._profiled: set[ir.Node] = set()

    def begin(self, given: Choices | None) -> None:
        """Start on another copy of the model. With choices that are given, nothing is measured."""
        self.choices, self._given, self._profiled = {}, given, set()

    def choose(self, key: str, measure: Callable[[], Any]) -> Any:
        """Return a choice, which is JSON data, or None for no change."""
        key = hashlib.sha256(key.encode()).hexdigest()[:16]  # a record tells nothing of the graph
        choice = measure() if self._given is None else self._given.get(key)
        if choice:
            self.choices[key] = choice
        return choice

    def runs(self, model: ir.Model, node: ir.Node) -> list[Run]:
        """Return the runs in which a node took part, of one for each feed."""
        if node not in self._profiled:
            self._profiled = set(model.graph.all_nodes())
            self._runs = self._profile(model) if self.feeds else []
        return [run for run in self._runs if node.name in run.shares]

    def answers(self, model: ir.Model, feeds: Sequence[Feed]) -> list[list[Any]]:
        graphs.tidy(model)
        session = self._open(ir_files.serialize(model), _ONCE)
        return [session.run(None, feed) for feed in feeds]

    def seconds(self, model: ir.Model, feed: Feed) -> float:
        """Return the time of a model's quickest run, since noise only adds. It is infinite if that fails."""
        graphs.tidy(model)
        quickest = math.inf
        with contextlib.suppress(Exception):
            session = self._open(ir_files.serialize(model), Settings())
            for _ in range(_MOST_BLOCKS):
                times, waited_before = list[float](), waited(ALL_THREADS)
                while len(times) < _LEAST_RUNS or sum(times) < _BLOCK_SECONDS:
                    started = time.perf_counter()
                    session.run(None, feed)
                    times.append(time.perf_counter() - started)
                quickest = min(quickest, *times)
                if waited(ALL_THREADS) - waited_before < _MOST_WAITING * sum(times):
                    break
        return quickest

    def _profile(self, model: ir.Model) -> list[Run]:
        recording: dict[str, Scalar] = {
            "enable_profiling": True,
            "profile_file_prefix": os.path.join(self._folder, "profile"),
        }
        graphs.tidy(model)
        settings = Settings(session={**UNPREPARED.session, **recording}, config=UNPREPARED.config)
        try:
            session = self._open(ir_files.serialize(model), settings)
            for feed in self.feeds:
                session.run(None, feed)
        except Exception:  # some models only run optimized
            return []
        with open(path := session.end_profiling(), encoding="utf-8") as file:
            events = json.load(file)
        os.unlink(path)
        nodes, runs, pending = {f"{node.name}_kernel_time": node for node in model.graph.all_nodes()}, [], []
        for event in events:
            if event["name"] in nodes:
                pending.append((nodes[event["name"]], event))
            elif event["name"] == "model_run":
                runs.append(_read_run(pending))
                pending = []
        return runs


def _read_run(events: Sequence[tuple[ir.Node, Mapping[str, Any]]]) -> Run:
    shapes: dict[str | None, Sequence[int]] = {}
    kinds, seconds, by_kind = {}, defaultdict[str | None, float](float), defaultdict[Hashable, float](float)
    for node, event in events:
        for values, side in ((node.inputs, "input_type_shape"), (node.outputs, "output_type_shape")):
            names, listed = [value.name for value in values if value and value.name], event["args"][side]
            if len(names) == len(listed):  # it lists only tensors
                shapes.update(
                    zip(names, (shape for typed in listed for shape in typed.values()), strict=True)
                )
        kinds[node.name] = kind = node.op_type, str(event["args"]["input_type_shape"])
        if not any(graphs.inner_graphs(node)):  # whose nodes are listed too
            seconds[node.name] += event["dur"] / 1e6
            by_kind[kind] += event["dur"] / 1e6
    total = sum(seconds.values()) or math.inf
    return Run(shapes, seconds, {name: by_kind[kind] / total for name, kind in kinds.items()}, total)
