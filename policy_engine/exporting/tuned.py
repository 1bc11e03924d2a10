"""Writes a decision's model and settings into a folder, and checks what it wrote."""

import math
import os
import shutil
from collections.abc import Mapping
from typing import Any

from policy_engine.errors import PolicyEngineError
from policy_engine.exporting.portable import guard_against_saturation
from policy_engine.model.onnx_files import MODEL_FILE, save_whole
from policy_engine.model.pin import load_pinned
from policy_engine.model.watched_files import read_unchanged
from policy_engine.model.workload import ASK_FOR_INPUTS
from policy_engine.resolver.open import runnable_of
from policy_engine.resolver.request import Request
from policy_engine.resolver.resolver import Resolution
from policy_engine.resolver.select import Selection
from policy_engine.runtime.context import Context, Runnable
from policy_engine.runtime.options import (
    CPU_ORT_NAME,
    DATA_FOLDER,
    SessionSpec,
    accelerated,
    spell_options,
    uses_wheel,
)
from policy_engine.runtime.settings import THREADS
from policy_engine.tuning.accuracy import compare, right_answer
from policy_engine.tuning.pairs import time_in_pairs
from policy_engine.tuning.pool import Progress, WorkerPool
from policy_engine.tuning.worker import WorkerError
from policy_engine.types.plan import Accuracy

FORMAT = 1


def write_tuned(request: Request, resolution: Resolution, folder: str, progress: Progress) -> dict[str, Any]:
    """Write the winner's model into an empty folder, and return the content of its session.json."""
    selection, context = resolution.selection, resolution.with_samples(request)
    winner = runnable_of(selection)
    progress("writing the model")
    read_unchanged(winner.model.files, lambda: _write_model(selection, winner, folder))
    written = Runnable(winner.model.stored_in(folder), winner.spec.for_derived_model()._replace(pin=None))
    progress("checking the written model")
    return {
        "version": FORMAT,
        "model": MODEL_FILE,
        **_settings(context, written.spec),
        "evidence": {
            "cost": _checked_cost(context, written, winner, progress),
            "decision": resolution.decision.to_dict(),
        },
    }


def _write_model(selection: Selection, winner: Runnable, folder: str) -> None:
    source, pin = os.fsdecode(winner.model.source), winner.spec.pin
    if not (selection.transformed or pin or winner.model.info.external_files):
        shutil.copyfile(source, os.path.join(folder, MODEL_FILE))
        return
    data_folder = winner.spec.candidate.config.get(DATA_FOLDER)
    model = load_pinned(source, pin and pin.shapes, data_folder)
    if selection.transformed and winner.spec.candidate.transform:
        guard_against_saturation(model)
    save_whole(model, folder)


def _checked_cost(context: Context, written: Runnable, winner: Runnable, progress: Progress) -> float | None:
    """Return the written model's cost against plain ORT. Raises where its answers are not the winner's."""
    try:
        with WorkerPool(context, math.inf, progress) as pool:
            with pool.open(*winner) as session:
                rights = [right_answer([outputs]) for outputs in session.warm_up(pool.feeds).answers]
            paired = time_in_pairs(pool, written, Runnable(context.model, context.baseline_spec()))
    except WorkerError as error:
        raise PolicyEngineError(
            f"the written model cannot be checked: {error.reason}", ASK_FOR_INPUTS
        ) from None
    if not context.model.info.is_random and (fault := compare(rights, paired.answers, Accuracy()).fault):
        raise PolicyEngineError(f"the written model answers otherwise than the one that was tuned: {fault}")
    return paired.cost and (paired.cost if paired.is_gain else max(1.0, paired.cost))


def _settings(context: Context, spec: SessionSpec) -> dict[str, Any]:
    """Return what a program has to set. A thread count that is just this machine's is left to ORT."""
    candidate, providers, config = spec.candidate, list[Mapping[str, Any]](), dict(spec.candidate.config)
    for link in accelerated(candidate):
        provider = context.providers[link.provider]
        options = spell_options(provider, link.options, uses_wheel(provider), spec.device)
        if provider.config_prefix and not uses_wheel(provider):
            config |= {provider.config_prefix + key: text for key, text in options.items()}
        providers.append({"name": provider.ort_name, "options": options})
    session = dict(candidate.session)
    is_asked = THREADS in (
        *context.overrides.session,
        *context.plan.candidate(candidate.name).session,
        *context.workaround.session,
    )
    if session[THREADS] == context.facts.get("cpu.usable") and not is_asked:
        del session[THREADS]
    return {
        "providers": [*providers, {"name": CPU_ORT_NAME, "options": {}}],
        "session": session,
        "config": config,
        "custom_ops": list(spec.custom_ops),
    }
