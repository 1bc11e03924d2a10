"""Selections of a machine with eight cores, made by rules alone and then varied."""

from dataclasses import replace

from policy_engine import Engine
from policy_engine.runtime.settings import THREADS
from policy_engine.types.trial import Status
from tests.support.commands import selection_of

CORES = 8


def select(policy_of, model, overrides=None, **candidate):
    """That of the baseline, or of a candidate with these fields."""
    named = {"own": {"provider": "cpu", **candidate}} if candidate else {}
    policy = policy_of([*named, "cpu"], measure=False, candidates=named)
    selection = selection_of(Engine(policy).decide(model, overrides=overrides))
    context = selection.context
    context = context._replace(threads=CORES, facts={**context.facts, "cpu.cores": CORES})
    is_set = THREADS in {**candidate.get("session", {}), **(overrides or {}).get("session", {})}
    spec = selection.spec
    if not is_set:
        spec = spec.adding(session={THREADS: CORES})._replace(default_threads=CORES)
    return selection._replace(context=context, spec=spec)


def binding(selection):
    return selection._replace(record=selection.record._replace(source="forced"))


def rewritten(selection):
    return selection._replace(transformed=object())


def measured(selection, cost, baseline=Status.PASSED):
    winner = replace(selection.winner, cost=cost)
    others = [replace(winner, candidate="cpu", status=baseline, cost=1)] * (winner.candidate != "cpu")
    return selection._replace(trials=(winner, *others))
