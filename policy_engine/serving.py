"""Makes a decision and opens its session, moving on where the winner fails outside its trial."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from policy_engine import log
from policy_engine.cache import artifacts
from policy_engine.cache.decisions import Record
from policy_engine.case import Case
from policy_engine.decision import Decision
from policy_engine.errors import ModelError
from policy_engine.evidence import Manner, gather_evidence
from policy_engine.runtime import compiled
from policy_engine.runtime.options import Launch, Unavailable, accelerated
from policy_engine.runtime.session import open_session
from policy_engine.verdict import Evidence, Setbacks, conclude


class _Grounds(NamedTuple):
    case: Case
    evidence: Evidence
    record: Record | None
    setbacks: Setbacks
    retried: bool  # it already replaces a cached decision that failed


class Serving:
    def __init__(self, prepare: Callable[[], Case], manner: Manner) -> None:
        self._prepare = prepare
        self._manner = manner

    def decide(self, started: float, stale: Record | None = None) -> Decision:
        case = self._prepare()
        evidence, record = gather_evidence(case, self._manner, started, stale)
        if record or evidence.source == "rules":
            case.site.store.save_memos()
        return self._announce(_Grounds(case, evidence, record, {}, retried=stale is not None), started)

    def _announce(self, grounds: _Grounds, started: float) -> Decision:
        case = grounds.case
        verdict = conclude(case.model.name, case.plan, case.environment, grounds.evidence, grounds.setbacks)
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
        try:
            session = _open_compiled(grounds, launch) or open_session(
                case.model.source, launch, case.environment.providers
            )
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
            return session
        if decision.source == "cache" and not grounds.retried:
            log.info(f"the cached {decision.candidate} no longer opens: {setback[1]}")
            return self.decide(started, stale=grounds.record).create_session()
        setbacks = {**grounds.setbacks, decision.candidate: setback}
        return self._announce(grounds._replace(setbacks=setbacks), started).create_session()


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
