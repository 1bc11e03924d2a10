"""The page of one profile, from the data of `profile --json`. Pure."""

import math
from functools import partial
from typing import Any

from policy_engine.pages import render
from policy_engine.wording import (
    BASELINE,
    Data,
    describe_advice,
    format_duration,
    name_choice,
    name_sizes,
    throughput_rows,
)

_OPERATORS = 12
_AXES = {
    "cosine": "least cosine",
    "agreement": "labels that agree",
    "rank_correlation": "least rank correlation",
}
_EXACT, _FIRST, _LAST = 14, 32, 94  # percent of the width: exact answers, and the ends of the losses' axis
_TOP, _BOTTOM = 16, 236  # pixels
_LEAST_LOSS = 1e-5  # a smaller one is rounding
_NEAR, _STEP = 18, 20  # pixels: points this near each other, and how far one moves aside


def profile_page(profile: Data) -> str:
    decision = profile["decision"]
    winner: Data = next((trial for trial in decision["trials"] if trial["status"] == "chosen"), {})
    sides = {"On plain ORT": profile, **({"After tuning": profile["tuned"]} if profile["tuned"] else {})}
    speed = 1 / (winner.get("cost") or 1)
    return render(
        "profile.html",
        p=profile,
        choice=name_choice(decision["candidate"], bool(winner.get("unrewritten"))),
        winner=winner,
        sides=sides,
        most=_OPERATORS,
        longest=max((entry["ms"] for side in sides.values() for entry in side["operators"]), default=0) or 1,
        throughput=throughput_rows(profile["throughput"]),
        chart=_chart(profile, speed) if profile["advice"] else None,
        effect=partial(describe_advice, objective=decision["measure"]["objective"]),
        duration=format_duration,
        sizes=name_sizes,
    )


def _chart(profile: Data, speed: float) -> dict[str, Any]:
    """Lay out speed against accuracy. `speed` is the present choice's, with plain ORT as 1."""
    figure = next((item["figure"] for item in profile["advice"] if item["figure"]), "cosine")
    ways = [
        ("P", BASELINE, "idle", 1.0, {}),
        ("T", "the present choice", "fair", speed, profile["accuracy"] or {}),
    ]
    ways += [
        (str(number), item["title"], "good", speed * item["gain"], item["accuracy"])
        for number, item in enumerate(profile["advice"], 1)
    ]
    losses = [0 if figures.get(figure) is None else 1 - figures[figure] for *_, figures in ways]
    powers = [math.log10(loss) for loss in losses if loss >= _LEAST_LOSS]
    low = math.floor(min(powers, default=-3))
    high = max(low + 1, math.ceil(max(powers, default=-2)))
    step = next(
        step for step in (0.25, 0.5, 1, 2, 5, 10, 100, 1000) if 6 * step >= max(way[3] for way in ways)
    )
    steps = math.floor(max(way[3] for way in ways) / step) + 1

    def across(loss: float) -> float:
        return (
            _EXACT
            if loss < _LEAST_LOSS
            else _FIRST + (_LAST - _FIRST) * (math.log10(loss) - low) / (high - low)
        )

    def up(speedup: float) -> int:
        return round(_BOTTOM - (_BOTTOM - _TOP) * speedup / (steps * step))

    points: list[dict[str, Any]] = []
    for (label, title, tone, speedup, _), loss in zip(ways, losses, strict=True):
        x, y = round(across(loss), 1), up(speedup)
        aside = _STEP * sum(abs(other["x"] - x) < 2 and abs(other["y"] - y) < _NEAR for other in points)
        points.append({"label": label, "title": title, "tone": tone, "x": x, "y": y, "aside": aside})
    columns = [(round(across(10.0**power), 1), f"{1 - 10.0**power:g}") for power in range(low, high + 1)]
    return {
        "axis": _AXES[figure],
        "points": points,
        "columns": [(_EXACT, "exact"), *columns],
        "rows": [(up(count * step), f"{count * step:g}") for count in range(steps + 1)],
        "top": _TOP,
        "bottom": _BOTTOM,
    }
