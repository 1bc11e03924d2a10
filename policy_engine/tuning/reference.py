"""Finds the right answers. The model as written is the authority, and ORT's optimizer may be wrong."""

import contextlib
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from policy_engine.errors import ModelError
from policy_engine.model.perturbation import is_quantized, nudge_feed, nudges_for
from policy_engine.model.workload import Feed
from policy_engine.runtime.compiled import Signature
from policy_engine.runtime.options import Launch
from policy_engine.runtime.ort import load_error
from policy_engine.tuning.accuracy import (
    Reference,
    build_reference,
    compare,
    excess_by_output,
    non_finite_outputs,
)
from policy_engine.tuning.pool import Children, Loaded
from policy_engine.tuning.task import Task
from policy_engine.tuning.worker import Child, TrialFault
from policy_engine.types.declarations import Settings
from policy_engine.types.plan import Accuracy
from policy_engine.types.trial import Status

NON_FINITE = "The model gives NaN or infinity on the given inputs"
_LEVEL = "graph_optimization_level"
_LOWER_LEVELS = ("extended", "basic", "disable")
_EXACT_PRODUCTS = "session.x64quantprecision"
_RANDOM_RUNS = 4  # to tell which sizes of a random output hold still
_ROUNDING_REACH = 10  # a difference within this many times a nudge's effect is rounding too
_NO_SETTINGS = Settings()


class ModelRejected(ModelError):
    """The model loads, and raises on its inputs."""


class Truth(NamedTuple):
    """The right answer to each feed, and what the baseline needs in order to give it."""

    references: Sequence[Reference]
    correction: Settings = _NO_SETTINGS
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    settled: bool = True
    signature: Signature = MappingProxyType({})  # what the original's session tells about it

    @property
    def amplifies_rounding(self) -> bool:
        return any(reference.also for reference in self.references)


def find_truth(task: Task, children: Children) -> tuple[Truth, Loaded | None]:
    """Return the truth, and the baseline's session if it still stands. Raises TrialFault or ModelError."""
    try:
        truth, loaded = _run_baseline(task, children)
    except (TrialFault, ModelError) as error:
        truth, loaded = _run_lower_level(task, children, error)
    if children.one_at_a_time:
        loaded.runner.child.close()
    audited = _audit(task.corrected(truth.correction), children, truth)
    stands = audited.correction == truth.correction and not children.one_at_a_time
    if not stands:
        loaded.runner.child.close()
    return _completed(task, audited)._replace(signature=loaded.opened.signature), loaded if stands else None


def learn_references(
    child: Child, feeds: Sequence[Feed], first: list[dict[str, Any]], deadline: float
) -> list[Reference]:
    """Return a session's answers as references, after running it again to see which outputs are random."""
    runs = [first]
    for count in (1, _RANDOM_RUNS):
        runs += [child.call(deadline, "answer", feeds)[0] for _ in range(count)]
        references = [build_reference(answers) for answers in zip(*runs, strict=True)]
        if not any(reference.random for reference in references):
            break
    return references


def _run_baseline(task: Task, children: Children) -> tuple[Truth, Loaded]:
    child, deadline, opened = children.take(), task.trial_deadline(), None
    try:
        opened = children.open(child, task.baseline, deadline)
        loaded = children.warm_up(child, opened, deadline)
        references = learn_references(child, task.feeds, loaded.answers, deadline)
    except TrialFault as fault:
        if fault.status != Status.FAILED:
            raise
        if opened:
            raise ModelRejected(fault.reason) from None
        raise fault.error or load_error("the model", fault.reason) from None
    children.size_up(child, deadline)
    child.silence()
    return Truth(references, task.environment.correction, warnings=task.known_faults), loaded


def _run_lower_level(task: Task, children: Children, error: TrialFault | ModelError) -> tuple[Truth, Loaded]:
    """Return the highest level that runs where the baseline did not, or raise the baseline's error."""
    timed_out = isinstance(error, TrialFault) and error.status == Status.TIMED_OUT
    if not timed_out and _may_step_down(task) and _answers(children, _unoptimized(task)):
        for level in _LOWER_LEVELS:
            with contextlib.suppress(TrialFault, ModelError):
                truth, loaded = _run_baseline(_stepped_down(task, level), children)
                cause = error.reason if isinstance(error, TrialFault) else error.message
                warning = f"ONNX Runtime fails with all optimizations on, so the level is {level}: {cause}"
                return truth._replace(warnings=(warning,)), loaded
    raise error


def _audit(task: Task, children: Children, truth: Truth) -> Truth:
    """Compare the baseline with the unoptimized model, and correct it where the optimizer is at fault."""
    bound = task.plan.require.accuracy
    if task.model.info.ort_format or not bound.check or task.baseline == _unoptimized(task):
        return truth
    task.progress("checking ONNX Runtime's optimizer")
    try:
        written = children.answers(_unoptimized(task))
    except TrialFault as fault:
        if fault.status == Status.FAILED:  # some models only run optimized
            return truth
        note = f"The model could not be checked with optimization off: {task.explain(fault)}."
        return truth._replace(notes=(note,), settled=False)
    references = [
        each._replace(outputs=answer) for each, answer in zip(truth.references, written, strict=True)
    ]
    optimized = [each.outputs for each in truth.references]
    if _agree(references, optimized, bound):
        return truth
    if corrected := _without_saturation(task, children, truth):
        return corrected
    gap = compare(references, optimized, Accuracy()).fault
    warning = f"ONNX Runtime's optimizer changes this model's answers ({gap})"
    try:
        is_rounding = _amplifies_rounding(task, children, references, optimized)
    except TrialFault as fault:
        unknown = f"{warning}, and whether that is rounding is unknown: {task.explain(fault)}."
        return truth._replace(warnings=(*truth.warnings, unknown), settled=fault.status == Status.FAILED)
    if is_rounding:
        either = [each._replace(also=answer) for each, answer in zip(truth.references, written, strict=True)]
        note = (
            "The model amplifies rounding, so a candidate may match its optimized or its unoptimized answers."
        )
        return truth._replace(references=either, notes=(note,))
    if not _may_step_down(task):
        return truth._replace(warnings=(*truth.warnings, f"{warning}, at the level that `overrides` sets."))
    for level in _LOWER_LEVELS[:-1]:
        answers = _answers(children, _stepped_down(task, level).baseline)
        if answers and _agree(references, answers, bound):
            break
    else:
        level = _LOWER_LEVELS[-1]
    warnings = (*truth.warnings, f"{warning}, so the optimization level is {level}.")
    return Truth(references, _stepped_down(task, level).environment.correction, warnings=warnings)


def _without_saturation(task: Task, children: Children, truth: Truth) -> Truth | None:
    """Return the truth with exact int8 products, where they change the answer: AVX2 without VNNI."""
    if not is_quantized(task.model.info) or _EXACT_PRODUCTS in task.environment.overrides.config:
        return None
    exact = Settings(session=truth.correction.session, config={_EXACT_PRODUCTS: "1"})
    answers = _answers(children, task.corrected(exact).baseline)
    if not answers or _agree(truth.references, answers, task.plan.require.accuracy):
        return None
    references = [
        each._replace(outputs=answer) for each, answer in zip(truth.references, answers, strict=True)
    ]
    warning = f"This model's int8 products saturate on this CPU, so {_EXACT_PRODUCTS} is on."
    return Truth(references, exact, warnings=(*truth.warnings, warning))


def _amplifies_rounding(
    task: Task, children: Children, written: Sequence[Reference], optimized: Sequence[Any]
) -> bool:
    """Return whether a rounding error moves each output about as far as the optimizer did."""
    model, launch = task.model, _unoptimized(task)
    gaps = excess_by_output(written, optimized)
    failure = None
    for nudge in nudges_for(model.info):
        deadline = task.trial_deadline()
        try:
            with children.take() as child:
                child.call(deadline, "open_nudged", model.source, launch, task.plugins, model.files, nudge)
                answers, _ = child.call(deadline, "answer", [nudge_feed(feed, nudge) for feed in task.feeds])
        except TrialFault as fault:
            if fault.status != Status.FAILED:
                raise
            failure = fault  # it may have changed a size, which a nudge the other way does not
            continue
        moved = excess_by_output(written, answers)
        gaps = {name: gap for name, gap in gaps.items() if gap > max(1, moved[name] * _ROUNDING_REACH)}
        if not gaps:
            return True
    if failure:
        raise failure
    return False


def _completed(task: Task, truth: Truth) -> Truth:
    """Add the caller's expected outputs, and what a user should know about the answers."""
    notes, warnings = truth.notes, truth.warnings
    if not task.seeded and (names := non_finite_outputs([each.outputs for each in truth.references])):
        warnings += (f"{NON_FINITE} ({', '.join(names)}).",)
    expected = task.expected or [{}] * len(task.feeds)
    references = [each.expecting(outputs) for each, outputs in zip(truth.references, expected, strict=True)]
    if random := ", ".join(sorted({name for reference in references for name in reference.random})):
        notes += (
            f"The model's output is random ({random}), so only its shape, type and finiteness were checked.",
        )
    return truth._replace(references=references, notes=notes, warnings=warnings)


def _agree(references: Sequence[Reference], answers: Sequence[Any], bound: Accuracy) -> bool:
    """A policy's stricter bound is for providers: the optimizer's ordinary rounding is no fault."""
    return not (compare(references, answers, bound).fault and compare(references, answers, Accuracy()).fault)


def _answers(children: Children, launch: Launch) -> list[dict[str, Any]] | None:
    try:
        return children.answers(launch)
    except TrialFault:
        return None


def _may_step_down(task: Task) -> bool:
    return _LEVEL not in task.environment.overrides.session


def _unoptimized(task: Task) -> Launch:
    return task.baseline.adding(session={_LEVEL: "disable"})


def _stepped_down(task: Task, level: str) -> Task:
    return task.corrected(Settings(session={_LEVEL: level}, config=task.environment.correction.config))
