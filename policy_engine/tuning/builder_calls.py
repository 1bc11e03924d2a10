"""What the worker of a ModelBuilder does with its one model."""

import copy
import os
import tempfile
import traceback
from collections.abc import Sequence
from functools import partial
from typing import Any

from policy_engine.errors import PolicyEngineError
from policy_engine.model.onnx_files import drop_unused_weights, load_whole, save_whole
from policy_engine.model.watched_files import read_unchanged
from policy_engine.model.workload import Feed
from policy_engine.registry.plugins import load_registry
from policy_engine.runtime.compiled import saving_graph
from policy_engine.runtime.session import open_session
from policy_engine.runtime.settings import LEVEL
from policy_engine.tuning.accuracy import compare, right_answer
from policy_engine.tuning.worker_calls import Opening, load_providers, spare_the_disk
from policy_engine.types.plan import Accuracy


class _State:
    opening: Opening
    loaded: Any  # the model that transforms start from
    transformed: Any


_state = _State()


def load(opening: Opening, folder: str) -> None:
    """Load the model after ORT's basic optimization, so that a transform meets each pattern in one form."""
    level = "disable" if opening.spec.candidate.session.get(LEVEL) == "disable" else "basic"
    spec = saving_graph(opening.spec, folder).adding(session={LEVEL: level, "intra_op_num_threads": 1})
    spare_the_disk(folder)
    read_unchanged(opening.files, partial(open_session, opening.model, spec, load_providers(opening.plugins)))
    _state.opening, _state.loaded = opening, load_whole(folder)
    tempfile.tempdir = folder  # which the parent removes, also after a kill


def begin() -> None:
    _state.transformed = copy.deepcopy(_state.loaded)


def apply(plugin: str, name: str, samples: Sequence[Feed]) -> bool:
    """Apply a transform, and return whether it changed the model."""
    transform = load_registry(only={plugin}).vocabulary.transforms[name]
    arguments = [list(samples)] if transform.calibrates else []
    try:
        result = transform.apply(_state.transformed, *arguments)
    except PolicyEngineError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
        raise RuntimeError(f"{type(error).__name__} at {place}: {error}") from None
    if result is not None:
        if not isinstance(result, type(_state.loaded)):
            raise TypeError(f"it returned {type(result).__name__}, not a model or None")
        _state.transformed = result
    return result is not None


def save(folder: str) -> None:
    drop_unused_weights(_state.transformed.graph)
    spare_the_disk(folder)
    save_whole(_state.transformed, folder)
    del _state.transformed


def check_replaced_nodes(path: str, feeds: Sequence[Feed]) -> str | None:
    """Return how the nodes that are new in the model at `path` differ from those that they replace."""
    import onnx

    from policy_engine.model import replaced_nodes

    spec = _state.opening.spec.for_derived_model().adding(session={LEVEL: "disable"})
    providers, rewritten = load_providers(_state.opening.plugins), onnx.load(path)
    replacement = replaced_nodes.find_replacement(_state.loaded, rewritten)
    if not replacement.writes:
        return "it has no new node to check"
    original = open_session(replaced_nodes.exposing(_state.loaded, replacement), spec, providers)
    names = [output.name for output in original.get_outputs()]
    for feed in feeds:
        values = dict(zip(names, original.run(None, feed), strict=True))
        alone = open_session(replaced_nodes.alone(rewritten, replacement, values), spec, providers)
        got = alone.run(None, {name: values[name] for name in replacement.reads})
        right = right_answer([{name: values[name] for name in replacement.writes}])
        if fault := compare([right], [dict(zip(replacement.writes, got, strict=True))], Accuracy()).fault:
            return fault
    return None
