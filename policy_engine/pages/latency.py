"""Lays out the latency distributions of several candidates on one axis. Pure."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from policy_engine.tuning.stats import quantile
from policy_engine.wording import format_duration

_LEFT, _WIDTH, _ROW, _BAR, _TALLEST = 170, 720, 58, 8, 38


def latency_chart(series: Sequence[tuple[str, str, Sequence[float]]]) -> dict[str, Any] | None:
    """Each series is a name, a tone, and evenly spaced quantiles in milliseconds."""
    series = [row for row in series if row[2]]
    if not series:
        return None
    low, high = min(row[2][0] for row in series) * 0.95, max(row[2][-1] for row in series) * 1.05
    is_log = high > 8 * low

    def place(value: float) -> int:
        share = math.log(value / low, high / low) if is_log else (value - low) / (high - low)
        return round(_LEFT + _WIDTH * share)

    rows = []
    for index, (name, tone, times) in enumerate(series, 1):
        bins = Counter(place(time) // _BAR * _BAR for time in times)
        rows.append(
            {
                "name": name,
                "tone": tone,
                "base": index * _ROW - 14,
                "bars": [
                    (x, max(2, round(_TALLEST * count / max(bins.values())))) for x, count in bins.items()
                ],
                "median": format_duration(quantile(times, 0.5)),
                **{
                    key: place(quantile(times, at))
                    for key, at in (("low", 0.05), ("middle", 0.5), ("high", 0.95))
                },
            }
        )
    ticks = [(place(value), format_duration(value)) for value in _round_values(low, high, is_log)]
    return {"rows": rows, "ticks": ticks, "height": len(rows) * _ROW, "is_log": is_log}


def _round_values(low: float, high: float, is_log: bool) -> list[float]:
    steps = [digit * 10.0**power for power in range(-6, 8) for digit in (1, 2, 5)]
    if is_log:
        return [step for step in steps[:: 3 if high > 1000 * low else 1] if low <= step <= high]
    step = next(step for step in steps if step >= (high - low) / 8)
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
