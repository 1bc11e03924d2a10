"""Makes a decision and opens its session, moving on where the winner fails outside its trial."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

from policy_engine import log
from policy_engine.cache import artifacts, ledger
from policy_engine.cache.crashes import Crashes
from policy_engine.cache.decisions import Record, file_name, wait_after
from policy_engine.cache.digests import digest
from policy_engine.case import Case
from policy_engine.decision import Decision
from policy_engine.errors import ModelError, NoCandidateError
from policy_engine.evidence import Manner, gather_evidence
from policy_engine.measure.choice import winner_of
from policy_engine.runtime import compiled
from policy_engine.runtime.forking import refuse_after_fork
from policy_engine.runtime.options import Launch, Unavailable, accelerated
from policy_engine.runtime.session import open_session
from policy_engine.verdict import Evidence, Setbacks, Verdict, conclude

# Nothing is safer than the CPU provider, so all that a crash can cost it is its compiled model.
_COMPILED_FOR_CPU = "the CPU's compiled model"


class _Grounds(NamedTuple):
    case: Case
    evidence: Evidence
    record: Record | None
    setbacks: Setbacks
    retried: bool  # it already replaces a cached decision that failed
    crashes: Mapping[str, int]
    passed_over: Setbacks = MappingProxyType({})  # for those crashes; unlike setbacks, they expire


class Serving:
    def __init__(self, prepare: Callable[[], Case], manner: Manner) -> None:
        self._prepare = prepare
        self._manner = manner

    def decide(self, started: float, stale: Record | None = None) -> Decision:
        case = self._prepare()
        evidence, record = gather_evidence(case, self._manner, started, stale)
        if record or evidence.source == "rules":
            case.site.store.save_memos()
        if self._manner.refresh:
            Crashes(case.site.store, case.key).forget()
        return self._avoid(_Grounds(case, evidence, record, {}, stale is not None, _crashes(case)), started)

    def _avoid(self, grounds: _Grounds, started: float) -> Decision:
        """Passes over what took down an earlier start."""
        setback = "crashed", "an earlier start died while it opened"
        crashed = dict.fromkeys(grounds.crashes.keys() - {_COMPILED_FOR_CPU}, setback)
        try:
            return self._announce(grounds._replace(passed_over=crashed), started)
        except NoCandidateError as error:
            if not crashed:
                raise
            # A kill looks the same as a crash, so one is no reason to refuse to start.
            if (deaths := max(grounds.crashes[name] for name in crashed)) > 1:
                raise NoCandidateError(
                    error.message,
                    f"{deaths} starts in a row died. It is tried again within {wait_after(deaths) / 60:g} "
                    "minutes, or after `ort-policy tune --refresh` with this process's cache folders",
                ) from None
        return self._announce(grounds._replace(passed_over={}), started)

    def _announce(self, grounds: _Grounds, started: float) -> Decision:
        case, setbacks = grounds.case, {**grounds.setbacks, **grounds.passed_over}
        try:
            verdict = conclude(case.model.name, case.plan, case.environment, grounds.evidence, setbacks)
        except NoCandidateError:
            _note_for_fleet(grounds, None)
            raise
        _note_for_fleet(grounds, verdict)
        opener = partial(self._open, grounds, verdict.launch)
        decision = Decision(case, verdict, time.monotonic() - started, opener)
        log.info(decision.explain())
        case.site.registry.call("ort_policy_on_decision", decision=decision)
        if verdict.warning:
            log.warn(verdict.warning)
        return decision

    def _open(self, grounds: _Grounds, launch: Launch, decision: Decision) -> Any:
        case, started = grounds.case, time.monotonic()
        if case.model.has_changed():
            log.info(f"{case.model.name} changed on disk since it was decided")
            return self.decide(started).create_session()
        if (crashes := _crashes(case)) != grounds.crashes:  # since the parent decided, or its wait has passed
            return self._avoid(grounds._replace(crashes=crashes), started).create_session()
        try:
            session = _open_watched(grounds, launch)
        except ModelError:
            raise
        except Exception as error:
            if launch.pin and grounds.record is None:  # no trial has shown that the model can be pinned
                log.info(f"{case.model.name} does not open pinned: {error}")
                return self._announce(
                    grounds._replace(evidence=grounds.evidence._replace(pin=None)), started
                ).create_session()
            plain = not accelerated(launch.candidate) and len(case.plan.candidates) <= 1
            if decision.source == "fallback" or plain:
                raise ModelError(f"ONNX Runtime cannot load {case.model.name}: {error}") from error
            setback = (
                ("unavailable", error.message) if isinstance(error, Unavailable) else ("failed", str(error))
            )
        else:
            session.decision = decision
            refuse_after_fork(session)
            return session
        if decision.source == "cache" and not grounds.retried:
            log.info(f"the cached {decision.candidate} no longer opens: {setback[1]}")
            return self.decide(started, stale=grounds.record).create_session()
        setbacks = {**grounds.setbacks, decision.candidate: setback}
        return self._announce(grounds._replace(setbacks=setbacks), started).create_session()


def _note_for_fleet(grounds: _Grounds, verdict: Verdict | None) -> None:
    case, record = grounds.case, grounds.record
    if case.site.planner.release and not case.site.config.force:
        key = record.key if record else case.key
        winner = winner_of(verdict.trials) if verdict else None
        outcome = {
            "model": case.model.name,
            "workload": digest(key["model"], key["input shapes"], key["CPU budget"])[:12],
            "status": "passed" if winner else "fallback" if verdict else "failed",
            "candidate": verdict and verdict.launch.candidate.name,
            "provider": verdict and verdict.launch.candidate.provider,
            "latency_ms": winner and winner.latency_ms,
        }
        ledger.note(case.site.store, case.site.planner.release, outcome, file_name(key) if record else None)


def _crashes(case: Case) -> Mapping[str, int]:
    return {} if case.site.config.force else Crashes(case.site.store, case.key).standing()


def _open_watched(grounds: _Grounds, launch: Launch) -> Any:
    case = grounds.case
    open_original = partial(open_session, case.model.source, launch, case.environment.providers)
    subject = launch.candidate.name if accelerated(launch.candidate) else _COMPILED_FOR_CPU
    has_compiled = grounds.record and grounds.record.compiled and _COMPILED_FOR_CPU not in grounds.crashes
    if case.site.config.force or (subject == _COMPILED_FOR_CPU and not has_compiled):
        return open_original()
    with Crashes(case.site.store, case.key).watching(subject):
        return _open_compiled(grounds, launch) or open_original()


def _open_compiled(grounds: _Grounds, launch: Launch) -> Any:
    """None where there is no sound compiled model, and the original has to serve."""
    case, artifact = grounds.case, grounds.record.compiled if grounds.record else None
    if not artifact or artifact.candidate != launch.candidate.name or artifact.candidate in grounds.setbacks:
        return None
    folder = artifacts.locate(case.site.store, artifact)
    if not folder:
        return None
    try:
        session = compiled.open_compiled(case.model.source, launch, case.environment.providers, folder)
    except Exception as error:
        log.info(f"the compiled model of {case.model.name} does not open: {error}")
        return None
    compiled.correct(session, artifact.signature)
    return session
