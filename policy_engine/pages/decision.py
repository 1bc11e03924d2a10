"""The page of one decision, from its `to_dict()`. Pure."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from policy_engine.pages import render
from policy_engine.pages.latency import latency_chart
from policy_engine.types.trial import PASSING
from policy_engine.wording import (
    OBJECTIVES,
    SOURCES,
    describe_bound,
    describe_trial,
    format_duration,
    format_objective,
    format_size,
    name_choice,
    name_shapes,
    separate_baseline,
)

Data = Mapping[str, Any]
Cell = tuple[str, bool | None]  # a figure, and whether it meets its limit

_TONES = {"chosen": "good", "slower": "fair", "not_preferred": "fair"}
_TONES |= dict.fromkeys(("skipped", "unavailable", "denied", "baseline"), "idle")
_FIGURES = (
    ("Least cosine", "cosine", ".5g"),
    ("Labels that agree", "agreement", ".2%"),
    ("Least rank correlation", "rank_correlation", ".4g"),
)
# A name, the trial's figure, its limit in `require`, the factor from the limit's unit, and how to show it.
_LIMITS: Sequence[tuple[str, str, str, float, Callable[[Any], str]]] = (
    ("Coverage", "coverage", "min_coverage", 1, "{:.0%}".format),
    ("Partitions", "partitions", "max_partitions", 1, str),
    ("Mean latency", "latency_ms", "max_latency", 1e3, format_duration),
    ("95th percentile", "p95_ms", "max_p95", 1e3, format_duration),
    (
        "Speedup",
        "speedup",
        "min_speedup",
        1,
        lambda ratio: f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.2g}",
    ),
    ("Uncached start", "startup_ms", "max_startup", 1e3, format_duration),
    ("Peak memory", "memory_bytes", "max_memory", 1, format_size),
)


def decision_page(decision: Data) -> str:
    trials = decision["trials"]
    winner = next((trial for trial in trials if trial["status"] == "chosen"), None)
    tried = [trial for trial in trials if trial["placement"] or trial["startup_ms"] is not None]
    placed = [trial for trial in tried if trial["coverage"] is not None] or (
        [winner] if winner and winner in tried else tried[:1]
    )
    rows = [*trials, *separate_baseline(decision)]
    timed = [trial for trial in rows if len(trial["by_shape"]) > 1]
    rule = f"Rule {decision['rule']}" if decision["rule"] else "No rule"
    reason = f": {winner['reason']}" if winner else ""
    chosen = decision["settings"]
    return render(
        "decision.html",
        d=decision,
        verdict=f"{rule}; {SOURCES[decision['source']]}{reason}.",
        choice=name_choice(decision["candidate"], bool(winner and winner["unrewritten"])),
        headline=list(_headline(winner, trials, decision["measure"]).items()),
        rows=rows,
        objective=OBJECTIVES[decision["measure"]["objective"]],
        figure=partial(format_objective, measure=decision["measure"]),
        tone=_tone,
        describe=describe_trial,
        timed=timed,
        shapes=list(_by_shape(timed)),
        chart=latency_chart([(trial["candidate"], _tone(trial), trial["quantiles_ms"]) for trial in rows]),
        tried=tried,
        thresholds=list(_thresholds(decision["require"], tried)),
        placed=placed,
        operators=_operators(placed),
        settings=_entries({**chosen["options"], **chosen["session"], **chosen["config"]}),
        facts=_entries(decision["facts"]),
    )


def _tone(trial: Data) -> str:
    return _TONES.get(trial["status"], "bad")


def _headline(winner: Data | None, trials: Sequence[Data], measure: Data) -> dict[str, str]:
    """Return the main figures by name, the objective's first."""
    figures = {}
    if winner and winner["latency_ms"] is not None:
        for objective in (measure["objective"], "latency", "p95", "memory"):
            figures[OBJECTIVES[objective]] = format_objective(winner, {**measure, "objective": objective})
        speedup = f"{winner['speedup']:.2f}\N{MULTIPLICATION SIGN}" if winner["speedup"] else "not confirmed"
        figures["speedup over the CPU baseline"] = speedup
    passed = sum(trial["status"] in PASSING for trial in trials)
    return figures | {"candidates passed": f"{passed} of {len(trials)}"}


def _by_shape(timed: Sequence[Data]) -> Iterator[tuple[str, str, list[str]]]:
    """Each timed shape, its share of the weight, and each candidate's latency on it."""
    first = timed[0]["by_shape"] if timed else []
    total = sum(shape["weight"] for shape in first)
    for name, *row in zip(name_shapes(first), *(trial["by_shape"] for trial in timed), strict=False):
        yield name, f"{row[0]['weight'] / total:.0%}", [format_duration(shape["latency_ms"]) for shape in row]


def _thresholds(require: Data, tried: Sequence[Data]) -> Iterator[tuple[str, str, list[Cell]]]:
    bound = require["accuracy"]
    errors = [
        ("", None)
        if trial["max_error"] is None
        else (f"{trial['max_error']:.2g}", trial["status"] != "wrong_output")
        for trial in tried
    ]
    yield (
        "Largest error",
        f"{describe_bound(bound)}, or the candidate's own" if bound["check"] else "",
        errors,
    )
    for name, figure, form in _FIGURES:
        texts = ["" if trial.get(figure) is None else format(trial[figure], form) for trial in tried]
        if set(texts) - {"", "1"}:
            yield name, "", [(text, None) for text in texts]
    for name, figure, key, factor, show in _LIMITS:
        limit, sign = (
            None if require[key] is None else require[key] * factor,
            1 if key.startswith("min") else -1,
        )
        cells: list[Cell] = []
        for trial in tried:
            value = trial[figure]
            has_limit = value is not None and limit is not None
            met = (trial["status"] in PASSING or sign * (value - limit) >= 0) if has_limit else None
            cells.append(("" if value is None else show(value), met))
        if any(text for text, _ in cells):
            yield name, "" if limit is None else f"at {'least' if sign > 0 else 'most'} {show(limit)}", cells


def _operators(placed: Sequence[Data]) -> list[str]:
    """Those that are left to the CPU come first, since they explain a poor result."""
    left: Counter[str] = Counter()
    total: Counter[str] = Counter()
    for trial in placed:
        for operator, counts in trial["placement"].items():
            left[operator] += counts[1]
            total[operator] += sum(counts)
    return sorted(total, key=lambda operator: (-left[operator], -total[operator], operator))


def _entries(values: Data) -> list[tuple[str, str]]:
    def show(name: str, value: Any) -> str:
        if name in ("memory.limit", "model.size"):
            return format_size(value)
        return (
            " ".join(value)
            if isinstance(value, list)
            else str(value).lower()
            if isinstance(value, bool)
            else str(value)
        )

    return [(name, show(name, value)) for name, value in values.items()]
