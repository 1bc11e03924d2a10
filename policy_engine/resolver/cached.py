"""What the host's cache, and the fleet release that holds the policy, know of a context."""

import time
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from policy_engine import log
from policy_engine.cache import artifacts
from policy_engine.cache.keys import without_workload
from policy_engine.cache.records import Rank, Record, Records
from policy_engine.cache.store import peek
from policy_engine.registry.plugins import load_registry
from policy_engine.resolver import lookup
from policy_engine.resolver.other_cores import from_other_cores
from policy_engine.runtime.context import Context, applies
from policy_engine.runtime.settings import BUFFER_REUSE, DISABLED_PASSES, EXACT_INT8, LEVEL, THREADS
from policy_engine.types.trial import MENDABLE

_WORKAROUNDS = {
    ("session", LEVEL),
    ("session", BUFFER_REUSE),
    ("config", DISABLED_PASSES),
    ("config", EXACT_INT8),
}


class Cached(NamedTuple):
    """Reads the records that may serve a context."""

    published: str | None  # the folder of the fleet release, if there is one

    def near(self, context: Context, any_workload: bool) -> list[Record]:
        own = Records(context.store).near(context.key, any_workload)
        return lookup.with_published(own, _published(context, self.published)) if self.published else own

    def best(self, context: Context, any_workload: bool) -> Record | None:
        near = self.near(context, any_workload)
        return lookup.best_record(near, context.key, any_workload) or lookup.best_record(
            from_other_cores(context, near), context.key, any_workload
        )

    def next_step(self, context: Context, held: Record, stale: Record | None) -> lookup.Step:
        """Return what to do about a record. `stale` is one whose winner no longer opens."""
        store = context.store
        # Where no model can be written, what is left has to serve.
        is_damaged = (
            not all(artifacts.locate(store, model) for model in held.artifacts) and context.can_store_models
        )
        is_stale = stale is not None and held.created == stale.created
        rank = context.workload.rank
        step = lookup.next_step(held, rank, due=is_due(context, held), stale=is_stale, damaged=is_damaged)
        if step is not lookup.Step.USE:
            return step
        if held.to_make and context.can_store_models:
            return lookup.Step.VERIFY
        has_samples_for_threads = held.threads_due is not None and rank == Rank.REAL
        return lookup.Step.TUNE_THREADS if has_samples_for_threads or are_threads_due(held) else step


def are_threads_due(record: Record) -> bool:
    return record.threads_due is not None and record.threads_due <= time.time()


def is_due(context: Context, record: Record) -> bool:
    """Return whether measuring again may end otherwise: as after a setback, or with a new transform."""
    declared = load_registry().vocabulary.transforms
    new = [
        declared[name]
        for name, version in context.transforms.items()
        if record.transforms.get(name) != version
    ]
    has_new = bool(new) and context.can_store_models and any(applies(one, context.model.info) for one in new)
    lacks_check = not record.saturation_checked and context.may_saturate
    return lookup.is_due(record, time.time(), has_new or lacks_check)


def _published(context: Context, folder: str) -> list[Record]:
    from policy_engine.cache import published

    try:
        records = published.read(peek(f"{folder}/{published.FILE}"), context.key)
        fitting = (
            record for record in records if without_workload(record.key) == without_workload(context.key)
        )
        return [record for record in fitting if _is_allowed(record, context)]
    except FileNotFoundError:
        return []
    except Exception as error:  # of a damaged file, or of a plugin that lists its variants
        log.info(f"passing over the release's decisions, which cannot be read: {error!r}")
        return []


def _is_allowed(record: Record, context: Context) -> bool:
    """Return whether it sets only what tuning here could have set. So it cannot name a file or a library."""
    one_thread = ("session", THREADS, 1)
    if record.artifacts or any(entry != one_thread for entry in _entries(asdict(record.workaround))):
        return False
    context = context.with_workaround(record.workaround)
    for trial in (*record.trials, *(trial.without_rewrites() for trial in record.trials)):
        candidate = context.plan.candidate(trial.candidate)
        if not trial.settings:
            continue
        variants = (variant for group in context.variants(candidate) for variant in group)
        remedies = (remedy for status in MENDABLE for remedy in context.remedies(candidate, status))
        forms = (context.untuned(candidate), *variants, *remedies)
        offered = [entry for settings in forms for entry in _entries(asdict(settings))]
        if foreign := [entry for entry in _entries(trial.settings) if entry not in offered]:
            log.info(f"passing over a published decision: this host would not set {foreign[0][1]} so")
            return False
    return True


def _entries(settings: Mapping[str, Mapping[str, Any]]) -> list[tuple[str, str, Any]]:
    """Return each setting, apart from those that a workaround may give any value."""
    return [
        (section, name, value)
        for section, entries in settings.items()
        for name, value in entries.items()
        if (section, name) not in _WORKAROUNDS
    ]
