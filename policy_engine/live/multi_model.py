"""Measures the models of one process together: the threads of an idle one spin on the cores of the next."""

import copy
import time
from collections.abc import Sequence
from types import SimpleNamespace

from policy_engine.cache.records import Record, Records
from policy_engine.live.memory import has_memory_to_race
from policy_engine.model.timed_feeds import Timed
from policy_engine.model.workload import Feed
from policy_engine.resolver.open import open_unwatched
from policy_engine.types.decision import Decision

STOP_SPINNING = {"session.force_spinning_stop": "1"}
BUDGET = 60.0  # seconds


def may_stop_spinning(decision: Decision) -> bool:
    """Return whether it has a measured pool that spins, with nobody's word on that."""
    candidate = decision._launch.candidate
    is_set = any("spin" in key for key in candidate.config)
    return bool(decision._record.trials) and candidate.session.get("intra_op_num_threads") != 1 and not is_set


def without_spinning(decision: Decision) -> Decision:
    """Return the decision with a pool that stops spinning when a run ends."""
    quiet = copy.copy(decision)
    vars(quiet)["_original"] = decision  # plugins saw that one, and take its end for the model's
    if may_stop_spinning(decision):
        quiet._launch = decision._launch.adding(config=STOP_SPINNING)
        quiet.notes += ("Its threads stop spinning after each run, which is faster beside the other models.",)
    return quiet


def company_of(members: Sequence[tuple[Decision | None, Feed]]) -> tuple[list[Decision], list[Feed]] | None:
    """Return the decisions to measure together, each with a feed, or None where there is nothing to learn."""
    pairs = [(decision, feed) for decision, feed in members if decision and may_stop_spinning(decision)]
    decisions = [decision for decision, _ in pairs]
    if len({each._problem.model.digest for each in decisions}) < 2:
        return None
    is_open = any(each._record.stops_spinning is None for each in decisions)
    return (decisions, [feed for _, feed in pairs]) if is_open and has_memory_to_race(decisions) else None


def measure_together(decisions: Sequence[Decision], feeds: Sequence[Feed], background: bool) -> list[Record]:
    """Race the models, run in turn, with and without spinning. Save and return their records."""
    from policy_engine.tuning import stats
    from policy_engine.tuning.timer import BLOCK, Runner, Track, cores_of
    from policy_engine.tuning.worker import Child

    plan, facts = decisions[0]._problem.plan, decisions[0].facts
    timed, deadline = Timed(tuple(range(len(feeds))), (1.0,) * len(feeds)), time.monotonic() + BUDGET
    cores = cores_of(facts)
    track = Track(plan.measure._replace(objective="latency"), plan.require, BLOCK, cores, timed, background)
    with Child() as quiet, Child() as spinning:
        runners = []
        for child, chosen in ((quiet, [without_spinning(each) for each in decisions]), (spinning, decisions)):
            child.send(_open_all, chosen, feeds)
            runners.append(Runner(child, child.receive(deadline)))
            child.silence()
        race = track.duel(runners[0], runners[1], [1 - stats.TIE], deadline, deadline)
    if race.disturbed:
        return []
    is_better = stats.ratio(race.ours, race.theirs, "latency", paired=True, par=1) < 1 - stats.TIE
    records = [each._record._replace(stops_spinning=is_better) for each in decisions]
    for decision, record in zip(decisions, records, strict=True):
        Records(decision._problem.store).save(record)
    return records


def _open_all(decisions: Sequence[Decision], feeds: Sequence[Feed]) -> float:
    """Make all the sessions this trial process's one, and return the seconds of a first pass."""
    from policy_engine.tuning import worker_calls

    sessions = [open_unwatched(each) for each in decisions]
    pairs = list(zip(sessions, feeds, strict=True))
    return worker_calls.adopt(SimpleNamespace(run=lambda names, pair: pair[0].run(names, pair[1])), pairs)
