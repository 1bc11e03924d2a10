"""What the worker of a ModelBuilder does with its one model. Only it imports the rewriting libraries."""

import os
import tempfile
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from policy_engine.errors import PolicyEngineError
from policy_engine.model.watched_files import read_unchanged
from policy_engine.model.workload import Feed
from policy_engine.registry.plugins import load_registry
from policy_engine.runtime.session import outputs_of
from policy_engine.tuning.accuracy import compare, right_answer
from policy_engine.tuning.judge import Judge
from policy_engine.tuning.worker_calls import Opening, load_providers, spare_the_disk
from policy_engine.types.declarations import Mix, Quantizer
from policy_engine.types.model_info import ModelInfo
from policy_engine.types.plan import Accuracy

if TYPE_CHECKING:
    from policy_engine.tuning.pipeline import Pipeline


class Terms(NamedTuple):
    """What a transform is applied with."""

    plugins: Collection[str]  # its own, and those of the bound's metrics
    samples: Sequence[Feed]  # that it may calibrate on
    bound: Accuracy
    info: ModelInfo
    seconds: float  # for a search


class _State:
    pipeline: "Pipeline"


_state = _State()


def load(opening: Opening, folder: str, feeds: Sequence[Feed], weights: Sequence[float]) -> None:
    from policy_engine.tuning.pipeline import Pipeline

    spare_the_disk(folder)
    providers = load_providers(opening.plugins)
    _state.pipeline = read_unchanged(
        opening.files, partial(Pipeline, opening.model, opening.spec, providers, folder, feeds, weights)
    )
    tempfile.tempdir = folder  # which the parent removes, also after a kill


def begin(choices: Mapping[str, Any] | None) -> None:
    _state.pipeline.begin(choices)


def apply(name: str, terms: Terms) -> int:
    """Apply a transform, and return how often it matched."""
    registry = load_registry(only=terms.plugins)
    transform = registry.vocabulary.transforms[name]
    try:
        if isinstance(transform, Quantizer):
            judge = Judge(terms.bound, terms.info, registry.metrics_in([terms.bound]))
            return _state.pipeline.quantize(transform, judge, terms.samples, terms.seconds)
        return _state.pipeline.apply(transform, terms.samples)
    except PolicyEngineError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
        raise RuntimeError(f"{type(error).__name__} at {place}: {error}") from None


def save(folder: str) -> tuple[Mapping[str, Any], Mix | None]:
    """Write the model, and return what its rewrites and its quantizer chose."""
    spare_the_disk(folder)
    _state.pipeline.save(folder)
    return _state.pipeline.profiler.choices, _state.pipeline.mix


def check_replaced_nodes(path: str, feeds: Sequence[Feed]) -> str | None:
    """Return how the nodes that are new in the model at `path` differ from those that they replace."""
    return next(filter(None, map(_check_of(path), feeds)), None)


@lru_cache(maxsize=1)  # each variation of the inputs asks again
def _check_of(path: str) -> Callable[[Feed], str | None]:
    from policy_engine.model import ir_files
    from policy_engine.model.replaced_nodes import isolate
    from policy_engine.tuning.profiler import UNPREPARED

    pipeline = _state.pipeline
    original, rewritten = pipeline.original(), ir_files.load(path)
    reads, writes = isolate(original, rewritten)
    if not writes:
        return lambda _: "it has no new node to check"
    old, new = (
        pipeline.open(ir_files.serialize(original), UNPREPARED),
        pipeline.open(ir_files.serialize(rewritten), UNPREPARED, path),
    )

    def check(feed: Feed) -> str | None:
        values = outputs_of(old, feed)
        got = new.run(None, {name: values[name] for name in reads})
        right = right_answer([{name: values[name] for name in writes}])
        return compare([right], [dict(zip(writes, got, strict=True))], Accuracy()).fault

    return check
