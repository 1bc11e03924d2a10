"""Measures a case and writes down the result. A start from the cache never imports this."""

import time
from collections.abc import Callable

from policy_engine.cache import artifacts
from policy_engine.cache.decisions import Record
from policy_engine.case import Case
from policy_engine.errors import ModelError
from policy_engine.measure.arena import ModelRejected, Task
from policy_engine.measure.choice import winner_of
from policy_engine.measure.compiling import compile_winner, is_worth_compiling
from policy_engine.measure.feeds import ASK_FOR_INPUTS, UnusableSeeds, seed_feed, show_shapes
from policy_engine.measure.search import Outcome, search
from policy_engine.measure.trial import Trial
from policy_engine.policy.declarations import CPU, Settings
from policy_engine.probing.cgroups import available_memory
from policy_engine.probing.hosts import LocalHost
from policy_engine.runtime.compiled import kind_of


def measure(case: Case, deadline: float, progress: Callable[[str], None], previous: Record | None) -> Record:
    if previous and previous.seeded and not case.workload.given:
        case = _with_shapes_of(previous, case)
    workload = case.workload
    providers = {CPU} | {link.provider for candidate in case.plan.candidates for link in candidate.chain}
    task = Task(
        model=case.model.source,
        has_open_shapes=any(tensor.is_open for tensor in case.model.info.inputs),
        feeds=workload.feeds or [seed_feed(case.model.info, workload.shapes[0])],
        expected=workload.expected,
        plan=case.plan,
        environment=case.environment._replace(pin=case.pin()),
        plugins={case.site.registry.plugin_of[name] for name in providers},
        deadline=deadline,
        free_memory=lambda: available_memory(LocalHost()),
        progress=progress,
    )
    task, (trials, notes, settled) = _search(case, task)
    if workload.guessed:
        guesses = show_shapes({name: workload.shapes[0][name] for name in workload.guessed})
        notes += (f"Input sizes were guessed ({guesses}); pass inputs or shapes to measure the real ones.",)
    if case.failed_probes:
        notes += (f"Facts may be missing, since a probe failed: {', '.join(case.failed_probes)}.",)
    winner = winner_of(trials)
    unsettled = case.failed_probes or not winner or not settled
    compiled = _compile(case, task, winner) if winner and not case.model.info.ort_format else None
    return Record(
        key=case.key,
        model=case.model.name,
        created=time.time(),
        trials=trials,
        notes=notes,
        seeded=workload.feeds is None,
        guessed=bool(workload.guessed),
        setbacks=(previous.setbacks if previous else 0) + 1 if unsettled else 0,
        pinned=task.environment.pin is not None,
        compiled=compiled,
    )


def _with_shapes_of(previous: Record, case: Case) -> Case:
    """A call that names no shapes measures again what the decision that it was given measured."""
    shapes = previous.key["input shapes"]
    if shapes == case.key["input shapes"] and not previous.pinned:
        return case
    workload = case.workload._replace(shapes=shapes, guessed=())
    return case._replace(workload=workload, key={**case.key, "input shapes": shapes})


def _search(case: Case, task: Task) -> tuple[Task, Outcome]:
    try:
        return task, search(task)
    except ModelError as error:
        if task.environment.pin:
            # Known shapes let ORT check branches that never run, and some real models fail that.
            unpinned, (trials, notes, settled) = _search(case, task._replace(environment=case.environment))
            return unpinned, Outcome(
                trials, (*notes, f"The model could not be pinned: {error.message}"), settled
            )
        if not isinstance(error, ModelRejected):
            raise
        if case.workload.feeds:
            raise ModelError(f"the model does not run on the given inputs: {error.message}") from None
        seeds = show_shapes(case.workload.shapes[0])
        message = f"the model does not run on seeded inputs ({seeds}): {error.message}"
        raise UnusableSeeds(message, ASK_FOR_INPUTS) from None


def _compile(case: Case, task: Task, winner: Trial) -> artifacts.Artifact | None:
    candidate = next(each for each in case.plan.candidates if each.name == winner.candidate)
    launch = task.environment.launch(candidate, Settings(**winner.settings))
    startup = (winner.startup_ms or 0) / 1e3
    if not (kind_of(launch.candidate, task.environment.providers) and is_worth_compiling(startup)):
        return None
    with artifacts.staging(case.site.store) as folder:
        if folder is None:
            return None
        task.progress(f"compiling the model for {winner.candidate}")
        signature = compile_winner(task, case.model.info, launch, startup, folder)
        return (
            None if signature is None else artifacts.keep(case.site.store, folder, candidate.name, signature)
        )
