"""Checks the outputs of candidates that passed before, on other inputs. Nothing is timed."""

from collections.abc import Sequence
from dataclasses import replace

from policy_engine.tuning.pool import Children
from policy_engine.tuning.reference import Truth, find_truth
from policy_engine.tuning.task import Form, Task
from policy_engine.tuning.worker import TrialFault
from policy_engine.types.declarations import Settings
from policy_engine.types.trial import PASSING, Status, Trial


def recheck(
    task: Task, trials: Sequence[Trial], form: Form, compiled: str | None
) -> tuple[tuple[Trial, ...], Truth]:
    """Return the trials, with a new status for each that fails now. `form` and `compiled` are the winner's.

    Raises TrialFault where the baseline gives no reference.
    """
    with Children(task) as children:
        truth, baseline = find_truth(task, children)
        if baseline:
            baseline.runner.child.close()
        checked = []
        for trial in trials:
            fault = None
            if trial.status in PASSING:
                fault = _fault(task, children, truth, trial.without_rewrites(), task.original)
            if not fault and trial.status == Status.CHOSEN and not form.is_original:
                fault = _fault(task, children, truth, trial, form)
            if not fault and trial.status == Status.CHOSEN and compiled:
                fault = _fault(task, children, truth, trial, form, compiled)
            checked.append(
                replace(trial, status=fault[0], reason=fault[1], unrewritten=None) if fault else trial
            )
    return tuple(checked), truth


def _fault(
    task: Task, children: Children, truth: Truth, trial: Trial, form: Form, compiled: str | None = None
) -> tuple[Status, str] | None:
    task.progress(f"checking {trial.candidate} on these inputs")
    candidate = task.plan.candidate(trial.candidate)
    launch = task.environment.launch(candidate, Settings(**trial.settings))
    try:
        if compiled:
            with children.take() as child:
                arguments = (form.source, form.launch(launch), task.plugins, form.files, compiled)
                child.call(task.trial_deadline(), "open_compiled", *arguments)
                answers, _ = child.call(task.trial_deadline(), "answer", task.feeds)
        else:
            answers = children.answers(launch, form)
    except TrialFault as error:
        return error.status, task.explain(error)
    fault = task.judge(candidate, form, truth.references, answers).fault
    return (Status.WRONG_OUTPUT, fault) if fault else None
