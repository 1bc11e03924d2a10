"""The checks before a live session tunes or switches."""

import math
import os
from collections.abc import Sequence
from typing import Any

from policy_engine import log
from policy_engine.facts.cgroups import available_memory, free_address_space, least
from policy_engine.facts.hosts import LocalHost
from policy_engine.live.traffic import CLEARLY_SLOWER
from policy_engine.model.workload import Feed
from policy_engine.resolver.select import Selection
from policy_engine.runtime.context import Context
from policy_engine.runtime.options import free_device_memory

_PROCESSES = 400 * 2**20  # bytes that the tuning process and a trial's take, without a model
_TRIAL_COPIES = 3


def has_memory_to_tune(name: str, model: Any, context: Context | None) -> bool:
    """Return whether the weights fit. A trial whose activations do not is stopped as it runs."""
    if context:
        size = context.model.info.size
    else:
        size = len(model) if isinstance(model, bytes) else os.path.getsize(model)
    return _fits(
        _PROCESSES + _TRIAL_COPIES * size, available_memory(LocalHost()), "memory", f"{name} is not tuned"
    )


def has_memory_to_open(selection: Selection) -> bool:
    winner, context = selection.winner, selection.context
    on_device = (winner and winner.device_memory_bytes) or 0
    needed = (winner and winner.memory_bytes) or 2 * context.model.info.size  # its peak, with activations
    otherwise = f"{context.model.name} switches to {selection.spec.candidate.name} only at its next start"
    free = least([available_memory(LocalHost()), free_address_space(LocalHost())])
    free_on_device = free_device_memory(selection.spec, context.providers)
    return _fits(on_device, free_on_device, "GPU memory", otherwise) and _fits(
        needed - on_device, free, "memory", otherwise
    )


def has_memory_to_compare(selections: Sequence[Selection]) -> bool:
    needed = _PROCESSES + 2 * _TRIAL_COPIES * sum(
        selection.context.model.info.size for selection in selections
    )
    return _fits(needed, available_memory(LocalHost()), "memory", "the models are not measured together")


def opens_the_same(old: Selection, new: Selection) -> bool:
    return (old.spec, old.transformed) == (new.spec, new.transformed)


def difference(old: Any, new: Any, selection: Selection, feeds: Sequence[Feed]) -> str | None:
    """Return how a new session differs from the one that serves, if it does."""
    from policy_engine.tuning.accuracy import compare, right_answer

    if [tensor.shape for tensor in old.get_inputs()] != [tensor.shape for tensor in new.get_inputs()]:
        return "the model takes other shapes"
    if selection.record.has_workaround:  # then the old answers are known to be wrong
        return None
    names = [output.name for output in old.get_outputs()]

    def answer(session: Any, feed: Feed) -> dict[str, Any]:
        return dict(zip(names, session.run(None, feed), strict=True))

    rights = [right_answer([answer(old, feed)]) for feed in feeds]
    bound = selection.spec.candidate.accuracy or selection.context.plan.require.accuracy
    return compare(rights, [answer(new, feed) for feed in feeds], bound).fault


def tolerated_slowdown(selection: Selection) -> float:
    """Return how many times longer its runs may take. A policy may have chosen a slower way knowingly."""
    winner, context = selection.winner, selection.context
    is_about_speed = context.plan.measure.objective in ("latency", "p95")
    if (
        not (winner and winner.cost and is_about_speed)
        or selection.record.has_workaround
        or selection.is_binding
    ):
        return math.inf
    # The trials' baseline had this worker's share of the cores, and ORT's default takes them all.
    cores = float(str(context.facts.get("cpu.usable", 1))) / context.threads
    return CLEARLY_SLOWER * max(1, cores / (winner.speedup or 1))


def _fits(needed: int, free: int | None, kind: str, otherwise: str) -> bool:
    if free is not None and free < needed:
        log.caution(f"{otherwise}: that needs {needed >> 20} MiB of {kind}, and {free >> 20} MiB are free")
    return free is None or free >= needed
