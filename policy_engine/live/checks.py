"""The checks before a live session tunes or switches."""

import math
import os
from collections.abc import Sequence

from policy_engine import log
from policy_engine.facts.cgroups import available_memory, free_address_space
from policy_engine.facts.hosts import LocalHost
from policy_engine.live.backend import Backend
from policy_engine.live.original import Original
from policy_engine.live.session_args import SessionArgs
from policy_engine.live.traffic import CLEARLY_SLOWER
from policy_engine.resolver.select import Selection
from policy_engine.runtime.options import free_device_memory
from policy_engine.runtime.settings import THREADS, without
from policy_engine.types.declarations import Settings
from policy_engine.types.trial import PASSING

CHANGED = "its file has changed, or is gone"
_PROCESSES = 400 * 2**20  # bytes that the tuning process and a trial's take, without a model
_TRIAL_COPIES = 3
_THREAD_SPACE = 72 * 2**20  # the address space of a thread's stack and heap


def has_memory_to_tune(original: Original) -> bool:
    """Return whether the weights fit. A trial whose activations do not is stopped as it runs."""
    needed = _PROCESSES + _TRIAL_COPIES * original.size
    return _fits(needed, available_memory(LocalHost()), "memory", "it is not measured")


def has_memory_to_open(original: Original, selection: Selection | None, workers: int = 1) -> bool:
    """Return whether a second session fits, with its activations, even if all workers open one at once."""
    winner, otherwise = selection and selection.winner, "it gets no second session"
    on_device = (winner and winner.device_memory_bytes) or 0
    needed = ((winner and winner.memory_bytes) or original.memory) - on_device
    threads = selection.context.threads if selection else os.cpu_count() or 1
    free_on_device = selection and free_device_memory(selection.spec, selection.context.providers)
    return (
        _fits(workers * on_device, free_on_device, "GPU memory", otherwise)
        and _fits(workers * needed, available_memory(LocalHost()), "memory", otherwise)
        and _fits(
            needed + threads * _THREAD_SPACE, free_address_space(LocalHost()), "address space", otherwise
        )
    )


def has_memory_to_compare(selections: Sequence[Selection]) -> bool:
    needed = sum(_PROCESSES // 2 + 2 * _TRIAL_COPIES * own.context.model.info.size for own in selections)
    return _fits(needed, available_memory(LocalHost()), "memory", "nothing is measured side by side")


def threads_to_match(old: Backend, selection: Selection, asked: SessionArgs) -> Settings | None:
    """Return how a backend's threads differ from a selection's, or None if it differs in more than that."""
    if old.resolution:
        before = old.resolution.selection
        is_same = (before.spec, before.transformed) == (selection.spec, selection.transformed)
        return old.threads if is_same else None
    context, own = selection.context, asked.settings
    # ORT's default is a thread for each of the machine's cores, whatever this process may use.
    count = {THREADS: context.facts.get("cpu.cores"), **old.threads.session, **own.session}[THREADS]
    has_budget = THREADS in own.session or THREADS in old.threads.session or count == context.threads
    is_plain = selection.spec == context.baseline_spec(context.baseline) and not selection.transformed
    if not (is_plain and has_budget) or selection.record.has_workaround or asked.available_accelerators:
        return None
    return without(old.threads, Settings(session={THREADS: context.threads}))


def is_worth_a_switch(selection: Selection, asked: SessionArgs) -> bool:
    """Return whether a choice beats the caller's own session, or the policy has no place for that."""
    context, winner = selection.context, selection.winner
    passes = any(
        trial.candidate == context.baseline.name and trial.status in PASSING for trial in selection.trials
    )
    if (
        not (winner and winner.cost and passes)
        or selection.record.has_workaround
        or asked.available_accelerators
    ):
        return True
    return winner.cost < 1 or selection.spec.candidate.name == context.baseline.name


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
    return CLEARLY_SLOWER / min(1, winner.speedup or 1)


def _fits(needed: int, free: int | None, kind: str, otherwise: str) -> bool:
    if free is not None and free < needed:
        log.caution(f"{otherwise}: that needs {needed >> 20} MiB of {kind}, and {free >> 20} MiB are free")
    return free is None or free >= needed
