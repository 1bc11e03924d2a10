"""Compiles the winner, and proves the result before anyone is served by it."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from policy_engine import log
from policy_engine.measure import accuracy
from policy_engine.measure.arena import Task
from policy_engine.measure.child import CannotStart, Child, TrialFault
from policy_engine.measure.feeds import Feed
from policy_engine.policy.plan import Accuracy
from policy_engine.probing.probe import ModelInfo
from policy_engine.runtime.compiled import Signature, corrections
from policy_engine.runtime.options import Launch, Unavailable

_LEAST_GAIN = 0.01  # seconds
_LEAST_SHARE = 0.1
_OTHER_SHAPES = 3


def is_worth_compiling(open_seconds: float) -> bool:
    return open_seconds > 2 * _LEAST_GAIN


def compile_winner(
    task: Task, info: ModelInfo, launch: Launch, startup: float, folder: str
) -> Signature | None:
    """Fill the folder. Returns what the stand-in must show of the original, or None where it is no good."""
    deadline = min(task.deadline, time.monotonic() + task.plan.measure.timeout)
    try:
        # The checker starts up while the compiler works, and loads nothing until that is gone.
        with Child() as checker:
            with Child() as compiler:
                original = compiler.call(deadline, "compile_model", task.model, launch, task.plugins, folder)
                others = [] if launch.pin else list(_other_shapes(info, task.feeds[0]))
                feeds = [*task.feeds, *compiler.call(deadline, "runnable", others)]
                runs = [compiler.call(deadline, "answer", feeds)[0] for _ in range(2)]
                references = _references(runs)
                if any(reference.random for reference in references):
                    runs += [compiler.call(deadline, "answer", feeds)[0] for _ in range(4)]
                    references = _references(runs)
            deadline = min(task.deadline, time.monotonic() + task.plan.measure.timeout)
            opening, shown = checker.call(deadline, "open_stand_in", task.model, launch, task.plugins, folder)
            answers, seconds = checker.call(deadline, "answer", feeds)
        signature = corrections(original, shown)
    except (CannotStart, TrialFault, Unavailable) as fault:
        log.info(f"no compiled model is kept: {fault}")
        return None
    # The bound is the strict default whatever the policy allows: both sides are the same provider.
    if fault_found := accuracy.compare(references, answers, Accuracy()).fault:
        log.info(f"no compiled model is kept: {fault_found}")
        return None
    gain = startup - opening - seconds[0]
    if gain < max(_LEAST_GAIN, _LEAST_SHARE * startup):
        log.info(f"no compiled model is kept: it saves {gain * 1e3:.0f} of {startup * 1e3:.0f} ms")
        return None
    return signature


def _references(runs: Sequence[Sequence[dict[str, Any]]]) -> list[accuracy.Reference]:
    return [accuracy.build_reference(answers, None) for answers in zip(*runs, strict=True)]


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
