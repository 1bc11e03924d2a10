"""Orders the mixes of precisions from the fastest to the most accurate, and picks one. Pure."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .precisions import Precision

Mixture = dict[int, Precision]  # by layer; the others stay in float
_LEAST_SHARE = 0.1  # of the fastest mix's saving; one that saves less is not worth its loss
_TIE = 0.05


class Option(NamedTuple):
    """What a precision saves of the model's time, and the noise that it adds to the outputs."""

    precision: Precision | None  # None for float
    saving: float
    noise: float


_FLOAT = Option(None, 0, 0)


def worth_trying(options: Sequence[Option]) -> list[Option]:
    """Return the options that save time, less those for which a quieter one is about as fast."""
    kept: list[Option] = []
    for option in sorted(options, key=lambda option: option.noise):
        time_to_beat = min((1 - other.saving for other in kept), default=1)
        if 1 - option.saving < (1 - _TIE) * time_to_beat:
            kept.append(option)
    return kept


def ladder(options: Mapping[int, Sequence[Option]]) -> list[Mixture]:
    """Return mixes from the fastest on. Each changes the layer that takes out most noise for its time."""
    held = {layer: max(own, key=lambda option: option.saving) for layer, own in options.items()}
    least, mixes = _LEAST_SHARE * sum(option.saving for option in held.values()), list[Mixture]()
    while sum(option.saving for option in held.values()) > least:
        mixes.append({layer: option.precision for layer, option in held.items() if option.precision})
        steps = [
            (layer, option)
            for layer, own in options.items()
            for option in (*own, _FLOAT)
            if option.saving < held[layer].saving and option.noise <= held[layer].noise
        ]
        layer, option = max(steps, key=lambda step: _worth(held[step[0]], step[1]))
        held[layer] = option
    return mixes


def first_to_pass(count: int, passes: Callable[[int], bool], has_time: Callable[[], bool]) -> int:
    """Bisect a ladder whose first mix has failed. Return the last one's index if none is seen to pass."""
    failing, best = 0, count - 1
    while best - failing > 1 and has_time():
        middle = (failing + best) // 2
        failing, best = (failing, middle) if passes(middle) else (middle, best)
    return best


def _worth(old: Option, new: Option) -> float:
    return (old.noise - new.noise) / (old.saving - new.saving)
