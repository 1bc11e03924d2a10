"""Runs a plugin's metric over samples."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from policy_engine.registry.guard import run_guarded
from policy_engine.tuning.accuracy import Outputs, RightAnswer
from policy_engine.types.declarations import Metric

_TIME_LIMIT = 60.0


class Measured(NamedTuple):
    """What a metric gave."""

    values: list[float]  # of each sample that it applies to
    read: set[str]  # the candidate's outputs that it looked at, which are all that it vouches for
    failure: str = "gives no figure for this model"  # where there are no values


def measure(metric: Metric, rights: Sequence[RightAnswer], answers: Sequence[Outputs]) -> Measured:
    result = run_guarded(partial(_measure, metric, rights, answers), _TIME_LIMIT)
    return Measured([], set(), result.failure) if result.failure else result.value


def _measure(metric: Metric, rights: Sequence[RightAnswer], answers: Sequence[Outputs]) -> Measured:
    measured = Measured([], set())
    for right, outputs in zip(rights, answers, strict=True):
        if right.outputs:
            value = metric.measure(right.feed, right.outputs, _Watched(outputs, measured.read))
            measured.values.extend([] if value is None else [float(value)])
    if not all(map(math.isfinite, measured.values)):
        raise ValueError("its figure is not finite")
    return measured


class _Watched(Mapping[str, Any]):
    """Outputs that note which of them are read."""

    def __init__(self, outputs: Outputs, read: set[str]) -> None:
        self._outputs = outputs
        self._read = read

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return self._outputs[name]

    def __contains__(self, name: object) -> bool:
        return name in self._outputs

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)
