"""The winner's stored models. A compiled one is proven before anyone is served by it."""

from typing import Any

from policy_engine import log
from policy_engine.cache.artifacts import Artifact, locate
from policy_engine.cache.records import Record
from policy_engine.cache.staging import NoRoom, Staging
from policy_engine.model.identity import Model
from policy_engine.runtime.compiled import kind_of, signature_changes
from policy_engine.runtime.context import Context
from policy_engine.runtime.options import Unavailable
from policy_engine.tuning import worker_calls
from policy_engine.tuning.accuracy import compare
from policy_engine.tuning.checker import Checker
from policy_engine.tuning.pool import RemoteSession, WorkerPool
from policy_engine.tuning.spawning import CannotStart
from policy_engine.tuning.worker import WorkerError
from policy_engine.types.config import Config
from policy_engine.types.plan import Accuracy
from policy_engine.types.trial import Trial

_LEAST_GAIN = 0.01  # seconds
_LEAST_SHARE = 0.1
_SMALL = 16 * 2**20  # bytes


def stored_model(context: Context, record: Record, trial: Trial) -> Model | None:
    """Return a trial's model, or None where that is a transformed one that the cache has lost."""
    if not trial.transforms:
        return context.model
    folder = record.transformed and locate(context.store, record.transformed)
    return context.model.stored_in(folder) if folder else None


def compile_model(
    pool: WorkerPool, checker: Checker, staging: Staging, config: Config, model: Model, startup: float
) -> Artifact | None:
    """Return a config's compiled model, if that answers as it does, and starts sooner than in `startup`."""
    context, spec = pool.context, pool.context.spec(config)
    kind = kind_of(spec.candidate, context.providers)
    if kind == "graph" and config.transforms and model.info.size > _SMALL:
        return None  # it would hold the transformed model's weights a second time
    # ORT seeds a random node by its index, which only a provider's own cache folder leaves as it is.
    keeps_draws = kind == "folder" or not checker.reference.is_random
    if (
        not (kind and keeps_draws and context.may_store_model)
        or model.info.ort_format
        or startup <= 2 * _LEAST_GAIN
    ):
        return None
    try:
        folder = staging.new_folder(model.info.size)
        pool.progress(f"compiling the model for {config.candidate}")
        with pool.open(model, spec, worker_calls.open_and_compile, folder) as original:
            own = _answers(pool, checker, original)
        with pool.open(model, spec, worker_calls.open_compiled, folder) as compiled:
            answers = _answers(pool, checker, compiled)
            fault = checker.check_samples(config, compiled).fault or _difference(checker, own, answers)
        signature = signature_changes(checker.reference.signature, compiled.opened.signature)
    except (NoRoom, CannotStart, WorkerError, Unavailable) as error:
        log.info(f"no compiled model is kept: {error}")
        return None
    # Noise only ever adds time, so the shorter of the original's two starts is nearer the truth.
    startup = min(startup, original.startup)
    if not fault and startup - compiled.startup < max(_LEAST_GAIN, _LEAST_SHARE * startup):
        fault = f"it saves {(startup - compiled.startup) * 1e3:.0f} of {startup * 1e3:.0f} ms"
    if fault:
        log.info(f"no compiled model is kept: {fault}")
        return None
    return staging.keep(folder, config.candidate, signature, context.is_public)


def _answers(pool: WorkerPool, checker: Checker, session: RemoteSession) -> list[Any]:
    """Return its answers to the variations too, or None: it may be compiled for the one shape that it saw."""
    on_samples = session.warm_up(pool.feeds).answers
    return [
        *on_samples,
        *(session.call(worker_calls.try_answer, variation.feed) for variation, _ in checker.variations),
    ]


def _difference(checker: Checker, own: list[Any], compiled: list[Any]) -> str | None:
    """Against its own provider the bound is the strict default, whatever the policy allows."""
    rights = [*checker.reference.rights, *(right for _, right in checker.variations)]
    for right, wanted, got in zip(rights, own, compiled, strict=True):
        if wanted and not got:
            return "it fails on another input"
        if wanted and (fault := compare([right._replace(outputs=wanted)], [got], Accuracy()).fault):
            return fault
    return None
