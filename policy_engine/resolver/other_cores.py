"""Records of hosts that compute as this one does, and have other cores. Pure.

Their models and their proofs hold here. Their threads and their times do not.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace

from policy_engine.cache.keys import differences
from policy_engine.cache.records import Record
from policy_engine.runtime.context import Context
from policy_engine.runtime.settings import describe, layer, without, without_threads
from policy_engine.types.declarations import Settings
from policy_engine.types.trial import Trial

_CORES = ("CPU budget", "cpu.usable", "cpu.cores", "cpu.count")
_KIND_OF_CPU = ("cpu.model", "cpu.features")


def from_other_cores(context: Context, records: Iterable[Record]) -> Iterator[Record]:
    """Yield such records as this host's own, each with the threads that it would give an untuned session."""
    for record in records:
        computes_alike = record.instructions and record.instructions == context.instructions
        may_differ = {*_CORES, *(_KIND_OF_CPU if computes_alike else ())}
        changed = differences(record.key, context.key, any_workload=True)
        if changed and may_differ.issuperset(changed) and record.winner and record.rejected is None:
            here = context.with_workaround(record.workaround)
            yield record._replace(
                key={**record.key, **{part: context.key[part] for part in changed}},
                trials=tuple(_with_own_threads(here, trial) for trial in record.trials),
                threads_due=0.0,
                baseline=None,
                stops_spinning=None,
                under_load=None,
            )


def _with_own_threads(context: Context, trial: Trial) -> Trial:
    if trial.unrewritten:
        trial = replace(trial, unrewritten=_with_own_threads(context, trial.without_rewrites()).summary())
    if trial.settings:
        untuned = context.untuned(context.plan.candidate(trial.candidate))
        settings = layer(untuned, without_threads(Settings(**trial.settings)))
        trial = replace(trial, settings=asdict(settings), variant=describe(without(settings, untuned)))
    return replace(trial, latency_ms=None, p95_ms=None, cpu_time_ms=None, quantiles_ms=[], by_shape=[])
