"""From trials, or from the rules alone, to the one way that a model will run. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from policy_engine.errors import NoCandidateError
from policy_engine.measure.choice import choose, winner_of
from policy_engine.measure.trial import Trial
from policy_engine.policy.declarations import Settings
from policy_engine.policy.plan import Candidate, Plan
from policy_engine.runtime.options import Launch, obstacle
from policy_engine.runtime.pinning import Pin
from policy_engine.runtime.settings import BASELINE, Environment

# Candidates that failed outside a trial, each with its status and reason.
Setbacks = Mapping[str, tuple[str, str]]


class Evidence(NamedTuple):
    source: str  # measured, cache, rules or forced
    trials: Sequence[Trial]  # empty where the rules alone decide
    notes: tuple[str, ...] = ()
    provisional: bool = False
    pin: Pin | None = None


class Verdict(NamedTuple):
    launch: Launch
    source: str
    trials: tuple[Trial, ...]
    notes: tuple[str, ...]
    provisional: bool
    warning: str | None


def untried(plan: Plan, reason: str) -> list[Trial]:
    return [Trial.untried(candidate, "skipped", reason) for candidate in plan.candidates]


def conclude(
    model: str, plan: Plan, environment: Environment, evidence: Evidence, setbacks: Setbacks
) -> Verdict:
    """Raises NoCandidateError where nothing passed and the plan allows no fallback."""
    if evidence.source in ("rules", "forced"):
        trials = _first_available(plan, environment, setbacks, evidence.source)
    else:
        trials = choose([_set_back(trial, setbacks) for trial in evidence.trials], plan.measure)
    trials += tuple(Trial(**entry._asdict()) for entry in plan.excluded)
    source, winner = evidence.source, winner_of(trials)
    if winner:
        environment = environment._replace(pin=evidence.pin)
        candidate = next(each for each in plan.candidates if each.name == winner.candidate)
        settings = Settings(**winner.settings) if winner.settings else environment.untuned(candidate)
        causes = _causes([trial for trial in trials if trial.candidate in setbacks])
        warning = f"{model} runs on {winner.candidate} instead: {causes}" if setbacks else None
    else:
        causes = "; ".join(filter(None, [_causes(trials), *(note.rstrip(".") for note in evidence.notes)]))
        _refuse_fallback(model, plan, source, causes)
        candidate, settings, source = BASELINE, environment.untuned(BASELINE), "fallback"
        warning = f"{model} falls back to the CPU: {causes or 'the rule leaves no candidate'}"
    provisional = evidence.provisional or bool(setbacks) or not winner
    return Verdict(
        environment.launch(candidate, settings), source, trials, evidence.notes, provisional, warning
    )


def _set_back(trial: Trial, setbacks: Setbacks) -> Trial:
    if trial.candidate not in setbacks:
        return trial
    status, reason = setbacks[trial.candidate]
    return replace(trial, status=status, reason=reason)


def _first_available(
    plan: Plan, environment: Environment, setbacks: Setbacks, source: str
) -> tuple[Trial, ...]:
    if source == "forced":
        why = "ORT_POLICY_FORCE names it"
    else:
        why = "the first available candidate, not measured" if plan.rule else "no rule matches this device"
    trials: list[Trial] = []

    def judge(candidate: Candidate) -> tuple[str, str]:
        if candidate.name in setbacks:
            return setbacks[candidate.name]
        if reason := obstacle(candidate, environment.providers):
            return "unavailable", reason
        earlier = winner_of(trials)
        return ("not_preferred", f"{earlier.candidate} is earlier in prefer") if earlier else ("chosen", why)

    for candidate in plan.candidates:
        trials.append(Trial.untried(candidate, *judge(candidate)))
    return tuple(trials)


def _causes(trials: Sequence[Trial]) -> str:
    return "; ".join(f"{trial.candidate} is {trial.status} ({trial.reason})" for trial in trials)


def _refuse_fallback(model: str, plan: Plan, source: str, causes: str) -> None:
    if source == "forced":
        raise NoCandidateError(
            f"ORT_POLICY_FORCE cannot be obeyed: {causes}", "unset it, or name another candidate"
        )
    if plan.cpu_denied is not None:
        help = f"the CPU is denied, so there is no fallback: {plan.cpu_denied}"
    elif plan.on_failure == "error":
        help = f"rule {plan.rule!r} has on_failure: error; with `fallback` the CPU would serve"
    else:
        return
    raise NoCandidateError(f"no candidate can run {model}: {causes or 'the rule leaves none'}", help)
