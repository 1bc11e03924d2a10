"""Runs two sides on the same inputs, and gives what `compare --json` prints."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import product
from statistics import median_low
from typing import Any, NamedTuple

from policy_engine.comparing import checks
from policy_engine.comparing.checks import Check
from policy_engine.comparing.goldens import read_goldens
from policy_engine.comparing.sides import PlainSession, Side
from policy_engine.errors import ModelError
from policy_engine.model.generation import Text
from policy_engine.model.timed_feeds import Timed
from policy_engine.model.workload import feeds_for_trials
from policy_engine.registry.plugins import load_registry
from policy_engine.runtime.context import Context
from policy_engine.tuning.accuracy import Outputs, RightAnswer, right_answer
from policy_engine.tuning.checker import RANDOM_RUNS
from policy_engine.tuning.judge import Judge, right_answer_to
from policy_engine.tuning.pool import Progress
from policy_engine.tuning.stats import Block, Rounds
from policy_engine.tuning.timer import Timer
from policy_engine.tuning.worker import WorkerError
from policy_engine.types.plan import Accuracy
from policy_engine.types.trial import Status

FORMAT = 1
_LEAST_ROUNDS, _PAIR_SECONDS, _MOST_GROUPS = 4, 0.8, 64
_MOST_DISTURBED = 3  # pairs more than the calm ones


class _NewFails(Exception):
    """The new side does not do what the old one does."""

    def __init__(self, error: WorkerError) -> None:
        is_its_fault = error.status in (Status.FAILED, Status.CRASHED) and not error.is_out_of_memory
        self.check = Check(
            checks.FAILED if is_its_fault else checks.INCONCLUSIVE,
            f"the new model does not run: {error.reason}",
        )


class _Figures(NamedTuple):
    """One session's."""

    latency_ms: float
    open_ms: float
    memory_bytes: int | None


class Comparison:
    """One comparison, on a context's samples and with its threads."""

    def __init__(self, context: Context, bound: Accuracy, progress: Progress) -> None:
        self._context = context
        self._progress = progress
        self._feeds = feeds_for_trials(context.model.info, context.workload)
        self._judge = Judge(bound, context.model.info, load_registry().metrics_in([bound]))
        plan = context.plan
        self._timer = Timer(plan.measure, plan.require, context.facts, Timed((), ()), background=False)
        self._old: dict[str, Any] = dict.fromkeys(("model", "ort", *_Figures._fields))
        self._new = dict(self._old)
        for name in set(bound.outputs) - {output.name for output in context.model.info.outputs}:
            raise ModelError(f"the bound is for the output {name!r}, which the model does not have")

    def record(self, side: Side) -> tuple[str, list[RightAnswer]]:
        """Return the version of a side's ORT, and its answers."""
        with _old_runs(), PlainSession(side, self._context) as session:
            return session.version, self._rights(session)

    def with_goldens(self, folder: str, new: Side) -> dict[str, Any]:
        goldens, rights = read_goldens(folder, self._feeds)
        self._old |= {"model": f"the goldens of {goldens.model}", "ort": goldens.ort}
        try:
            with self._new_session(new) as session:
                answers = checks.check_answers(self._judge, rights, self._answers(session))
        except _NewFails as failure:
            answers = failure.check
        return self._result(
            answers, Check(checks.SKIPPED, "goldens hold no times, since those differ by machine")
        )

    def with_model(self, old: Side, new: Side, max_slowdown: float) -> dict[str, Any]:
        try:
            answers = self._compare_answers(old, new)
        except _NewFails as failure:
            return self._result(failure.check, Check(checks.SKIPPED, "there was nothing to time"))
        try:
            return self._result(answers, self._compare_latency(old, new, max_slowdown))
        except _NewFails as failure:
            return self._result(answers, failure.check)

    def _compare_answers(self, old: Side, new: Side) -> Check:
        self._progress("comparing the answers")
        decoder, texts = self._judge.decoder, []
        with _old_runs(), PlainSession(old, self._context) as session:
            self._old |= {"model": old.model.given, "ort": session.version}
            rights = self._rights(session)
            if decoder and not any(right.random for right in rights):
                seconds = self._context.plan.measure.timeout
                texts = decoder.write_texts(session.answer, dict(enumerate(self._feeds)), seconds)
        with self._new_session(new) as session:
            answers = self._answers(session)
            if decoder and texts and list(answers[0]) == list(rights[0].outputs):
                # Only some samples get a text, so each one's own step is judged too.
                steps = [
                    (Text(index, dict(right.feed), []), {name: right.outputs[name] for name in texts[0][1]})
                    for index, right in enumerate(rights)
                ]
                rights = [right_answer_to(*pair) for pair in (*steps, *texts)]
                answers = [{name: outputs[name] for name in texts[0][1]} for outputs in answers]
                answers += (decoder.follow(session.answer, text) for text, _ in texts)
        return checks.check_answers(self._judge, rights, answers)

    def _compare_latency(self, old: Side, new: Side, max_slowdown: float) -> Check:
        """Time new pairs of processes until the interval decides. One pair can be lucky throughout."""
        ratios, disturbed, figures = list[float](), 0, list[tuple[_Figures, _Figures]]()
        check = checks.check_latency(ratios, max_slowdown)
        while check.status == checks.INCONCLUSIVE and len(ratios) < checks.MOST_PAIRS:
            self._progress(f"timing pair {len(ratios) + disturbed + 1}")
            ratio, *pair = self._time_pair(old, new, is_new_first=len(ratios) % 2 == 1)
            if ratio:
                ratios.append(ratio)
                figures.append((pair[0], pair[1]))
            elif (disturbed := disturbed + 1) >= len(ratios) + _MOST_DISTURBED:
                return checks.check_latency([], max_slowdown)
            check = checks.check_latency(ratios, max_slowdown)
        for side, own in zip((self._old, self._new), zip(*figures, strict=True), strict=True):
            for name, values in zip(_Figures._fields, zip(*own, strict=True), strict=True):
                side[name] = median_low(values) if all(values) else None
        self._new["latency_ms"] = self._old["latency_ms"] * check.figures["ratio"]  # as if at one moment
        return check

    def _time_pair(self, old: Side, new: Side, is_new_first: bool) -> tuple[float | None, _Figures, _Figures]:
        """Return the new latency over the old, or None on a busy machine, and each side's figures.

        Every sample is timed, since a model's time may depend on its values. Each round takes one group.
        """
        count, seconds = len(self._feeds), self._timer.block_seconds
        groups = [list(range(first, count, _MOST_GROUPS)) for first in range(min(count, _MOST_GROUPS))]
        with _old_runs(), contextlib.ExitStack() as stack:
            theirs = stack.enter_context(PlainSession(old, self._context))
            wake = theirs.warm_up(self._feeds) < seconds
            ours = stack.enter_context(self._new_session(new))
            ours.warm_up(self._feeds)
            blocks: dict[PlainSession, list[Block]] = {ours: [], theirs: []}
            while len(blocks[ours]) < _LEAST_ROUNDS or _wall(*blocks.values()) < _PAIR_SECONDS:
                for group, session in product(groups, [ours, theirs] if is_new_first else [theirs, ours]):
                    blocks[session].append(session.block(group, seconds, wake))
            times = checks.pass_times(Rounds(blocks[ours], blocks[theirs]), len(groups), self._timer.cores)
            after, before = (
                _Figures(total / count * 1e3, session.open_seconds * 1e3, session.memory)
                for session, total in zip((ours, theirs), times or (0, 0), strict=True)
            )
        return times[0] / times[1] if times else None, before, after

    @contextlib.contextmanager
    def _new_session(self, new: Side) -> Iterator[PlainSession]:
        self._new["model"], session = new.model.given, None
        try:
            with PlainSession(new, self._context) as session:
                self._new["ort"] = session.version
                yield session
        except WorkerError as error:
            if session and error.worker is not session.worker:
                raise
            raise _NewFails(error) from None

    def _answers(self, session: PlainSession) -> list[Outputs]:
        return [session.answer(feed) for feed in self._feeds]

    def _rights(self, session: PlainSession) -> list[RightAnswer]:
        runs = RANDOM_RUNS if self._context.model.info.is_random else 2
        return [right_answer([session.answer(feed) for _ in range(runs)], feed) for feed in self._feeds]

    def _result(self, answers: Check, latency: Check) -> dict[str, Any]:
        return {
            "version": FORMAT,
            "status": checks.overall(answers, latency),
            "answers": answers.to_dict(),
            "latency": latency.to_dict(),
            "old": self._old,
            "new": self._new,
        }


@contextlib.contextmanager
def _old_runs() -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        raise ModelError(
            f"the old model does not run, so there is nothing to compare with: {error.reason}"
        ) from None


def _wall(*sides: Sequence[Block]) -> float:
    return sum(block.wall for blocks in sides for block in blocks)
