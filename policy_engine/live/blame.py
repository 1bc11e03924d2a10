"""Whose fault a failed run is. Only a fault of the engine's choice is worth a second session."""

import re
from collections.abc import Mapping
from typing import Any

from policy_engine.cache.digests import digest
from policy_engine.live import checks
from policy_engine.live.original import Original
from policy_engine.live.sampler import copy_feed
from policy_engine.resolver.select import Selection
from policy_engine.runtime.context import Context
from policy_engine.runtime.options import SessionSpec, accelerated
from policy_engine.runtime.session import open_session
from policy_engine.types.declarations import Settings
from policy_engine.types.trial import Status

# Every session of the model raises these: for names and types, or on request.
_CALLERS_MISTAKE = (
    r"^(Value|Type|Attribute)Error|terminate flag|Invalid (input|output|feed input) name"
    r"|Unexpected input data type"
)
_INDEX_ERROR = r"out of data bounds|invalid index found|Out of range value"
_SHAPE_ERROR = r"Got invalid dimensions for input|Invalid rank for input"
_NODE_ERROR = r"Non-zero status code returned while running"
_PATIENCE = 60.0  # seconds for plain ORT to open the model and answer


def is_callers_mistake(error: str, selection: Selection) -> bool:
    """Return whether the error alone shows that plain ORT would raise it too."""
    if re.search(_CALLERS_MISTAKE, error, re.IGNORECASE | re.DOTALL):
        return True
    if re.search(_INDEX_ERROR, error):
        return not selection.spec.candidate.model
    if re.search(_SHAPE_ERROR, error):
        return not (selection.spec.candidate.is_lossy or selection.spec.pin)
    return _has_own_graph(selection) if re.search(_NODE_ERROR, error) else differs_only_in_threads(selection)


def differs_only_in_threads(selection: Selection) -> bool:
    """Return whether a choice is the caller's own session, apart from its threads."""
    candidate, own = selection.spec.candidate, selection.context.overrides
    chosen = {*candidate.session, *candidate.config} - {*own.session, *own.config}
    return _has_own_graph(selection) and all("thread" in name or "spin" in name for name in chosen)


def kind_of(error: str, selection: Selection, feed: Mapping[str, Any]) -> str:
    """Return what two failures have in common if plain ORT answers both, or neither."""
    candidate = selection.spec.candidate
    if not (accelerated(candidate) or candidate.is_lossy or selection.spec.pin):  # it takes the same sizes
        return re.sub(r"\b\d+\b", "", error)[:1000]
    return digest(error, [str(getattr(value, "shape", None)) for value in copy_feed(feed).values()])


def fails_on_plain_ort(original: Original, context: Context, names: Any, feed: Mapping[str, Any]) -> bool:
    """Return whether plain ORT refuses a feed too. Another process tries it, if one can be started."""
    from policy_engine.live.background import Job
    from policy_engine.tuning.spawning import CannotStart
    from policy_engine.tuning.worker import WorkerError

    if not checks.has_memory_to_tune(original):
        return False
    arguments = original.source(), context.spec_with(context.baseline, Settings()), names, copy_feed(feed)
    try:
        Job(context.store, _PATIENCE, False, _run_plainly, *arguments).result()
    except WorkerError as error:
        return error.status == Status.FAILED
    except CannotStart:
        pass
    return False


def _has_own_graph(selection: Selection) -> bool:
    """Return whether a choice runs the caller's own nodes, on the CPU provider."""
    candidate = selection.spec.candidate
    return not (accelerated(candidate) or candidate.model or selection.transformed or selection.spec.pin)


def _run_plainly(model: str | bytes, spec: SessionSpec, names: Any, feed: Mapping[str, Any]) -> None:
    open_session(model, spec, {}).run(names, feed)
