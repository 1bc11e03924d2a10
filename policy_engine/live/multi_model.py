"""Measures the models of one process together: the threads of an idle one spin on the cores of the next."""

import time
from collections.abc import Sequence
from types import SimpleNamespace

from policy_engine.cache.records import Record, Records
from policy_engine.live.checks import has_memory_to_compare
from policy_engine.model.timed_feeds import Timed
from policy_engine.model.workload import Feed
from policy_engine.resolver.open import open_unwatched
from policy_engine.resolver.select import Selection

_BUDGET = 60.0  # seconds
Member = tuple[Selection, Feed]


def is_worth_measuring(spinning: Sequence[Selection]) -> bool:
    """Return whether there is something to learn of these models, whose threads all spin."""
    has_several = len({selection.context.model.digest for selection in spinning}) > 1
    is_open = any(selection.record.stops_spinning is None for selection in spinning)
    return has_several and is_open and has_memory_to_compare(spinning)


def measure_together(members: Sequence[Member]) -> list[Record]:
    """Time the models, run in turn, with and without spinning. Return their records, unless disturbed."""
    from policy_engine.tuning.stats import TIE, relative_cost
    from policy_engine.tuning.timer import SHORTEST_WIN, Runner, Timer
    from policy_engine.tuning.worker import Deadline, Worker

    context, deadline = members[0][0].context, Deadline(time.monotonic() + _BUDGET)
    timed = Timed(tuple(range(len(members))), (1.0,) * len(members))
    timer = Timer(
        context.plan.measure._replace(objective="latency"),
        context.plan.require,
        context.facts,
        timed,
        background=False,
    )

    def runner(worker: Worker, opened: Sequence[Member]) -> Runner:
        first_pass = worker.call(deadline, _open_as_one_session, opened)
        worker.silence()
        return Runner(worker, first_pass, deadline)

    with Worker() as one, Worker() as other:
        quiet = runner(one, [(selection.without_spinning(), feed) for selection, feed in members])
        rounds = timer.compare(quiet, runner(other, members), [1 - TIE], SHORTEST_WIN)
    if rounds.is_disturbed:
        return []
    is_better = relative_cost(rounds, "latency", took_turns=True) < 1 - TIE
    return [Records(own.context.store).amend(own.record, stops_spinning=is_better) for own, _ in members]


def _open_as_one_session(members: Sequence[Member]) -> float:
    """In a worker: open every model, so that a pass runs each in turn. Return the seconds of a first pass."""
    from policy_engine.tuning import worker_calls

    pairs = [(open_unwatched(selection), feed) for selection, feed in members]
    return worker_calls.adopt(SimpleNamespace(run=lambda names, pair: pair[0].run(names, pair[1])), pairs)
