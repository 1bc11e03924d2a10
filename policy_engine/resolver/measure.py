"""Runs a problem's trials, and writes down what they found as a record."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict

from policy_engine.cache import artifacts
from policy_engine.cache.records import Rank, Record
from policy_engine.errors import ModelError
from policy_engine.model.onnx_files import MODEL_FILE
from policy_engine.model.timed_feeds import pick_timed
from policy_engine.model.workload import ASK_FOR_INPUTS, UnusableInputs, feeds_for_trials, show_shapes
from policy_engine.registry.plugins import load_registry
from policy_engine.resolver.context import Problem
from policy_engine.resolver.lookup import known_correction
from policy_engine.resolver.sources import records_near
from policy_engine.runtime.compiled import kind_of
from policy_engine.tuning.artifacts import compile_winner, is_worth_compiling
from policy_engine.tuning.builder import Unfit, Workshop
from policy_engine.tuning.pool import Children
from policy_engine.tuning.recheck import recheck
from policy_engine.tuning.reference import NON_FINITE, ModelRejected, Truth, find_truth
from policy_engine.tuning.search import Findings, search
from policy_engine.tuning.task import Form, Task
from policy_engine.tuning.worker import TrialFault
from policy_engine.types.declarations import CPU, Settings
from policy_engine.types.trial import INCONCLUSIVE, Status, Trial, winner_of

Progress = Callable[[str], None]
_GUESSED = "Input sizes were guessed"


def measure(problem: Problem, previous: Record | None, deadline: float, progress: Progress) -> Record:
    """Try every candidate, and compile the winner. Raises ModelError where the caller's inputs do not run."""
    if previous and previous.rank < Rank.REAL and not problem.workload.given:
        problem = _with_shapes_of(previous, problem)
    setbacks = (previous.setbacks if previous else 0) + 1
    try:
        task = _task(problem, deadline, progress)
        with Workshop(task) as workshop:
            task, findings = _search(problem, task, workshop)
            winner, form = winner_of(findings.trials), findings.form
            compiled = _compile(task, findings.truth, winner, form) if winner and form else None
            transformed = _keep(task, winner, form) if winner and form and form.transforms else None
    except UnusableInputs as error:
        cause = f"{error.message[:1].upper()}{error.message[1:]}."
        record = problem.untried(
            "there are no inputs to run", f"{cause} To measure, {error.help}." if error.help else cause
        )
        return record._replace(unusable=error.message, setbacks=setbacks)
    truth, workload = findings.truth, problem.workload
    notes = (*truth.notes, *findings.notes)
    if workload.guessed:
        guesses = show_shapes({name: workload.shapes[0][name] for name in workload.guessed})
        notes += (f"{_GUESSED} ({guesses}); pass inputs or shapes to measure the real ones.",)
    if problem.failed_probes:
        notes += (f"Facts may be missing, since a probe failed: {', '.join(problem.failed_probes)}.",)
    return problem.record(
        findings.trials,
        source="measured",
        notes=notes,
        warnings=truth.warnings,
        setbacks=0 if winner and findings.settled and not problem.failed_probes else setbacks,
        pinned=task.environment.pin is not None,
        compiled=compiled,
        transformed=transformed,
        signature=truth.signature if transformed or problem.siblings else None,
        tried_rewrites=problem.plan.measure.rewrite,
        correction=asdict(truth.correction),
    )


def check(problem: Problem, held: Record, deadline: float, progress: Progress) -> Record | None:
    """Return a seeded record as the call's real inputs leave it: without a winner if that fails on them.

    None means that the check settles nothing, and that measuring has to.
    """
    folder = held.compiled and artifacts.locate(problem.store, held.compiled)
    try:
        task = _task_like(held, problem, deadline, progress)
        trials, truth = recheck(task, held.trials, _stored_form(task, held) or task.original, folder)
    except (TrialFault, ModelError):
        return None
    changed = {now.status for now, then in zip(trials, held.trials, strict=True) if now != then}
    if winner_of(trials) and truth.correction != Settings(**held.correction or {}):
        return None
    if not winner_of(trials) and Status.TIMED_OUT in changed:
        return None
    notes = (note for note in (*held.notes, *truth.notes) if not note.startswith(_GUESSED))
    return held._replace(
        created=time.time(),
        trials=trials,
        rank=Rank.REAL,
        notes=tuple(dict.fromkeys(notes)),
        warnings=truth.warnings,
        setbacks=held.setbacks or int(not truth.settled or not changed.isdisjoint(INCONCLUSIVE)),
    )


def rebuild(problem: Problem, held: Record, deadline: float, progress: Progress) -> Record:
    """Return a record with its lost models made again, or else without them. Nothing is timed.

    A published record gets its models so too. It keeps its time, by which a fleet knows one measurement.
    """
    winner = winner_of(held.trials)
    proven = held.transformed.files if held.transformed else (held.to_make or {}).get("transformed")
    held = held._replace(created=held.created + (0 if held.to_make else 0.001), compiled=None, to_make=None)
    with contextlib.suppress(TrialFault, ModelError, Unfit):
        posed = problem if problem.workload.feeds else _with_shapes_of(held, problem)
        task = _task_like(held, posed, deadline, progress)
        if winner and proven and not _stored_form(task, held):
            held = held._replace(transformed=_remake(task, winner, proven))
        if winner and (form := _stored_form(task, held)):
            with Children(task) as children:
                truth, _ = find_truth(task, children)
            if held.transformed:
                held = held._replace(signature=truth.signature)
            if not task.plan.candidate(winner.candidate).is_lossy:
                held = held._replace(compiled=_compile(task, truth, winner, form))
    if (
        winner
        and winner.transforms
        and not (held.transformed and artifacts.locate(problem.store, held.transformed))
    ):
        return held._replace(transformed=None, setbacks=held.setbacks or 1)  # real inputs will make it again
    return held


def _remake(task: Task, winner: Trial, proven: Mapping[str, str]) -> artifacts.Artifact | None:
    """Return the winner's model made again. Only the same bytes are still proven."""
    candidate = task.plan.candidate(winner.candidate)
    rewrites = [name for name in winner.transforms if name != candidate.transform]
    with Workshop(task._replace(seeded=False)) as workshop:
        base = workshop.form_of(candidate)
        form = (
            workshop.rewrite(base, [name for name in workshop.rewrites_for(base) if name in rewrites]) or base
        )
        made = _keep(task, winner, form) if form.transforms else None
    if made and made.files != proven:
        artifacts.discard(task.store, made)
        return None
    return made


def _stored_form(task: Task, record: Record) -> Form | None:
    """Return the winner's model, or None where that is a transformed one that the cache has lost."""
    winner = winner_of(record.trials)
    if not (winner and winner.transforms):
        return task.original
    folder = record.transformed and artifacts.locate(task.store, record.transformed)
    path = folder and os.path.join(folder, MODEL_FILE)
    return Form(path, task.model.info, (), tuple(winner.transforms), is_original=False) if path else None


def _keep(task: Task, winner: Trial, form: Form) -> artifacts.Artifact | None:
    return artifacts.keep(task.store, os.path.dirname(str(form.source)), winner.candidate, {})


def _task(problem: Problem, deadline: float, progress: Progress) -> Task:
    model, plugin_of = problem.model, load_registry().plugin_of
    known = known_correction(records_near(problem, any_workload=True), problem.key)
    correction = Settings(**known.correction or {}) if known else Settings()
    return Task(
        environment=problem.environment._replace(pin=problem.pin(), correction=correction),
        model=model,
        original=Form(model.source, model.info, model.files),
        siblings=problem.siblings,
        store=problem.store,
        timed=pick_timed(problem.workload.shapes, problem.workload.weights),
        feeds=feeds_for_trials(problem.model.info, problem.workload),
        seeded=problem.workload.feeds is None,
        expected=problem.workload.expected,
        plan=problem.plan,
        plugins={plugin_of[name] for name in (CPU, *problem.plan.providers)},
        deadline=deadline,
        progress=progress,
        background=problem.request.background,
        known_faults=tuple(each for each in known.warnings if not each.startswith(NON_FINITE))
        if known
        else (),
    )


def _task_like(record: Record, problem: Problem, deadline: float, progress: Progress) -> Task:
    task = _task(problem, deadline, progress)
    return task if record.pinned else task.unpinned()


def _with_shapes_of(previous: Record, problem: Problem) -> Problem:
    """Return the problem on the record's shapes: a call that names none measures again what it was given."""
    shapes = previous.key["input shapes"]
    if shapes == problem.key["input shapes"] and previous.rank == Rank.GUESSED:
        return problem
    workload = problem.workload._replace(shapes=shapes[:1], guessed=())
    return problem._replace(workload=workload, key={**problem.key, "input shapes": shapes[:1]})


def _search(problem: Problem, task: Task, workshop: Workshop) -> tuple[Task, Findings]:
    """Return the findings, and the task that gave them: an unpinned one where the pinned model fails."""
    notes: tuple[str, ...] = ()
    if task.environment.pin:
        try:
            return task, search(task, workshop)
        except ModelError as error:
            # Known shapes let ORT check branches that never run, and some real models fail that.
            task = task.unpinned()
            notes = (f"The model could not be pinned: {error.message}",)
    try:
        findings = search(task, workshop)
    except ModelRejected as error:
        if problem.workload.feeds:
            raise ModelError(f"the model does not run on the given inputs: {error.message}") from None
        seeds = show_shapes(problem.workload.shapes[0])
        message = f"the model does not run on seeded inputs ({seeds}): {error.message}"
        raise UnusableInputs(message, ASK_FOR_INPUTS) from None
    return task, findings._replace(notes=(*findings.notes, *notes))


def _compile(task: Task, truth: Truth, winner: Trial, form: Form) -> artifacts.Artifact | None:
    task = task.corrected(truth.correction)
    launch = task.environment.launch(task.plan.candidate(winner.candidate), Settings(**winner.settings))
    startup = (winner.startup_ms or 0) / 1e3
    can_compile = kind_of(launch.candidate, task.environment.providers) and not form.info.ort_format
    if not (can_compile and is_worth_compiling(startup)):
        return None
    with artifacts.staging(task.store) as folder:
        if folder is None:
            return None
        task.progress(f"compiling the model for {winner.candidate}")
        signature = compile_winner(task, truth, form, launch, startup, folder)
        return None if signature is None else artifacts.keep(task.store, folder, winner.candidate, signature)
