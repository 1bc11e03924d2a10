"""Measures for the rewrites that pay only on some nodes, or on some traffic."""

import contextlib
import hashlib
import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from policy_engine.facts.usage import ALL_THREADS, waited
from policy_engine.model import graphs, ir_files
from policy_engine.model.workload import Feed
from policy_engine.runtime.session import outputs_of
from policy_engine.runtime.settings import LEVEL, THREADS
from policy_engine.types.declarations import Scalar, Settings

Choices = Mapping[str, Any]  # what rewrites chose by measuring, as JSON: it makes the same model again
_LEAST_RUNS, _BLOCK_SECONDS = 4, 0.02
_MOST_BLOCKS, _MOST_WAITING = 5, 0.2  # a new session's threads may share one core for a while
# Every node as it is written, and no second copy of the weights.
UNPREPARED = Settings(session={LEVEL: "disable"}, config={"session.disable_prepacking": "1"})
_ONCE = Settings(session={THREADS: 1})
_TAKING_TURNS = Settings(config={"session.force_spinning_stop": "1"})  # beside another in one process
_LEAST_TURNS, _SECONDS_EACH = 3, 0.6
_STORED, _ALIGNMENT = "stored.bin", 4096


class Run(NamedTuple):
    """What one run of the model showed. The maps are by name."""

    shapes: Mapping[str | None, Sequence[int]]  # of values
    seconds: Mapping[str | None, float]  # in each node that ran
    shares: Mapping[str | None, float]  # of the time, in all nodes of its operator and its inputs' shapes
    total: float  # seconds


class Profiler:
    """Runs a model, or pieces of it, on the CPU. It remembers what rewrites choose."""

    def __init__(
        self,
        open_model: Callable[[bytes, Settings], Any],
        folder: str,
        feeds: Sequence[Feed],
        weights: Sequence[float] | None = None,
    ) -> None:
        self.feeds = feeds
        self._weights = weights  # each feed's share of the traffic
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

    def runner(self, model: ir.Model) -> Callable[[Feed], dict[str, Any]]:
        """Open a model, and return the function from a feed to its outputs by name."""
        graphs.tidy(model)
        return partial(outputs_of, self._open(ir_files.serialize(model), _TAKING_TURNS))

    def times(self, runners: Sequence[Callable[[Feed], Any]]) -> list[float]:
        """Return each runner's seconds on the traffic. They take turns, since a machine's speed drifts."""
        turns, end = list[list[list[float]]](), time.perf_counter() + _SECONDS_EACH * len(runners)
        while len(turns) < _LEAST_TURNS or time.perf_counter() < end:
            turns.append([[min(_times(partial(run, feed), 1)) for run in runners] for feed in self.feeds])
        return list(map(float, np.average(np.min(turns, axis=0), axis=0, weights=self._weights)))

    def store(self, array: NDArray[Any]) -> ir.ExternalTensor:
        """Return a tensor of these numbers that takes no memory, and no room in a model's 2 GiB."""
        with open(os.path.join(self._folder, _STORED), "ab") as file:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            offset = file.tell()
            file.write(np.ascontiguousarray(array).data)
        dtype, shape = ir.DataType.from_numpy(array.dtype), ir.Shape(array.shape)
        return ir.ExternalTensor(
            _STORED, offset, array.nbytes, dtype, shape=shape, name="", base_dir=self._folder
        )

    def seconds(self, model: ir.Model, feed: Feed) -> float:
        """Return the time of a model's quickest run, since noise only adds. It is infinite if that fails."""
        graphs.tidy(model)
        quickest = math.inf
        with contextlib.suppress(Exception):
            session = self._open(ir_files.serialize(model), Settings())
            for _ in range(_MOST_BLOCKS):
                waited_before = waited(ALL_THREADS)
                times = _times(partial(session.run, None, feed), _LEAST_RUNS)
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


def _times(run: Callable[[], Any], least_runs: int) -> list[float]:
    """Return the seconds of each run in one block."""
    times = list[float]()
    while len(times) < least_runs or sum(times) < _BLOCK_SECONDS:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return times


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
