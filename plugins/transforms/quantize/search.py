"""Finds the fastest mix of precisions that keeps a bound.

Each precision is timed in the whole model, where ORT fuses nodes and weights leave the cache. If the fastest
is too coarse, each layer's noise is measured alone, and the mixes between that one and float are bisected.
"""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Budget, Mix, Profiler

from ..reading import floats
from .building import CHOICES, Quantization
from .layers import Layer, find_layers
from .mixes import Mixture, Option, first_to_pass, ladder, worth_trying
from .precisions import PRECISIONS, Precision
from .ranges import calibrate

Options = dict[int, list[Option]]  # by layer
_ROWS_TO_READ = 8  # reading a layer's weights takes about as long as applying them to so many rows
_SHARE_FOR_LAYERS = 0.4  # of the time that is left
_FEW_SAMPLES, _MOST_SAMPLES = 2, 8  # for one figure of noise
_SLIGHT = 1e-6  # a saving


class _Uniform(NamedTuple):
    """One precision, in all the convolutions or in all the other layers that it fits."""

    is_conv: bool
    precision: Precision
    layers: list[int]


def quantize(model: ir.Model, profiler: Profiler, budget: Budget) -> Mix | None:
    layers = find_layers(model)
    work = [_work_of(model, profiler, layer) for layer in layers]
    return _Search(model, profiler, budget, work).run() if any(work) else None


class _Search:
    """One search on one model, which it changes at the end."""

    def __init__(self, model: ir.Model, profiler: Profiler, budget: Budget, work: Sequence[float]) -> None:
        self._model = model
        self._profiler = profiler
        self._budget = budget
        self._work = work
        self._layers = find_layers(model)
        self._quantization = Quantization(model, profiler, calibrate(model, profiler, budget))

    def run(self) -> Mix | None:
        options = self._timed_options()
        if not options:
            return None
        mix, fault = self._fastest_within_bound(options)
        self._quantization.apply(self._model, mix)
        names = defaultdict(list)
        for index, layer in enumerate(self._layers):
            names[mix[index].name if index in mix else "float"].append(layer.name)
        nearest = f"With only {len(mix)} of {len(self._layers)} layers quantized, {fault}"
        return Mix(dict(names), fault and f"no mix keeps the bound. {nearest}")

    def _fastest_within_bound(self, options: Options) -> tuple[Mixture, str | None]:
        """Return that mix, or else the most accurate one with its fault."""
        budget, fastest = self._budget, ladder(options)[0]
        if not (first_fault := budget.fault(self._runner(fastest))):
            return fastest, None
        mixes = ladder(self._with_own_noise(options))
        fault_at = cache(lambda index: budget.fault(self._runner(mixes[index])) if index else first_fault)
        best = first_to_pass(len(mixes), lambda index: not fault_at(index), lambda: budget.seconds_left > 0)
        return mixes[best], fault_at(best)

    def _timed_options(self) -> Options:
        """Share out the saving of each precision that is worth trying among its layers, by their work."""
        timed = self._timed_uniformly()
        worth = [
            (uniform, option)
            for uniform, option in timed
            if option in worth_trying([rival for other, rival in timed if other.is_conv == uniform.is_conv])
        ]
        if timed and not worth:  # the trial of the best will show what it costs
            uniform, option = max(timed, key=lambda pair: pair[1].saving)
            worth = [(uniform, option._replace(saving=_SLIGHT))]
        options = defaultdict(list)
        for uniform, option in worth:
            total = sum(self._work[index] for index in uniform.layers)
            for index in uniform.layers:
                options[index].append(option._replace(saving=option.saving * self._work[index] / total))
        return options

    def _timed_uniformly(self) -> list[tuple[_Uniform, Option]]:
        uniforms = list(self._uniforms())
        runners = [self._runner(dict.fromkeys(one.layers, one.precision)) for one in uniforms]
        in_float, *times = self._profiler.times([self._runner({}), *runners])
        return [
            (one, Option(one.precision, 1 - seconds / in_float, self._budget.noise(run, _FEW_SAMPLES)))
            for one, run, seconds in zip(uniforms, runners, times, strict=True)
        ]

    def _uniforms(self) -> Iterator[_Uniform]:
        for is_conv, precision in itertools.product((False, True), PRECISIONS):
            fitting = [
                index
                for index, layer in enumerate(self._layers)
                if self._work[index]
                and layer.is_conv == is_conv
                and self._quantization.fits(index, layer, precision)
            ]
            if fitting:
                yield _Uniform(is_conv, precision, fitting)

    def _with_own_noise(self, options: Options) -> Options:
        """Measure each option's noise with all other layers in float. In haste, neighbours go together."""
        precisions = {
            index: [one.precision for one in own if one.precision] for index, own in options.items()
        }
        run = self._profiler.runner(self._quantization.with_switches(self._model, precisions))

        def noise_of(group: Sequence[int], number: int, samples: int = 1) -> float:
            choices = np.zeros(len(self._layers), np.int64)
            choices[list(group)] = number + 1
            return self._budget.noise(lambda feed: run(feed | {CHOICES: choices}), samples)

        noise_of([], 0)  # the first run is slow
        started = time.perf_counter()
        noise_of([], 0)
        on_one_sample = (time.perf_counter() - started) * sum(map(len, options.values()))
        affordable = _SHARE_FOR_LAYERS * max(1.0, self._budget.seconds_left) / on_one_sample
        samples, size = min(_MOST_SAMPLES, max(1, int(affordable))), math.ceil(1 / affordable)
        indices, measured = sorted(options), Options()
        for group in (indices[at : at + size] for at in range(0, len(indices), size)):
            most = max(len(options[index]) for index in group)
            noises = [noise_of(group, number, samples) / len(group) for number in range(most)]
            for index in group:
                measured[index] = [one._replace(noise=noises[at]) for at, one in enumerate(options[index])]
        return measured

    def _runner(self, mix: Mixture) -> Callable[[dict[str, Any]], dict[str, Any]]:
        return self._profiler.runner(self._quantization.apply(self._model.clone(), mix))


def _work_of(model: ir.Model, profiler: Profiler, layer: Layer) -> float:
    """Return about how many products a layer computes on the traffic, or 0 if its weights are not finite."""
    work = 0.0
    for use in layer.uses if floats(layer.source) is not None else ():
        for run in profiler.runs(model, use.nodes[0]):
            shape = run.shapes.get(use.output.name) or [1, 1]
            rows = math.prod(shape) / max(1, shape[1 if layer.is_conv else -1])
            work += (rows + _ROWS_TO_READ) * math.prod(layer.shape)
    return work
