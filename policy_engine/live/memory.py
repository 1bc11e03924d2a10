"""The checks before a live session tunes or switches."""

import math
import os
from collections.abc import Sequence
from typing import Any

from policy_engine import log
from policy_engine.facts.cgroups import available_memory
from policy_engine.facts.hosts import LocalHost
from policy_engine.live.traffic import CLEARLY_SLOWER
from policy_engine.model.workload import Feed
from policy_engine.resolver.context import Problem
from policy_engine.runtime.options import free_device_memory
from policy_engine.tuning.accuracy import build_reference, compare
from policy_engine.types.decision import Decision
from policy_engine.types.trial import winner_of

_PROCESSES = 400 * 2**20  # bytes that the tuning process and a trial's take, without a model
_TRIAL_COPIES = 3


def has_memory_to_tune(name: str, model: Any, problem: Problem | None) -> bool:
    size = (
        problem.model.info.size
        if problem
        else len(model)
        if isinstance(model, bytes)
        else os.path.getsize(model)
    )
    return _has_memory(_PROCESSES + _TRIAL_COPIES * size, f"{name} is not tuned")


def has_memory_to_open(decision: Decision) -> bool:
    winner, problem = winner_of(decision.trials), decision._problem
    on_device = (winner and winner.device_memory_bytes) or 0
    needed = (winner and winner.memory_bytes) or 2 * problem.model.info.size
    otherwise = f"{decision.model} switches to {decision.candidate} only at its next start"
    free = free_device_memory(decision._launch, problem.environment.providers)
    return _fits(on_device, free, "GPU memory", otherwise) and _has_memory(needed - on_device, otherwise)


def has_memory_to_race(decisions: Sequence[Decision]) -> bool:
    needed = _PROCESSES + 2 * _TRIAL_COPIES * sum(each._problem.model.info.size for each in decisions)
    return _has_memory(needed, "the models are not measured together")


def opens_the_same(old: Decision, new: Decision) -> bool:
    def form(decision: Decision) -> object:
        winner = winner_of(decision.trials)
        return decision._launch, winner and list(winner.transforms), decision._record.transformed

    return form(old) == form(new)


def difference(old: Any, new: Any, decision: Decision, feeds: Sequence[Feed]) -> str | None:
    """Return how a new session differs from the one that serves, if it does."""
    if [each.shape for each in old.get_inputs()] != [each.shape for each in new.get_inputs()]:
        return "the model takes other shapes"
    if any((decision._record.correction or {}).values()):  # then the old answers are known to be wrong
        return None
    names = [output.name for output in old.get_outputs()]

    def answer(session: Any, feed: Feed) -> dict[str, Any]:
        return dict(zip(names, session.run(None, feed), strict=True))

    references = [build_reference([answer(old, feed), answer(old, feed)]) for feed in feeds]
    bound = decision._launch.candidate.accuracy or decision._problem.plan.require.accuracy
    return compare(references, [answer(new, feed) for feed in feeds], bound).fault


def tolerated_slowdown(decision: Decision) -> float:
    """Return how many times longer its runs may take. A policy may have chosen a slower way knowingly."""
    winner = winner_of(decision.trials)
    if not (winner and winner.speedup and decision._problem.plan.measure.objective in ("latency", "p95")):
        return math.inf
    if any((decision._record.correction or {}).values()):  # the faster way answers wrongly
        return math.inf
    # The trials' baseline had this worker's share of the cores, and ORT's default takes them all.
    cores = float(str(decision.facts.get("cpu.usable", 1))) / decision._problem.environment.threads
    return CLEARLY_SLOWER * max(1, cores / winner.speedup)


def _has_memory(needed: int, otherwise: str) -> bool:
    return _fits(needed, available_memory(LocalHost()), "memory", otherwise)


def _fits(needed: int, free: int | None, kind: str, otherwise: str) -> bool:
    if free is not None and free < needed:
        log.caution(f"{otherwise}: that needs {needed >> 20} MiB of {kind}, and {free >> 20} MiB are free")
    return free is None or free >= needed
