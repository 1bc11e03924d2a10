"""The next move of a rollout that is left to itself. Pure."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from policy_engine.fleet.judgement import PROMOTE, REGRESSED, Judgement


class Move(NamedTuple):
    """What to do with the canary, and why."""

    action: Literal["widen", "promote", "withdraw", "wait", "none"]
    reason: str
    share: float | None = None  # to widen to


def next_move(judgement: Judgement, share: float, steps: Sequence[float], baking: float) -> Move:
    """Return the move for a canary at this share, which has `baking` seconds left to spend at it.

    A small share cannot prove a release in every class. So a step needs only that nothing is wrong, and the
    promotion needs the proof.
    """
    worst = "; ".join(f"{each.name}: {each.reason}" for each in judgement.classes if each.status == REGRESSED)
    if worst:
        return Move("withdraw", worst)
    if baking > 0:
        return Move("wait", f"it bakes for another {_duration(baking)}")
    wider = min((step for step in steps if step > share), default=None)
    if wider is not None and judgement.may_widen:
        return Move("widen", "no class has regressed", wider)
    if wider is None and judgement.verdict == PROMOTE:
        return Move("promote", "it passed every step")
    holding = (
        each for each in judgement.classes if (each.status != "fine" if wider is None else not each.may_widen)
    )
    return Move(
        "wait", next((f"{each.name}: {each.reason}" for each in holding), "too few hosts have reported")
    )


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds > 120 else f"{max(1, seconds):.0f} s"
