"""Finds the right answers. The model as written is the authority, and ONNX Runtime may be wrong."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from policy_engine.errors import ModelError
from policy_engine.model.perturbation import perturb_feed, perturbations_for
from policy_engine.model.workload import Feed
from policy_engine.runtime.compiled import Signature
from policy_engine.runtime.options import SessionSpec
from policy_engine.runtime.ort import load_error
from policy_engine.runtime.settings import EXACT_INT8, LEVEL, THREADS, overlaps
from policy_engine.tuning import worker_calls
from policy_engine.tuning.accuracy import (
    Outputs,
    RightAnswer,
    compare,
    excess_by_output,
    non_finite_outputs,
    right_answer,
)
from policy_engine.tuning.pool import RemoteSession, WorkerPool
from policy_engine.tuning.workarounds import AS_WRITTEN, Workaround, find_workaround
from policy_engine.tuning.worker import WorkerError
from policy_engine.types.declarations import Settings
from policy_engine.types.plan import Accuracy
from policy_engine.types.trial import Status

_MOST_REPEATS = 5  # of every feed, to see whether an output varies, and which of its sizes hold still
_REPEAT_SECONDS = 0.3  # for the repeats after the first, while no output has varied
_ROUNDING_REACH = 10  # a difference within this many times a perturbation's effect is rounding too
_ONE_THREAD = Workaround(Settings(session={THREADS: 1}), "it runs on one thread")
_EXACT_PRODUCTS = Workaround(Settings(config={EXACT_INT8: "1"}), f"{EXACT_INT8} is on")


class ModelRejected(ModelError):
    """The model loads, and raises on its inputs."""


class Reference(NamedTuple):
    """The right answer to each feed, and what a user should know about them."""

    rights: Sequence[RightAnswer]
    signature: Signature  # what the original's session tells about it
    is_random: bool = False  # so only its own graph draws the numbers that plain ORT does
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    is_settled: bool = True  # no check was lost to a crash or a shortage


def find_reference(pool: WorkerPool, checks_optimizer: bool = True) -> tuple[Reference, RemoteSession]:
    """Return the reference, and the baseline's session. The pool's context gains any workaround it needs.

    Raises WorkerError, or ModelError where the model does not run at all.
    """
    try:
        reference, baseline = _run_baseline(pool)
    except (WorkerError, ModelError) as error:
        _work_around_failure(pool, error)
        reference, baseline = _run_baseline(pool)
    for check in (_check_for_race, _check_optimizer) if checks_optimizer else (_check_for_race,):
        before = pool.context.workaround
        reference = check(pool, reference)
        if pool.context.workaround != before:
            baseline.worker.close()
            mended, baseline = _run_baseline(pool)
            reference = reference._replace(rights=mended.rights)
    return _completed(pool, reference), baseline


def amplifies_rounding(
    pool: WorkerPool,
    spec: SessionSpec,
    feeds: Sequence[Feed],
    rights: Sequence[RightAnswer],
    other: Sequence[Outputs],
) -> bool:
    """Return whether a rounding error moves a spec's answers about as far as `other` is from them.

    Raises WorkerError where that cannot be told.
    """
    model, gaps, failure = pool.context.model, excess_by_output(rights, other), None
    for perturbation in perturbations_for(model.info):
        try:
            with pool.open(model, spec, worker_calls.open_perturbed, perturbation) as session:
                session.warm_up([perturb_feed(feed, perturbation) for feed in feeds])
        except WorkerError as error:
            if error.status != Status.FAILED:
                raise
            failure = error  # it may have changed a size, which a perturbation the other way does not
            continue
        moved = excess_by_output(rights, session.answers)
        gaps = {name: gap for name, gap in gaps.items() if gap > max(1, moved[name] * _ROUNDING_REACH)}
        if not gaps:
            return True
    if failure:
        raise failure
    return False


def _run_baseline(pool: WorkerPool) -> tuple[Reference, RemoteSession]:
    session = None
    try:
        session = pool.open_baseline()
        rights = _repeated(session, pool.feeds)
    except WorkerError as error:
        if error.status != Status.FAILED or error.is_out_of_memory:
            raise
        if session:
            raise ModelRejected(error.reason) from None
        raise error.raised or load_error("the model", error.reason) from None
    pool.size_up(session)
    return Reference(rights, session.opened.signature, pool.context.model.info.is_random), session


def _repeated(session: RemoteSession, feeds: Sequence[Feed]) -> list[RightAnswer]:
    """Run a session on each feed again and again, to see which of its outputs vary."""
    runs = [session.warm_up(feeds).answers]
    while True:
        runs.append(session.call(worker_calls.answer_again))
        rights = list(map(right_answer, zip(*runs, strict=True), feeds))
        is_slow = len(runs) * sum(session.first_runs) > _REPEAT_SECONDS
        if len(runs) > _MOST_REPEATS or (is_slow and not _varying(rights)):
            return rights


def _work_around_failure(pool: WorkerPool, error: WorkerError | ModelError) -> None:
    """Give the context what makes the model run, or raise the error."""
    is_shortage = isinstance(error, WorkerError) and (
        error.status == Status.TIMED_OUT or error.is_out_of_memory
    )
    runs = partial(_gives, pool, None)
    found = not is_shortage and runs(AS_WRITTEN) and find_workaround(runs, pool.context.overrides)
    if not found:
        raise error
    cause = error.reason if isinstance(error, WorkerError) else error.message
    reason = f"ONNX Runtime fails on this model with its defaults, so {found.effect}: {cause}"
    pool.context = pool.context.with_workaround(found.settings, reason)


def _check_for_race(pool: WorkerPool, reference: Reference) -> Reference:
    """Outputs that vary without a random operator are a race between threads, which one thread ends."""
    context, names = pool.context, ", ".join(_varying(reference.rights))
    if not names or reference.is_random:
        return reference
    fault = f"This model's answers vary from run to run ({names}), and it has no random operator"
    if context.baseline_spec().candidate.session[THREADS] != 1:
        with pool.open(context.model, _with(pool, _ONE_THREAD.settings)) as session:
            is_race = not _varying(_repeated(session, pool.feeds))
        if is_race and not overlaps(_ONE_THREAD.settings, context.overrides):
            return _adopt(pool, reference, fault, _ONE_THREAD)
    if "Dropout" in context.model.info.ops:  # which draws numbers in training mode only
        return reference._replace(is_random=True)
    return reference._replace(
        warnings=(*reference.warnings, f"{fault}, so nothing can be checked against them.")
    )


def _check_optimizer(pool: WorkerPool, reference: Reference) -> Reference:
    """Compare the baseline with the model as written, and work around an optimizer that is at fault."""
    context, as_written = pool.context, _with(pool, AS_WRITTEN)
    is_unoptimized = context.baseline_spec().candidate.session.get(LEVEL) == "disable"
    if context.model.info.ort_format or is_unoptimized or not context.plan.require.accuracy.check:
        return reference
    pool.progress("checking ONNX Runtime's optimizer")
    if _saturates(pool, reference):  # first, since integer operators saturate with optimization off too
        return _adopt(pool, reference, "This model's int8 products saturate on this CPU", _EXACT_PRODUCTS)
    try:
        answers = pool.answers(as_written)
    except WorkerError as error:
        if error.status == Status.FAILED and not error.is_out_of_memory:  # some models only run optimized
            return reference
        note = f"The model could not be checked with optimization off: {error.reason}."
        return reference._replace(notes=(note,), is_settled=False)
    written = [
        right._replace(outputs=outputs) for right, outputs in zip(reference.rights, answers, strict=True)
    ]
    optimized = [right.outputs for right in reference.rights]
    if _agree(pool, written, optimized):
        return reference
    gap = compare(written, optimized, Accuracy()).fault
    fault = f"ONNX Runtime's optimizer changes this model's answers ({gap})"
    try:
        if amplifies_rounding(pool, as_written, pool.feeds, written, optimized):
            return reference._replace(
                notes=("The model amplifies rounding, so plain ORT's answers are kept.",)
            )
    except WorkerError as error:
        unknown = f"{fault}, and whether that is rounding is unknown: {error.reason}."
        return reference._replace(
            warnings=(*reference.warnings, unknown), is_settled=error.status == Status.FAILED
        )
    if found := find_workaround(partial(_gives, pool, written), context.overrides):
        return _adopt(pool, reference, fault, found)
    return reference._replace(warnings=(*reference.warnings, f"{fault}, at the level that `overrides` sets."))


def _saturates(pool: WorkerPool, reference: Reference) -> bool:
    """Return whether exact int8 products change the answer, as they do with AVX2 and no VNNI."""
    context = pool.context
    if not context.model.info.is_quantized or overlaps(_EXACT_PRODUCTS.settings, context.overrides):
        return False
    try:
        return not _agree(pool, reference.rights, pool.answers(_with(pool, _EXACT_PRODUCTS.settings)))
    except WorkerError:
        return False


def _completed(pool: WorkerPool, reference: Reference) -> Reference:
    """Add the caller's expected outputs, and what a user should know about the answers."""
    workload, rights = pool.context.workload, reference.rights
    notes, warnings = reference.notes, reference.warnings
    if workload.feeds and (names := non_finite_outputs([right.outputs for right in rights])):
        warnings += (f"The model gives NaN or infinity on the given inputs ({', '.join(names)}).",)
    if not reference.is_random:
        rights = [right._replace(random={}) for right in rights]
    if workload.expected:
        rights = [right.expecting(outputs) for right, outputs in zip(rights, workload.expected, strict=True)]
    if random := ", ".join(_varying(rights)):
        notes += (
            f"The model's output is random ({random}), so only its shape, type and finiteness were checked.",
        )
    return reference._replace(rights=rights, notes=notes, warnings=warnings)


def _adopt(pool: WorkerPool, reference: Reference, fault: str, workaround: Workaround) -> Reference:
    pool.context = pool.context.with_workaround(workaround.settings, f"{fault}, so {workaround.effect}.")
    return reference


def _gives(pool: WorkerPool, rights: Sequence[RightAnswer] | None, settings: Settings) -> bool:
    """Return whether the baseline runs with these settings, and gives the right answers, if known."""
    try:
        answers = pool.answers(_with(pool, settings))
    except WorkerError as error:
        if error.status == Status.TIMED_OUT:
            raise
        return False
    return rights is None or _agree(pool, rights, answers)


def _agree(pool: WorkerPool, rights: Sequence[RightAnswer], answers: Sequence[Outputs]) -> bool:
    """A policy's stricter bound is for providers: the optimizer's ordinary rounding is no fault."""
    if not compare(rights, answers, Accuracy()).fault:
        return True
    return not pool.judge(pool.context.plan.require.accuracy).verdict(rights, answers).fault


def _with(pool: WorkerPool, settings: Settings) -> SessionSpec:
    return pool.context.baseline_spec().adding(session=settings.session, config=settings.config)


def _varying(rights: Sequence[RightAnswer]) -> list[str]:
    return sorted({name for right in rights for name in right.random})
