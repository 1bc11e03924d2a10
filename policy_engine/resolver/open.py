"""Opens the session of a selection, in the process that serves."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from policy_engine import log
from policy_engine.cache import artifacts
from policy_engine.cache.artifacts import Artifact
from policy_engine.cache.crashes import CPU_ARTIFACTS, Crashes
from policy_engine.cache.records import Record
from policy_engine.errors import ModelError
from policy_engine.model.identity import Model
from policy_engine.model.watched_files import ModelChanged, read_unchanged
from policy_engine.resolver.select import Selection
from policy_engine.runtime import compiled
from policy_engine.runtime.context import Context, Runnable
from policy_engine.runtime.options import Unavailable, accelerated
from policy_engine.runtime.ort import load_error
from policy_engine.runtime.session import give_empty_feeds_to, open_session
from policy_engine.types.trial import Status


class DoesNotOpen(Exception):
    """The selected candidate fails in this process, and another may not."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def standing_crashes(context: Context, record: Record) -> Mapping[str, int]:
    """Return what earlier starts died of, with the number of deaths in a row."""
    return {} if record.source == "forced" else Crashes(context.store, context.key).standing()


def open_selection(selection: Selection) -> Any:
    """Return the session. Raises DoesNotOpen, ModelChanged, or ModelError where no choice would do better."""
    context, spec = selection.context, selection.spec
    try:
        session = _open_watched(selection)
    except (ModelError, ModelChanged):
        raise
    except Unavailable as error:
        raise DoesNotOpen(Status.UNAVAILABLE, error.message) from error
    except Exception as error:
        is_special = accelerated(spec.candidate) or spec.pin or spec.candidate.model or selection.transformed
        if not selection.winner or not (is_special or len(context.plan.candidates) > 1):
            raise load_error(context.model.name, str(error)) from error
        raise DoesNotOpen(Status.FAILED, str(error)) from error
    if selection.needs_plain_for_empty:
        model = context.model
        open_plain = partial(open_session, model.source, context.baseline_spec(), context.providers)
        give_empty_feeds_to(partial(read_unchanged, model.files, open_plain), session)
    return session


def open_unwatched(selection: Selection) -> Any:
    """Return the session, from its compiled model if it can. A crash meanwhile is not remembered."""
    return (selection.compiled and _open_compiled(selection, selection.compiled)) or _open_uncompiled(
        selection
    )


def _open_watched(selection: Selection) -> Any:
    """Open it under a marker that outlives a crash, where a later start could choose otherwise."""
    context, candidate = selection.context, selection.spec.candidate
    subject = candidate.name if accelerated(candidate) or candidate.is_lossy else CPU_ARTIFACTS
    has_models = selection.compiled or selection.transformed
    if selection.source == "forced" or (subject == CPU_ARTIFACTS and not has_models):
        return open_unwatched(selection)
    with Crashes(context.store, context.key).watching(subject):
        return open_unwatched(selection)


def _open_compiled(selection: Selection, artifact: Artifact) -> Any:
    """Return None where it does not open, and the model that it was compiled from has to serve."""
    context, spec = selection.context, selection.spec
    try:
        folder = _folder_of(artifact, context)
        needs_model = compiled.kind_of(spec.candidate, context.providers) == "folder"
        model = _model_of(selection) if needs_model else context.model._replace(files=())
        session = read_unchanged(
            model.files, partial(compiled.open_compiled, model.source, spec, context.providers, folder)
        )
    except Exception as error:
        log.info(f"the compiled model of {context.model.name} does not open: {error}")
        return None
    compiled.show_signature(session, artifact.signature)
    return session


def _open_uncompiled(selection: Selection) -> Any:
    context, original, model = selection.context, selection.record.signature, _model_of(selection)
    session = read_unchanged(
        model.files, partial(open_session, model.source, selection.spec, context.providers)
    )
    if model.source is not context.model.source and original:
        compiled.show_signature(session, compiled.signature_changes(original, compiled.signature_of(session)))
    return session


def runnable_of(selection: Selection) -> Runnable:
    return Runnable(_model_of(selection), selection.spec)


def _model_of(selection: Selection) -> Model:
    """Return the model to open, with the files that must be as they were proven."""
    context = selection.context
    if selection.transformed:
        return context.model.stored_in(_folder_of(selection.transformed, context))
    sibling = context.siblings.get(selection.spec.candidate.name)
    if selection.winner and isinstance(sibling, Model):
        return sibling
    return context.model if selection.source in ("measured", "cache") else context.model._replace(files=())


def _folder_of(artifact: Artifact, context: Context) -> str:
    if not (folder := artifacts.locate(context.store, artifact)):
        raise Unavailable("its transformed model is lost")
    if not context.is_public:
        artifacts.close_to_others(folder)
    return folder
