"""Holds figures to each part of an accuracy budget. Pure."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from policy_engine.tuning import confidence
from policy_engine.tuning.confidence import SURE
from policy_engine.tuning.figures import LEAST_SCORES, Figures, Labels
from policy_engine.types.declarations import Metric
from policy_engine.types.plan import Accuracy
from policy_engine.wording import plural

_ALL_LABELS = 0.999  # no samples can show 100%, so its confidence bound has to reach this
_LEAST_FOR_A_METRIC = 8  # samples
_CAUTIOUS = 2 * SURE
_MOST_GROWTH = 4  # times the samples, to ask for at once where some have missed


class Objection(NamedTuple):
    """Why figures do not show that a bound is kept."""

    fault: str
    shortage: float = 0  # where the fault is too few samples: how many times as many are needed
    outweighs_tolerance: bool = False  # it stands even if every value is within the default tolerance


class Standard(NamedTuple):
    """How much evidence is asked for."""

    is_cautious: bool = False  # other samples must be likely to keep the bound too; more are never asked for
    least_items: int = 1  # for a cosine


def to_output(bound: Accuracy, found: Figures, standard: Standard) -> list[Objection | None]:
    """Return the result of each part of the bound that can see an output."""
    results = []
    if bound.min_cosine is not None and found.cosines:
        results.append(_to_cosines(found, bound.min_cosine, standard))
    if bound.min_agreement is not None and found.labels:
        results.append(_to_labels(found.labels, bound.min_agreement, standard))
    if bound.min_rank_correlation is not None and found.has_scores:
        results.append(_to_ranks(found, bound.min_rank_correlation, standard))
    return results


def why_unseen(bound: Accuracy, found: Figures) -> tuple[str, str]:
    """Return why no part of a bound can see damage in an output, and what can."""
    keys = " or ".join(bound.budget_keys)
    if found.has_scores and not found.cosines:
        return f"{keys} cannot see damage in a single score", "use min_rank_correlation, or atol and rtol"
    if found.cosines:
        return f"there is nothing for {keys} to compare", "use min_cosine"
    return f"there are no floats for {keys}", "use min_agreement"


def to_metric(metric: Metric, values: Sequence[float], limit: float, standard: Standard) -> Objection | None:
    mean = fmean(values)
    room = mean - limit if metric.higher_is_better else limit - mean
    seen = f"{metric.name} is {mean:.4g}"
    if room < 0:
        return Objection(f"{seen}, {'under' if metric.higher_is_better else 'over'} {limit:g}")
    few = f"{seen} on {plural(len(values), 'sample')}, which does not show {metric.key} {limit:g}"
    if len(values) < _LEAST_FOR_A_METRIC:
        return None if standard.is_cautious else Objection(few, _LEAST_FOR_A_METRIC / len(values))
    doubt = (_CAUTIOUS if standard.is_cautious else SURE) * confidence.standard_error(values)
    return Objection(few, min(_MOST_GROWTH, (doubt / (room or 1e-30)) ** 2)) if doubt > room else None


def fewest_labels(least: float) -> float:
    """Return how many labels show a share, if all of them match."""
    return confidence.labels_to_show(_to_show(least), 1)


def _to_cosines(found: Figures, least: float, standard: Standard) -> Objection | None:
    if objection := _to_worst("cosine", found.cosines, least, standard):
        return objection._replace(outweighs_tolerance=True)
    if found.items < standard.least_items:
        few = f"has {plural(found.items, 'item')}, and a cosine needs {standard.least_items} that differ"
        return Objection(few, standard.least_items / found.items)
    return None


def _to_ranks(found: Figures, least: float, standard: Standard) -> Objection | None:
    if found.items < LEAST_SCORES and standard.is_cautious and not found.correlations:
        return None
    if not found.correlations or (found.items < LEAST_SCORES and not standard.is_cautious):
        few = f"has {plural(found.items, 'score')}, and ranking needs {LEAST_SCORES} that differ"
        return Objection(few, max(2, LEAST_SCORES / found.items))
    return _to_worst("rank correlation", found.correlations, least, standard)


def _to_worst(what: str, figures: Sequence[float], least: float, standard: Standard) -> Objection | None:
    seen = f"has {what} {min(figures):.6g}"
    if min(figures) < least:
        return Objection(f"{seen}, under {least:.10g}")
    if standard.is_cautious and confidence.likely_least(figures) < least:
        return Objection(f"{seen}, too near {least:.10g} to hold on other samples")
    return None


def _to_labels(labels: Sequence[Labels], least: float, standard: Standard) -> Objection | None:
    share, count = confidence.share_of(labels), confidence.independent_labels(labels)
    lowest = confidence.wilson_bound(share, count, -_CAUTIOUS if standard.is_cautious else -SURE)
    if (share >= least and lowest >= _to_show(least)) or (standard.is_cautious and share == 1):
        return None
    seen, fewest = (
        f"agrees on {share:.2%} of {plural(sum(one.total for one in labels), 'label')}",
        fewest_labels(least),
    )
    # One miss among a few labels refutes nothing.
    may_be_luck = count < _MOST_GROWTH * fewest and confidence.wilson_bound(share, count, SURE) > least
    if share < least and not may_be_luck:
        return Objection(f"{seen}, under {least * 100:g}%")
    needed = min(confidence.labels_to_show(_to_show(least), share), _MOST_GROWTH * max(fewest, count))
    return Objection(f"{seen}, which shows only {lowest:.2%} and not {least * 100:g}%", needed / count)


def _to_show(least: float) -> float:
    return _ALL_LABELS if least == 1 else least
