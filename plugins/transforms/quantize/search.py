"""Finds the fastest mix of precisions that keeps a bound.

Each precision is timed in the whole model, where ORT fuses nodes and weights leave the cache. If the fastest
is too coarse, each layer's noise is measured alone, and the mixes between that one and float are bisected.
"""

import itertools
import math
import time
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Budget, Mix, Profiler

from .building import CHOICES, Quantization
from .layers import Layer, find_layers
from .mixes import Mixture, Option, first_to_pass, ladder, worth_trying
from .precisions import PRECISIONS
from .ranges import calibrate

Options = dict[int, list[Option]]  # by layer
_ROWS_TO_READ = 8  # reading a layer's weights takes about as long as applying them to so many rows
_SHARE_FOR_LAYERS = 0.4  # of the time that is left
_MOST_SAMPLES = 8  # for one figure of noise
_SLIGHT = 1e-6  # a saving, where no precision has any


def quantize(model: ir.Model, profiler: Profiler, budget: Budget) -> Mix | None:
    layers = find_layers(model)
    work = {index: _work_of(model, profiler, layer) for index, layer in enumerate(layers)}
    if not any(work.values()):
        return None
    quantization = Quantization(model, profiler, calibrate(model, profiler, budget))

    def fault_of(mix: Mixture) -> str | None:
        return budget.fault(profiler.runner(quantization.apply(model.clone(), mix)))

    options = _timed_options(model, profiler, budget, quantization, work)
    if not options:
        return None
    mix, shortfall = ladder(options)[0], None
    if fastest_fault := fault_of(mix):
        mixes = ladder(_with_own_noise(model, profiler, budget, quantization, options))
        fault_at = cache(lambda index: fault_of(mixes[index]) if index else fastest_fault)
        best = first_to_pass(len(mixes), lambda index: not fault_at(index), lambda: budget.seconds_left > 0)
        mix = mixes[best]
        if fault := fault_at(best):
            shortfall = (
                f"no mix keeps the bound. With only {len(mix)} of {len(layers)} layers quantized, {fault}"
            )
    quantization.apply(model, mix)
    names: dict[str, list[str]] = {}
    for index, layer in enumerate(layers):
        names.setdefault(mix[index].name if index in mix else "float", []).append(layer.name)
    return Mix(names, shortfall)


def _work_of(model: ir.Model, profiler: Profiler, layer: Layer) -> float:
    """Return about how many products a layer computes on the traffic."""
    work = 0.0
    for use in layer.uses:
        for run in profiler.runs(model, use.nodes[0]):
            shape = run.shapes.get(use.output.name, [1, 1])
            rows = math.prod(shape) / max(1, shape[1 if layer.is_conv else -1])
            work += (rows + _ROWS_TO_READ) * math.prod(layer.shape)
    return work


def _timed_options(
    model: ir.Model, profiler: Profiler, budget: Budget, quantization: Quantization, work: Mapping[int, float]
) -> Options:
    """Time each precision in all the layers that it fits, and share out its saving by their work."""
    layers, members, runners = find_layers(model), [], [profiler.runner(model)]
    for is_conv, precision in itertools.product((False, True), PRECISIONS):
        fitting = [
            index
            for index, layer in enumerate(layers)
            if work[index] and layer.is_conv == is_conv and quantization.fits(index, layer, precision)
        ]
        if fitting:
            members.append((is_conv, precision, fitting))
            runners.append(
                profiler.runner(quantization.apply(model.clone(), dict.fromkeys(fitting, precision)))
            )
    in_float, *seconds = profiler.times(runners)
    found: dict[
        bool, dict[Option, list[int]]
    ] = {}  # for convolutions and for the rest: the layers of each option
    for (is_conv, precision, fitting), run, own in zip(members, runners[1:], seconds, strict=True):
        option = Option(precision, max(1 - own / in_float, _SLIGHT * in_float / own), budget.noise(run, 2))
        found.setdefault(is_conv, {})[option] = fitting
    worth = [(option, kind[option]) for kind in found.values() for option in worth_trying(list(kind))]
    # Where none saves time, the trial of the best shows what it costs.
    best = sorted(
        (pair for kind in found.values() for pair in kind.items()), key=lambda pair: -pair[0].saving
    )
    options: Options = {}
    for option, fitting in worth or best[:1]:
        total = sum(work[index] for index in fitting)
        for index in fitting:
            options.setdefault(index, []).append(option._replace(saving=option.saving * work[index] / total))
    return options


def _with_own_noise(
    model: ir.Model, profiler: Profiler, budget: Budget, quantization: Quantization, options: Options
) -> Options:
    """Measure the noise of each option with all other layers in float. In haste, neighbours go together."""
    precisions = {
        index: [option.precision for option in own if option.precision] for index, own in options.items()
    }
    run, count = profiler.runner(quantization.with_switches(model, precisions)), len(find_layers(model))

    def noise_of(group: Sequence[int], number: int, samples: int) -> float:
        choices = np.zeros(count, np.int64)
        choices[list(group)] = number + 1
        return budget.noise(lambda feed: run(feed | {CHOICES: choices}), samples)

    noise_of([], 0, 1)  # the first run is slow
    started = time.perf_counter()
    noise_of([], 0, 1)
    for_all = (time.perf_counter() - started) * sum(map(len, options.values()))
    affordable = _SHARE_FOR_LAYERS * max(1.0, budget.seconds_left) / for_all  # samples, for each option
    samples, size = min(_MOST_SAMPLES, max(1, int(affordable))), math.ceil(1 / affordable)
    indices, measured = sorted(options), dict[int, list[Option]]()
    for group in (indices[at : at + size] for at in range(0, len(indices), size)):
        for number in range(max(len(options[index]) for index in group)):
            noise = noise_of(group, number, samples) / len(group)
            for index in group:
                measured.setdefault(index, []).extend(
                    one._replace(noise=noise) for one in options[index][number:][:1]
                )
    return measured
