"""Words and figures that the library, the terminal and the pages share."""

from collections.abc import Mapping, Sequence
from typing import Any

Data = Mapping[str, Any]

_ROUNDING = 0.99999  # a cosine above this tells of no loss
_MOST_NAMES = 8
PROVISIONAL = "This decision is provisional. It is used now, and measured again later."
SEE_PROFILE = "Nothing beat plain ORT. `ort-policy profile` shows where the time goes, and what would help."
BASELINE = "plain ORT"
OBJECTIVES = {
    "latency": "latency",
    "p95": "95th percentile",
    "throughput": "throughput",
    "cpu_time": "CPU time",
    "memory": "memory",
}
SOURCES = {
    "measured": "measured now",
    "cache": "from the cache",
    "rules": "by the rules alone, not measured",
    "forced": "forced by ORT_POLICY_FORCE",
    "fallback": "as the fallback",
}


def format_figure(number: float, digits: int = 4) -> str:
    """Return a measured figure to so many digits, and a large one without an exponent."""
    return f"{number:.{digits}g}" if number < 10**digits - 1 else f"{number:.0f}"


def format_duration(milliseconds: float) -> str:
    return f"{milliseconds:.3g} ms" if milliseconds < 999 else f"{format_figure(milliseconds / 1000, 3)} s"


def format_age(seconds: float) -> str:
    """Return a long span of time, roughly."""
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return plural(round(min(seconds / length, 1e9)), unit)
    return plural(round(seconds), "second")


def format_size(size: int) -> str:
    for unit, factor in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size} B"


def format_objective(trial: Data, measure: Data) -> str:
    """Return the figure of a trial that the policy optimizes, in its own unit, if that was measured."""
    objective = measure["objective"]
    if objective == "memory":
        return f"{trial['memory_bytes'] / 2**20:,.0f} MiB" if trial["memory_bytes"] else ""
    if objective == "throughput":  # by Little's law, since that many requests are always under way
        rate = trial["latency_ms"] and 1000 * measure["concurrency"] / trial["latency_ms"]
        return f"{format_figure(rate, 3)} requests/s" if rate else ""
    return format_duration(trial[f"{objective}_ms"]) if trial[f"{objective}_ms"] is not None else ""


def separate_baseline(decision: Data) -> list[Data]:
    """Return plain ORT's trial under that name, unless a candidate's own trial is just that."""
    baseline = decision["baseline"]
    is_shown = baseline and any(
        trial["candidate"] == baseline["candidate"] and not (trial["variant"] or trial["transforms"])
        for trial in decision["trials"]
    )
    row = {"candidate": BASELINE, "provider": BASELINE, "status": "baseline", "reason": "", "variant": ""}
    return [{**baseline, **row}] if baseline and not is_shown else []


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def name_choice(candidate: str, is_rewritten: bool) -> str:
    return f"{candidate}, rewritten" if is_rewritten else candidate


def describe_bound(bound: Data) -> str:
    """Return an accuracy bound in the policy's own words."""
    if not bound["check"]:
        return "false"
    limits = [f"min_cosine {bound['min_cosine']}"] if bound["min_cosine"] is not None else []
    if bound.get("min_agreement") is not None:
        limits.append(f"min_agreement {bound['min_agreement'] * 100:g}%")
    if bound.get("min_rank_correlation") is not None:
        limits.append(f"min_rank_correlation {bound['min_rank_correlation']}")
    limits += (f"{key} {limit:g}" for key, limit in bound.get("metrics", ()))
    words = ", ".join(limits) or f"atol {bound['atol']:g}, rtol {bound['rtol']:g}"
    words += ", ignore_padding" if bound.get("ignore_padding") else ""
    return f"{words} for [{', '.join(bound['outputs'])}]" if bound.get("outputs") else words


def describe_trial(trial: Data) -> dict[str, str]:
    """Return by topic what was done to a candidate, and what that gained and cost."""
    before = trial["unrewritten"]
    lossy = (before or trial)["transforms"][-1:]
    rewrites = ", ".join(name for name in trial["transforms"] if name not in lossy)
    if before and before["cost"] and trial["cost"] and before["status"] != "over_limit":
        rewrites += f" (cost {before['cost']:.2f} -> {trial['cost']:.2f})"
    elif before:
        rewrites += f" (otherwise {before['reason']})"
    # Where the original model is wrong, the trial's reason says how.
    is_imprecise = trial["status"] != "wrong_output" and (
        trial["agreement"] or (trial["cosine"] or 1) < _ROUNDING
    )
    topics = {
        "transform": ", ".join(lossy),
        "accuracy": describe_figures(trial) if lossy or is_imprecise else "",
        **_describe_layers(trial.get("layers", {})),
        "rewrites": rewrites,
        "settings": trial["variant"],
    }
    return {topic: words for topic, words in topics.items() if words}


def describe_figures(trial: Data) -> str:
    """Return each figure of accuracy that a trial has."""
    forms = {
        "cosine": "cosine {:.5g} at worst",
        "agreement": "{:.2%} of labels agree",
        "rank_correlation": "rank correlation {:.4g} at worst",
        "max_error": "largest error {:.2g}",
    }
    figures = [form.format(trial[key]) for key, form in forms.items() if trial.get(key) is not None]
    return ", ".join([*figures, *(f"{name} {value:.4g}" for name, value in trial.get("metrics", {}).items())])


def describe_advice(item: Data, objective: str) -> str:
    """Return what an item of a profile's advice gains, and what that costs."""
    used = OBJECTIVES[objective] if objective in ("memory", "cpu_time") else None
    gain = f"{1 / item['gain']:.0%} of the {used}" if used else f"{item['gain']:.2f} times as fast"
    figures = item["accuracy"]
    if item["figure"] or (figures["cosine"] or 1) < _ROUNDING:
        return f"{gain}; {describe_figures(figures)}"
    where = " for real tokens" if item["kind"] == "padding" else ""
    within = f", within {figures['max_error']:.1g}" if figures["max_error"] else ""
    return f"{gain}; the same answers{where}{within}"


def name_sizes(shapes: Sequence[Sequence[int]]) -> str:
    """Return the shapes of a node's tensors, less those of its scalars."""
    return ", ".join("x".join(map(str, shape)) for shape in shapes if shape) or "scalar"


def throughput_rows(cells: Sequence[Data]) -> list[list[str]]:
    """Return a profile's throughput as a table, with its headings first."""
    rows: dict[int | None, list[str]] = {}
    for cell in cells:
        rows.setdefault(cell["batch"], []).append(format_figure(cell["per_second"], 3))
    counts = dict.fromkeys(f"{cell['concurrency']} at once" for cell in cells)
    return [["batch", *counts], *([str(batch or "as given"), *rates] for batch, rates in rows.items())]


def _describe_layers(layers: Mapping[str, Sequence[str]]) -> dict[str, str]:
    floats = layers.get("float", ())
    more = f", and {len(floats) - _MOST_NAMES} more" if len(floats) > _MOST_NAMES else ""
    return {
        "layers": ", ".join(f"{len(names)} in {precision}" for precision, names in layers.items()),
        "in float": ", ".join(floats[:_MOST_NAMES]) + more,
    }


def detail_lines(trial: Data) -> list[str]:
    """Return `describe_trial` as lines, with the latency of each shape where several were timed."""
    lines = [f"{topic}: {words}" for topic, words in describe_trial(trial).items()]
    if len(set(name_shapes(timed := trial["by_shape"]))) > 1:
        times = (format_duration(sample["latency_ms"]) for sample in timed)
        lines.append("by shape: " + ", ".join(map("{} {}".format, name_shapes(timed), times)))
    return lines


def name_shapes(timed: Sequence[Data]) -> list[str]:
    """Return a short name for each of a trial's `by_shape`: the sizes that tell it from the others."""
    feeds = [sample["shapes"] for sample in timed]
    inputs = list(dict.fromkeys(name for feed in feeds for name in feed))
    varying = [name for name in inputs if any(feed.get(name) != feeds[0].get(name) for feed in feeds)]

    def show(feed: Data) -> str:
        sizes = ("x".join(map(str, feed.get(name) or [1])) for name in varying or inputs)
        return f"[{' and '.join(dict.fromkeys(sizes))}]"

    return list(map(show, feeds))
