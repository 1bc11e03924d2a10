"""Writes a verdict on a config's answers into its trial. Pure."""

import math
from dataclasses import replace

from policy_engine.tuning.judge import Verdict
from policy_engine.types.declarations import Mix
from policy_engine.types.plan import Accuracy
from policy_engine.types.trial import Status, Trial

_SPARE = 1.25  # so that one miss among the new samples need not mean another round


def with_verdict(trial: Trial, verdict: Verdict, mix: Mix | None, samples: int) -> Trial:
    """Return the trial with the status and the figures that a verdict on so many samples gives it."""
    trial = replace(
        trial,
        max_error=verdict.max_error,
        cosine=verdict.cosine,
        agreement=verdict.agreement,
        rank_correlation=verdict.rank_correlation,
        metrics=dict(verdict.metrics),
        layers=mix.layers if mix else {},
    )
    if verdict.shortage:
        needed = math.ceil(_SPARE * verdict.shortage * samples)
        reason = f"too few samples: {verdict.fault}. It has {samples}, and needs about {needed}"
        return replace(trial, status=Status.SKIPPED, reason=reason, samples_needed=needed)
    fault = (mix and mix.shortfall) or verdict.fault
    return replace(trial, status=Status.WRONG_OUTPUT, reason=fault) if fault else trial


def with_bounded_figures(trial: Trial, bound: Accuracy) -> Trial:
    """Return the trial of a candidate that runs the original model, which shows only what was checked."""
    if not bound.check:
        return replace(trial, max_error=None, cosine=None, agreement=None, rank_correlation=None)
    return replace(
        trial,
        agreement=None if bound.min_agreement is None else trial.agreement,
        rank_correlation=None if bound.min_rank_correlation is None else trial.rank_correlation,
    )
