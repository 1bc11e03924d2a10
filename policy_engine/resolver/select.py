"""From a record, and what has failed since, to the one way that a model will run. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from policy_engine.cache.crashes import CPU_ARTIFACTS
from policy_engine.cache.records import Record, wait_after
from policy_engine.errors import ModelError, NoCandidateError
from policy_engine.model.pin import pin_for
from policy_engine.model.workload import ASK_FOR_INPUTS
from policy_engine.policy.limits import pick_winner
from policy_engine.resolver.context import Problem
from policy_engine.runtime.options import Launch, obstacle
from policy_engine.runtime.settings import fallback_for
from policy_engine.types.decision import Decision, Failures
from policy_engine.types.declarations import Settings
from policy_engine.types.plan import Candidate, Plan
from policy_engine.types.trial import PASSING, Status, Trial, winner_of


def choose(problem: Problem, record: Record, failures: Failures, crashes: Mapping[str, int]) -> Decision:
    """Return the decision. Raises NoCandidateError where nothing passed and the plan allows no fallback.

    `failures` are candidates that did not open in this process. `crashes` counts the starts in a row that
    died while they opened a candidate.
    """
    plan, name = problem.plan, problem.model.name
    if record.unusable and (problem.request.from_command or plan.on_failure == "error"):
        raise ModelError(record.unusable, ASK_FOR_INPUTS if "seeded" in record.unusable else None)
    if CPU_ARTIFACTS in crashes:
        record = record._replace(compiled=None, transformed=None)
    crashed = {each.name: crashes[each.name] for each in plan.candidates if each.name in crashes}
    barred = {**failures, **dict.fromkeys(crashed, (Status.CRASHED, "an earlier start died while it opened"))}
    trials, refusal = _standings(problem, record, barred), _why_no_fallback(problem, record)
    if crashed and refusal and not winner_of(trials):
        # A kill looks the same as a crash, so one is no reason to refuse to start.
        if (deaths := max(crashed.values())) == 1:
            trials, barred = _standings(problem, record, failures), dict(failures)
        else:
            refusal = (
                f"{deaths} starts in a row died. It is tried again within {wait_after(deaths) / 60:g} "
                "minutes, or after `ort-policy tune --refresh` with this process's cache folders"
            )
    warnings = [f"{name}: {warning}" for warning in record.warnings]
    if winner := winner_of(trials):
        if barred:
            causes = _causes([trial for trial in trials if trial.candidate in barred])
            warnings.append(f"{name} runs on {winner.candidate} instead: {causes}")
    else:
        causes = "; ".join(filter(None, [_causes(trials), *(note.rstrip(".") for note in record.notes)]))
        if refusal:
            what = (
                "ORT_POLICY_FORCE cannot be obeyed"
                if record.source == "forced"
                else f"no candidate can run {name}"
            )
            raise NoCandidateError(f"{what}: {causes or 'the rule leaves none'}", refusal)
        warnings.append(f"{name} falls back to the CPU: {causes or 'the rule leaves no candidate'}")
    originals = [each.without_rewrites() for each in trials if each.candidate not in {*barred, *_lossy(plan)}]
    plain = winner_of(pick_winner(originals, plan.measure))
    return Decision(
        problem,
        record,
        _launch(problem, record, winner),
        trials,
        plain=_launch(problem, record, plain) if plain or not refusal else None,
        provisional=bool(record.setbacks or barred or not winner),
        warnings=warnings,
        failures=failures,
        crashes=crashes,
    )


def _launch(problem: Problem, record: Record, trial: Trial | None) -> Launch:
    """Return how to run a trial's candidate, or the fallback."""
    environment = problem.environment._replace(correction=Settings(**record.correction or {}))
    candidate = problem.plan.candidate(trial.candidate) if trial else fallback_for(problem.plan.candidates)
    if trial and record.pinned:
        environment = environment._replace(pin=pin_for(problem.model.info, record.key["input shapes"][0]))
    settings = Settings(**trial.settings) if trial and trial.settings else environment.untuned(candidate)
    return environment.launch(candidate, settings)


def _lossy(plan: Plan) -> list[str]:
    return [candidate.name for candidate in plan.candidates if candidate.is_lossy]


def _as_stored(trial: Trial, record: Record) -> Trial:
    """Return the candidate in its best variant whose model is at hand: only a winner's is kept."""
    if record.transformed and record.transformed.candidate == trial.candidate:
        return trial
    trial = trial.without_rewrites()
    if trial.transforms and trial.status in PASSING:
        return replace(trial, status=Status.UNAVAILABLE, reason="its transformed model is not in the cache")
    return trial


def _standings(problem: Problem, record: Record, barred: Failures) -> tuple[Trial, ...]:
    """Return a trial for every candidate, with its final status."""
    if record.source in ("rules", "forced"):
        trials = _first_available(problem, record, barred)
    else:
        open_to_us = [
            replace(
                each, status=barred[each.candidate][0], reason=barred[each.candidate][1], unrewritten=None
            )
            if each.candidate in barred
            else each
            for each in record.trials
        ]
        trials = pick_winner(open_to_us, problem.plan.measure)
        if (winner := winner_of(trials)) and _as_stored(winner, record) is not winner:
            trials = pick_winner([_as_stored(each, record) for each in trials], problem.plan.measure)
    excluded = [
        Trial(
            candidate=each.candidate, provider=each.provider, status=Status(each.status), reason=each.reason
        )
        for each in problem.plan.excluded
    ]
    return (*trials, *excluded)


def _first_available(problem: Problem, record: Record, barred: Failures) -> tuple[Trial, ...]:
    if record.source == "forced":
        why = "ORT_POLICY_FORCE names it"
    elif problem.plan.rule:
        why = "the first available candidate, not measured"
    else:
        why = "no rule matches this device"
    trials: list[Trial] = []

    def judge(candidate: Candidate) -> tuple[Status, str]:
        if candidate.name in barred:
            return barred[candidate.name]
        if candidate.is_lossy:
            return Status.SKIPPED, "another model has to be measured on real inputs"
        if reason := obstacle(candidate, problem.environment.providers):
            return Status.UNAVAILABLE, reason
        if earlier := winner_of(trials):
            return Status.NOT_PREFERRED, f"{earlier.candidate} is earlier in prefer"
        return Status.CHOSEN, why

    for candidate in problem.plan.candidates:
        trials.append(Trial.untried(candidate, *judge(candidate)))
    return tuple(trials)


def _causes(trials: Sequence[Trial]) -> str:
    return "; ".join(f"{trial.candidate} is {trial.status} ({trial.reason})" for trial in trials)


def _why_no_fallback(problem: Problem, record: Record) -> str | None:
    plan = problem.plan
    if record.source == "forced":
        return "unset it, or name another candidate"
    if plan.cpu_denied is not None:
        return f"the CPU is denied, so there is no fallback: {plan.cpu_denied}"
    if plan.on_failure == "error":
        return f"rule {plan.rule!r} has on_failure: error; with `fallback` the CPU would serve"
    return None
