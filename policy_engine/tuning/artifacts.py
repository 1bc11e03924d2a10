"""Compiles the winner, and proves the result before anyone is served by it."""

from collections.abc import Iterator, Sequence

import numpy as np

from policy_engine import log
from policy_engine.model.workload import Feed
from policy_engine.runtime.compiled import Signature, corrections
from policy_engine.runtime.options import Launch, Unavailable
from policy_engine.tuning.accuracy import Reference, compare
from policy_engine.tuning.reference import Truth, learn_references
from policy_engine.tuning.spawning import CannotStart
from policy_engine.tuning.task import Form, Task
from policy_engine.tuning.worker import Child, TrialFault
from policy_engine.types.model_info import ModelInfo
from policy_engine.types.plan import Accuracy

_LEAST_GAIN = 0.01  # seconds
_LEAST_SHARE = 0.1
_OTHER_SHAPES = 3


def is_worth_compiling(open_seconds: float) -> bool:
    return open_seconds > 2 * _LEAST_GAIN


def compile_winner(
    task: Task, truth: Truth, form: Form, launch: Launch, startup: float, folder: str
) -> Signature | None:
    """Fill the folder. Return what the compiled model must show of the original, or None if it is no good."""
    arguments = (form.source, form.launch(launch), task.plugins, form.files, folder)
    others = [] if launch.pin else list(_other_shapes(task.model.info, task.feeds[0]))
    try:
        # The checker starts up while the compiler works, and loads nothing until that is gone.
        with Child() as checker:
            with Child() as compiler:
                deadline = task.trial_deadline()
                compiling = compiler.call(deadline, "compile_model", *arguments)
                first_run = compiler.call(deadline, "answer", task.feeds[:1])[1][0]
                others = compiler.call(deadline, "runnable", others)
                feeds = [*task.feeds, *others]
                own = _references_of(compiler, feeds, deadline)
            for_others = _for_others(task, truth, form, launch, others)
            opening, shown = checker.call(task.trial_deadline(), "open_compiled", *arguments)
            answers, seconds = checker.call(task.trial_deadline(), "answer", feeds)
        signature = corrections(truth.signature, shown)
    except (CannotStart, TrialFault, Unavailable) as error:
        log.info(f"no compiled model is kept: {error}")
        return None
    count, candidate = len(task.feeds), launch.candidate
    fault = (
        task.judge(candidate, form, truth.references, answers[:count]).fault
        or (for_others and compare(for_others, answers[count:], task.bound(candidate, form)).fault)
        # Against its own provider the bound is the strict default, whatever the policy allows.
        or compare(own, answers, Accuracy()).fault
    )
    # Noise only ever adds time, so the shorter of the original's two starts is nearer the truth.
    startup = min(startup, compiling + first_run)
    gain = startup - opening - seconds[0]
    if not fault and gain < max(_LEAST_GAIN, _LEAST_SHARE * startup):
        fault = f"it saves {gain * 1e3:.0f} of {startup * 1e3:.0f} ms"
    if fault:
        log.info(f"no compiled model is kept: {fault}")
    return None if fault else signature


def _for_others(
    task: Task, truth: Truth, form: Form, launch: Launch, others: Sequence[Feed]
) -> list[Reference] | None:
    """Return the baseline's answers on other shapes, unless the winner's own are as good or all there is."""
    is_baseline = launch.candidate._replace(name="", accuracy=None) == task.baseline.candidate._replace(
        name=""
    )
    if (
        not others
        or (is_baseline and form.is_original)
        or truth.amplifies_rounding
        or launch.candidate.is_lossy
    ):
        return None
    with Child() as child:
        deadline = task.trial_deadline()
        child.call(deadline, "open_model", task.model.source, task.baseline, task.plugins, task.model.files)
        return _references_of(child, others, deadline)


def _references_of(child: Child, feeds: Sequence[Feed], deadline: float) -> list[Reference]:
    return learn_references(child, feeds, child.call(deadline, "answer", feeds)[0], deadline)


def _other_shapes(info: ModelInfo, feed: Feed) -> Iterator[Feed]:
    """The feed with one open axis doubled: a provider may have compiled for the one shape that it saw."""
    axes = {
        tensor.name: [axis for axis, dim in enumerate(tensor.shape or ()) if not isinstance(dim, int)]
        for tensor in info.inputs
        if tensor.name in feed
    }
    # The nth open axis of every input at once, since that is how batch and sequence sizes go together.
    for nth in range(min(_OTHER_SHAPES, max(map(len, axes.values()), default=0))):
        yield feed | {
            name: np.concatenate([feed[name]] * 2, open_axes[nth])
            for name, open_axes in axes.items()
            if nth < len(open_axes)
        }
