"""Times any two ways to run a model against each other, outside a search."""

from statistics import geometric_mean
from typing import NamedTuple

from policy_engine.runtime.context import Runnable
from policy_engine.tuning import worker_calls
from policy_engine.tuning.accuracy import Outputs
from policy_engine.tuning.confirmation import needs_another
from policy_engine.tuning.pool import WorkerPool
from policy_engine.tuning.stats import TIE, relative_cost
from policy_engine.tuning.timer import SHORTEST_WIN, Timer


class Paired(NamedTuple):
    """What new pairs of processes showed of one way, against another."""

    cost: float | None  # under the plan's objective, with the other way as 1; None on a busy machine
    is_gain: bool  # in every pair
    answers: list[Outputs]
    other_answers: list[Outputs]


def time_in_pairs(pool: WorkerPool, ours: Runnable, other: Runnable) -> Paired:
    """Time them in new processes, again while a gain may be luck. Raises WorkerError."""
    plan, costs = pool.context.plan, list[float]()
    timer = Timer(plan.measure, plan.require, pool.context.facts, pool.timed, background=False)
    while needs_another(costs):
        with pool.open(*other) as theirs, pool.open(*ours) as own:
            runners = [session.warm_up(pool.feeds).runner(pool.timed) for session in (own, theirs)]
            rounds = timer.compare(runners[0], runners[1], [1 - TIE], SHORTEST_WIN)
            if plan.measure.objective == "memory":
                costs.append(own.call(worker_calls.peak_memory) / theirs.call(worker_calls.peak_memory))
            elif rounds.is_disturbed:
                return Paired(None, False, own.answers, theirs.answers)
            else:
                costs.append(relative_cost(rounds, plan.measure.objective, took_turns=True))
    return Paired(geometric_mean(costs), costs[-1] < 1 - TIE, own.answers, theirs.answers)
