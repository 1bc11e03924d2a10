"""Opens the session of a decision, in the process that serves."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from policy_engine import log
from policy_engine.cache import artifacts
from policy_engine.cache.artifacts import Artifact
from policy_engine.cache.crashes import CPU_ARTIFACTS, Crashes
from policy_engine.errors import ModelError
from policy_engine.model.identity import Model
from policy_engine.model.onnx_files import MODEL_FILE
from policy_engine.model.watched_files import ModelChanged, Watched, read_unchanged
from policy_engine.resolver.context import Problem
from policy_engine.runtime import compiled
from policy_engine.runtime.fork import refuse_after_fork
from policy_engine.runtime.options import Launch, Unavailable, accelerated
from policy_engine.runtime.ort import load_error
from policy_engine.runtime.session import open_session
from policy_engine.types.decision import Decision
from policy_engine.types.trial import Status, winner_of


class DoesNotOpen(Exception):
    """The chosen candidate fails in this process, and another choice may not."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def standing_crashes(problem: Problem) -> Mapping[str, int]:
    """Return what earlier starts died of, with the number of deaths in a row."""
    return {} if problem.config.force else Crashes(problem.store, problem.key).standing()


def open_decision(decision: Decision) -> Any:
    """Return the session. Raises DoesNotOpen, ModelChanged, or ModelError where no choice would do better."""
    problem, launch = decision._problem, decision._launch
    try:
        session = _open_watched(decision)
    except (ModelError, ModelChanged):
        raise
    except Unavailable as error:
        raise DoesNotOpen(Status.UNAVAILABLE, error.message) from error
    except Exception as error:
        is_special = (
            accelerated(launch.candidate) or launch.pin or launch.candidate.model or _transforms(decision)
        )
        plain = not is_special and len(problem.plan.candidates) <= 1
        if decision.source == "fallback" or plain:
            raise load_error(problem.model.name, str(error)) from error
        raise DoesNotOpen(Status.FAILED, str(error)) from error
    session.decision = decision
    refuse_after_fork(session, launch)
    return session


def open_unwatched(decision: Decision) -> Any:
    """Return the session, from its compiled model if it can. A crash meanwhile is not remembered."""
    folder = _folder_of(decision._record.compiled, decision)
    return (folder and _open_compiled(decision, folder)) or _open_uncompiled(decision)


def _open_watched(decision: Decision) -> Any:
    """Open it under a marker that outlives a crash, where a later start could choose otherwise."""
    problem, candidate = decision._problem, decision._launch.candidate
    subject = candidate.name if accelerated(candidate) or candidate.is_lossy else CPU_ARTIFACTS
    has_artifacts = decision._record.artifacts and _is_recorded_winner(decision)
    if problem.config.force or (subject == CPU_ARTIFACTS and not has_artifacts):
        return open_unwatched(decision)
    with Crashes(problem.store, problem.key).watching(subject):
        return open_unwatched(decision)


def _open_compiled(decision: Decision, folder: str) -> Any:
    """Return None where it does not open, and the model that it was compiled from has to serve."""
    artifact, providers = decision._record.compiled, decision._problem.environment.providers
    assert artifact is not None
    try:
        needs_model = compiled.kind_of(decision._launch.candidate, providers) == "folder"
        source, files, launch = _model_of(decision) if needs_model else ("", (), decision._launch)
        session = read_unchanged(files, partial(compiled.open_compiled, source, launch, providers, folder))
    except Exception as error:
        log.info(f"the compiled model of {decision.model} does not open: {error}")
        return None
    compiled.correct(session, artifact.signature)
    return session


def _open_uncompiled(decision: Decision) -> Any:
    problem, record = decision._problem, decision._record
    source, files, launch = _model_of(decision)
    session = read_unchanged(files, partial(open_session, source, launch, problem.environment.providers))
    if source is not problem.model.source and record.signature:
        compiled.correct(session, compiled.corrections(record.signature, compiled.signature_of(session)))
    return session


def _model_of(decision: Decision) -> tuple[str | bytes, tuple[Watched, ...], Launch]:
    """Return the model to open, the files that must be as they were proven, and its launch."""
    problem, launch = decision._problem, decision._launch
    if _transforms(decision):
        if not (folder := _folder_of(decision._record.transformed, decision)):
            raise Unavailable("its transformed model is lost")
        return os.path.join(folder, MODEL_FILE), (), launch.for_derived_model()
    if launch.candidate.model and isinstance(sibling := problem.siblings[decision.candidate], Model):
        return sibling.source, sibling.files, launch.for_derived_model()
    return (
        problem.model.source,
        problem.model.files if decision.source in ("measured", "cache") else (),
        launch,
    )


def _folder_of(artifact: Artifact | None, decision: Decision) -> str | None:
    return (
        artifacts.locate(decision._problem.store, artifact)
        if artifact and _is_recorded_winner(decision)
        else None
    )


def _is_recorded_winner(decision: Decision) -> bool:
    """Return whether it chose the candidate, in the form, that the record's files were made for."""
    then, now = winner_of(decision._record.trials), winner_of(decision.trials)
    return bool(then and now and (then.candidate, then.transforms) == (now.candidate, now.transforms))


def _transforms(decision: Decision) -> Sequence[str]:
    winner = winner_of(decision.trials)
    return winner.transforms if winner else ()
