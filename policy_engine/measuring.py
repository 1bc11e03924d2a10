"""Measures a case and writes down the result. A start from the cache never imports this."""

import time
from collections.abc import Callable

from policy_engine.cache.decisions import Record
from policy_engine.case import Case
from policy_engine.errors import ModelError
from policy_engine.measure.arena import ModelRejected, Task
from policy_engine.measure.choice import winner_of
from policy_engine.measure.feeds import ASK_FOR_INPUTS, UnusableSeeds, seed_feed, show_shapes
from policy_engine.measure.search import search
from policy_engine.policy.declarations import CPU
from policy_engine.probing.cgroups import available_memory
from policy_engine.probing.hosts import LocalHost


def measure(case: Case, deadline: float, progress: Callable[[str], None], previous: Record | None) -> Record:
    workload, key = case.workload, case.key
    if previous and previous.seeded and not workload.given:  # measure again what it measured
        shapes = previous.key["input shapes"]
        workload = workload._replace(
            shapes=shapes, guessed=workload.guessed if shapes == key["input shapes"] else ()
        )
        key = {**key, "input shapes": shapes}
    providers = {CPU} | {link.provider for candidate in case.plan.candidates for link in candidate.chain}
    task = Task(
        model=case.model.source,
        feeds=workload.feeds or [seed_feed(case.model.info, workload.shapes[0])],
        expected=workload.expected,
        plan=case.plan,
        environment=case.environment,
        plugins={case.site.registry.plugin_of[name] for name in providers},
        deadline=deadline,
        free_memory=lambda: available_memory(LocalHost()),
        progress=progress,
    )
    try:
        trials, notes, settled = search(task)
    except ModelRejected as error:
        if workload.feeds:
            raise ModelError(f"the model does not run on the given inputs: {error.message}") from None
        seeds = show_shapes(workload.shapes[0])
        raise UnusableSeeds(
            f"the model does not run on seeded inputs ({seeds}): {error.message}", ASK_FOR_INPUTS
        ) from None
    if workload.guessed:
        guesses = show_shapes({name: workload.shapes[0][name] for name in workload.guessed})
        notes += (f"Input sizes were guessed ({guesses}); pass inputs or shapes to measure the real ones.",)
    if case.failed_probes:
        notes += (f"Facts may be missing, since a probe failed: {', '.join(case.failed_probes)}.",)
    unsettled = case.failed_probes or not winner_of(trials) or not settled
    setbacks = (previous.setbacks if previous else 0) + 1 if unsettled else 0
    return Record(
        key,
        case.model.name,
        time.time(),
        trials,
        notes,
        workload.feeds is None,
        bool(workload.guessed),
        setbacks,
    )
