"""Holds trials to the policy's limits, and picks the winner. Pure."""

from collections.abc import Sequence
from dataclasses import replace

from policy_engine.types.plan import Measure, Require
from policy_engine.types.trial import PASSING, Status, Trial
from policy_engine.wording import format_figure

_UNITS = {"throughput": "time per run", "cpu_time": "CPU time"}


def coverage_fault(trial: Trial, require: Require) -> str | None:
    coverage, partitions = trial.coverage, trial.partitions
    if coverage == 0:
        return "it took no node"
    if coverage is not None and coverage < require.min_coverage:
        return f"it took {coverage:.0%} of the nodes, under min_coverage {require.min_coverage:.0%}"
    if partitions is not None and require.max_partitions is not None and partitions > require.max_partitions:
        return f"it runs in {partitions} partitions, over max_partitions {require.max_partitions}"
    return None


def limit_fault(trial: Trial, require: Require) -> str | None:
    """`latency_ms` and `p95_ms` are taken as those of one feed."""
    times = (
        ("latency", trial.latency_ms, require.max_latency),
        ("p95", trial.p95_ms, require.max_p95),
        ("startup", trial.startup_ms, require.max_startup),
    )
    for name, measured, limit in times:
        if measured is not None and limit is not None and measured > limit * 1e3:
            return f"{name} is {format_figure(measured)} ms, over max_{name} {limit * 1e3:g} ms"
    memory, most = trial.memory_bytes, require.max_memory
    if memory is not None and most is not None and memory > most:
        return f"it needs {memory / 2**20:.0f} MiB, over max_memory {most / 2**20:.0f} MiB"
    if trial.speedup is not None and require.min_speedup is not None and trial.speedup < require.min_speedup:
        return f"its speedup is {trial.speedup:.2f}, under min_speedup {require.min_speedup:g}"
    return None


def without_drift(trials: Sequence[Trial], require: Require, beside: Sequence[Trial] = ()) -> list[Trial]:
    """Restate the times as if taken at one moment, so that they agree with the paired ratios.

    That is the mean moment of the trials, or of those `beside` them.
    """
    baselines = [one.latency_ms * one.speedup for one in beside or trials if one.latency_ms and one.speedup]
    if not baselines or require.max_latency or require.max_p95:  # times held to a limit stand as measured
        return list(trials)

    def restate(trial: Trial) -> Trial:
        if not (trial.latency_ms and trial.speedup and trial.p95_ms):
            return trial
        scale = sum(baselines) / len(baselines) / trial.speedup / trial.latency_ms
        spread = [float(f"{time * scale:.4g}") for time in trial.quantiles_ms]
        return replace(
            trial,
            by_shape=[{**shape, "latency_ms": shape["latency_ms"] * scale} for shape in trial.by_shape],
            latency_ms=trial.latency_ms * scale,
            p95_ms=trial.p95_ms * scale,
            cpu_time_ms=trial.cpu_time_ms and trial.cpu_time_ms * scale,
            quantiles_ms=spread,
        )

    return [restate(trial) for trial in trials]


def pick_winner(trials: Sequence[Trial], measure: Measure) -> tuple[Trial, ...]:
    """Settle the statuses of the passing trials, which are in order of preference."""
    costs = {
        trial.candidate: trial.cost for trial in trials if trial.status in PASSING and trial.cost is not None
    }
    if not costs:
        return tuple(trials)
    best = min(costs, key=costs.__getitem__)
    within = [name for name, cost in costs.items() if cost <= costs[best] * (1 + measure.tolerance)]
    winner = within[0]
    what = _UNITS.get(measure.objective, measure.objective)
    tolerance = f"{measure.tolerance * 100:g}%"

    def standing(name: str) -> tuple[Status, str]:
        if name not in within:
            return Status.SLOWER, f"{costs[name] / costs[best]:.2f} times the {what} of {best}"
        if name != winner:
            return Status.NOT_PREFERRED, f"{winner} is within {tolerance} of the best, and earlier in prefer"
        if len(costs) == 1:
            return Status.CHOSEN, "the only candidate" + " that passed" * (len(trials) > 1)
        if name == best:
            return Status.CHOSEN, f"the lowest {what}"
        return Status.CHOSEN, f"within {tolerance} of {best}, and earlier in prefer"

    settled = []
    for trial in trials:
        if trial.candidate in costs:
            status, reason = standing(trial.candidate)
            trial = replace(trial, status=status, reason=reason)
        settled.append(trial)
    return tuple(settled)
