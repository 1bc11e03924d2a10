"""From a record, and what has failed since, to the one way that a model will run. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from policy_engine.cache.artifacts import Artifact
from policy_engine.cache.crashes import CPU_ARTIFACTS
from policy_engine.cache.records import Rank, Record, wait_after
from policy_engine.errors import ModelError, NoCandidateError
from policy_engine.model.pin import pin_for
from policy_engine.model.workload import ASK_FOR_INPUTS
from policy_engine.policy.limits import pick_winner
from policy_engine.resolver.request import Request
from policy_engine.runtime.compiled import kind_of
from policy_engine.runtime.context import Context
from policy_engine.runtime.options import SessionSpec, obstacle
from policy_engine.runtime.settings import STOP_SPINNING, THREADS, fallback_for
from policy_engine.types.plan import Candidate, Plan
from policy_engine.types.trial import PASSING, Status, Trial, winner_of

Failures = Mapping[str, tuple[Status, str]]  # by candidate: why it did not open in this process
UNCHECKED = "This choice was proven on seeded inputs only: it could not be checked on the given ones."
OTHER_CORES = "This choice was measured on other cores. Its threads are not tuned for this host yet."
_REJECTED = "live traffic was slower on it, or failed"


class Selection(NamedTuple):
    """The way that a model will run, and what that follows from."""

    request: Request
    context: Context
    record: Record
    failures: Failures
    crashes: Mapping[str, int]  # by candidate: the starts in a row that died while they opened it
    trials: tuple[Trial, ...]  # one for each candidate, with its final status
    spec: SessionSpec
    original_spec: SessionSpec | None  # the best way to run the original file, if the policy allows one
    transformed: Artifact | None
    compiled: Artifact | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    is_provisional: bool

    @property
    def winner(self) -> Trial | None:
        return winner_of(self.trials)

    @property
    def source(self) -> str:
        return self.record.source if self.winner else "fallback"

    @property
    def is_binding(self) -> bool:
        """Whether the policy or the operator forbids plain ORT in its place."""
        return self.context.plan.cpu_denied is not None or self.record.source == "forced"

    @property
    def needs_plain_for_empty(self) -> bool:
        """Whether plain ORT has to answer inputs with no element, on which the winner fails."""
        return self.spec.candidate.name in self.record.fails_on_empty and not self.is_binding

    @property
    def may_stop_spinning(self) -> bool:
        """Whether it has a measured pool that spins, with nobody's word on that."""
        candidate = self.spec.candidate
        is_set = any("spin" in key for key in candidate.config)
        return bool(self.record.trials) and candidate.session.get(THREADS) != 1 and not is_set

    def without_spinning(self) -> "Selection":
        """Return it with a pool that stops spinning when a run ends."""
        note = "Its threads stop spinning after each run, which is faster for the rest of the program."
        return self._replace(spec=self.spec.adding(config=STOP_SPINNING), notes=(*self.notes, note))


def by_rules(context: Context, is_forced: bool = False, because: str = "") -> Record:
    """Return the record of a decision that no trial has a part in."""
    warnings = (f"{because}, so the rules alone decided.",) if because else ()
    return context.record(
        source="forced" if is_forced else "rules", warnings=warnings, pinned=context.pin is not None
    )


def as_it_stands(context: Context, held: Record) -> Record:
    """Return a record that has to serve without a trial, with a note if the call's inputs outrank it."""
    is_outranked = context.workload.rank == Rank.REAL > held.rank
    if is_outranked and held.unusable:
        return context.untried("no trial could be started")
    return held._replace(notes=(*held.notes, UNCHECKED)) if is_outranked else held


def select(
    request: Request,
    context: Context,
    record: Record,
    failures: Failures,
    crashes: Mapping[str, int],
) -> Selection:
    """Return the selection. Raises NoCandidateError where nothing passed and the plan allows no fallback."""
    plan, name = context.plan, context.model.name
    if record.unusable and (request.from_command or plan.on_failure == "error"):
        raise ModelError(record.unusable, ASK_FOR_INPUTS if record.rank < Rank.REAL else None)
    context, refusal = context.with_workaround(record.workaround), _why_no_fallback(plan, record)
    usable = _with_sound_models(context, record, crashes)
    if record.rejected is not None:
        usable = _without_gains(context, usable, may_fall_back=not refusal)
    crashed = {own.name: crashes[own.name] for own in plan.candidates if own.name in crashes}
    barred = {**failures, **dict.fromkeys(crashed, (Status.CRASHED, "an earlier start died while it opened"))}
    trials = _standings(context, usable, barred)
    if crashed and refusal and not winner_of(trials):
        # A kill looks the same as a crash, so one is no reason to refuse to start.
        if (deaths := max(crashed.values())) == 1:
            trials, barred = _standings(context, usable, failures), dict(failures)
        else:
            refusal = (
                f"{deaths} starts in a row died. It is tried again within {wait_after(deaths) / 60:g} "
                "minutes, or after `ort-policy tune --refresh` with this process's cache folders"
            )
    winner, notes = winner_of(trials), (*usable.notes, *filter(None, [record.guess]))
    if winner and winner.candidate in record.fails_on_empty and plan.cpu_denied is None:
        notes += (
            f"{winner.candidate} fails on empty inputs, so the session's `run` gives those to the CPU.",
        )
    if record.threads_due is not None:
        notes += (OTHER_CORES,)
    if record.under_load and winner and record.winner and winner.candidate == record.winner.candidate:
        workers, speedup = record.under_load
        notes += (f"{workers} busy workers serve {speedup:.2f} times as many requests as on plain ORT.",)
    own_warnings = (*record.workaround_reasons, *record.warnings)
    warnings = [f"{name}: {warning}" for warning in own_warnings]
    if not winner:
        causes = "; ".join(filter(None, [causes_of(trials), *(note.rstrip(".") for note in notes)]))
        if refusal:
            what = (
                "ORT_POLICY_FORCE cannot be obeyed"
                if record.source == "forced"
                else f"no candidate can run {name}"
            )
            raise NoCandidateError(f"{what}: {causes or 'the rule leaves none'}", refusal)
        warnings.append(f"{name} falls back to the CPU: {causes or 'the rule leaves no candidate'}")
    elif barred:
        causes = causes_of([trial for trial in trials if trial.candidate in barred])
        warnings.append(f"{name} runs on {winner.candidate} instead: {causes}")
    left_out = {*barred, *(own.name for own in plan.candidates if own.is_lossy)}
    originals = [trial.without_rewrites() for trial in trials if trial.candidate not in left_out]
    on_original = winner_of(pick_winner(originals, plan.measure))
    then = record.winner  # the stored models were made for that candidate, in that form
    has_models = (
        then and winner and (then.candidate, then.transforms) == (winner.candidate, winner.transforms)
    )
    selection = Selection(
        request,
        context,
        record,
        failures,
        crashes,
        trials,
        spec=_spec(context, record, winner),
        original_spec=_spec(context, record, on_original) if on_original or not refusal else None,
        transformed=usable.transformed if has_models else None,
        compiled=usable.compiled if has_models else None,
        notes=(*own_warnings, *notes),
        warnings=tuple(warnings),
        is_provisional=bool(record.setbacks or barred or not winner or record.rejected is not None),
    )
    stops_spinning = request.live and record.stops_spinning and selection.may_stop_spinning
    return selection.without_spinning() if stops_spinning else selection


def _with_sound_models(context: Context, record: Record, crashes: Mapping[str, int]) -> Record:
    """Return the record without the stored models that may no longer serve."""
    if not (winner := record.winner):
        return record
    is_outdated = any(
        record.transforms.get(name) != context.transforms.get(name) for name in winner.transforms
    )
    if is_outdated or CPU_ARTIFACTS in crashes:
        return record._replace(compiled=None, transformed=None)
    # A compiled graph numbers its nodes anew, and ORT seeds a random node by its number.
    keeps_graph = kind_of(context.plan.candidate(winner.candidate), context.providers) == "folder"
    return record._replace(compiled=None) if context.model.info.is_random and not keeps_graph else record


def _without_gains(context: Context, record: Record, may_fall_back: bool) -> Record:
    """Return a record that live traffic rejected, with only plain ORT left, if the policy allows that."""

    def demoted(trial: Trial) -> Trial:
        candidate = context.plan.candidate(trial.candidate)
        if trial.status not in PASSING:
            return trial
        if candidate.is_baseline:
            return replace(Trial.untried(candidate, Status.PASSED), cost=1.0, speedup=1.0)
        return Trial.untried(
            candidate, Status.SKIPPED, _REJECTED if trial is record.winner else "plain ORT serves for now"
        )

    trials = tuple(map(demoted, record.trials))
    if not (may_fall_back or any(trial.status in PASSING for trial in trials)):
        return record
    note = f"The measured choice is set aside until it is measured again, since {_REJECTED}."
    return record._replace(trials=trials, compiled=None, transformed=None, notes=(*record.notes, note))


def _spec(context: Context, record: Record, trial: Trial | None) -> SessionSpec:
    """Return how to run a trial's config, or the fallback."""
    if not trial:
        return context.baseline_spec(fallback_for(context.plan.candidates))
    if record.pinned:
        context = context._replace(pin=pin_for(context.model.info, record.key["input shapes"][0]))
    return context.spec(context.config_of(trial))


def _standings(context: Context, record: Record, barred: Failures) -> tuple[Trial, ...]:
    """Return a trial for every candidate, with its final status."""
    plan = context.plan
    if record.source in ("rules", "forced"):
        trials = _first_available(context, record, barred)
    else:
        trials = pick_winner([_unless_barred(trial, barred) for trial in record.trials], plan.measure)
        if (winner := winner_of(trials)) and _as_stored(winner, record) is not winner:
            trials = pick_winner([_as_stored(trial, record) for trial in trials], plan.measure)
    excluded = (
        Trial(candidate=name, provider=provider, status=Status(status), reason=reason)
        for name, provider, status, reason in plan.excluded
    )
    return (*trials, *excluded)


def _unless_barred(trial: Trial, barred: Failures) -> Trial:
    if trial.candidate not in barred:
        return trial
    status, reason = barred[trial.candidate]
    return replace(trial, status=status, reason=reason, unrewritten=None)


def _as_stored(trial: Trial, record: Record) -> Trial:
    """Return the candidate in its best variant whose model is at hand: only a winner's is kept."""
    if record.transformed and record.transformed.candidate == trial.candidate:
        return trial
    trial = trial.without_rewrites()
    if trial.transforms and trial.status in PASSING:
        return replace(trial, status=Status.UNAVAILABLE, reason="its transformed model is not in the cache")
    return trial


def _first_available(context: Context, record: Record, barred: Failures) -> tuple[Trial, ...]:
    if record.source == "forced":
        why = "ORT_POLICY_FORCE names it"
    elif context.plan.rule:
        why = "the first available candidate, not measured"
    else:
        why = "no rule matches this device"
    trials: list[Trial] = []

    def judge(candidate: Candidate) -> tuple[Status, str]:
        if candidate.name in barred:
            return barred[candidate.name]
        if candidate.is_lossy:
            return Status.SKIPPED, "another model has to be measured on real inputs"
        if reason := obstacle(candidate, context.providers):
            return Status.UNAVAILABLE, reason
        if earlier := winner_of(trials):
            return Status.NOT_PREFERRED, f"{earlier.candidate} is earlier in prefer"
        return Status.CHOSEN, why

    for candidate in context.plan.candidates:
        trials.append(Trial.untried(candidate, *judge(candidate)))
    return tuple(trials)


def causes_of(trials: Sequence[Trial]) -> str:
    return "; ".join(f"{trial.candidate} is {trial.status} ({trial.reason})" for trial in trials)


def _why_no_fallback(plan: Plan, record: Record) -> str | None:
    if record.source == "forced":
        return "unset it, or name another candidate"
    if plan.cpu_denied is not None:
        return f"the CPU is denied, so there is no fallback: {plan.cpu_denied}"
    if plan.on_failure == "error":
        return f"rule {plan.rule!r} has on_failure: error; with `fallback` the CPU would serve"
    return None
