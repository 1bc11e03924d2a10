"""Checks a config's answers: on the caller's samples, and on variations of them."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from policy_engine.model.generation import Text
from policy_engine.model.variations import Variation, with_other_sizes, with_seeded_values
from policy_engine.model.workload import Feed, is_empty
from policy_engine.registry.plugins import load_registry
from policy_engine.tuning import worker_calls
from policy_engine.tuning.accuracy import Outputs, RightAnswer, compare, right_answer
from policy_engine.tuning.builder import ModelBuilder
from policy_engine.tuning.judge import Judge, Verdict, right_answer_to
from policy_engine.tuning.near_misses import looser_bound
from policy_engine.tuning.objections import Standard
from policy_engine.tuning.pool import RemoteSession, WorkerPool
from policy_engine.tuning.reference import Reference, amplifies_rounding
from policy_engine.tuning.worker import Deadline, WorkerError
from policy_engine.types.config import Config
from policy_engine.types.declarations import CPU
from policy_engine.types.plan import Accuracy
from policy_engine.types.trial import Status, Trial

_SHARE_OF_TIMEOUT = 0.25  # for one session's variations
_NOT_JUDGED = RightAnswer({}, {})  # it keeps a sample's place, so that messages number the others rightly
_LEAST_OF_TRAFFIC = 8  # items for a cosine, where nobody chose the samples
RANDOM_RUNS = 4  # to tell which sizes of a random output hold still


class Checker:
    """Holds sessions to the reference."""

    def __init__(
        self, pool: WorkerPool, builder: ModelBuilder, reference: Reference, background: bool = False
    ) -> None:
        self.reference = reference
        self.variations: list[tuple[Variation, RightAnswer]] = []  # those that the original runs
        self.failing_on_empty: set[str] = set()  # candidates that raise an error on an empty input
        self._pool = pool
        self._builder = builder
        self._standard = Standard(least_items=_LEAST_OF_TRAFFIC) if background else Standard()
        self._texts: list[tuple[Text, Outputs]] = []  # that a generative model wrote
        self._amplifies_rounding = False  # the model was seen to

    def learn_variations(self, baseline: RemoteSession) -> None:
        """Find the original's answers to the variations. One of them may end the baseline's session."""
        pool, context, session = self._pool, self._pool.context, baseline
        # Where the baseline misses the caller's expected outputs, it cannot say what is right.
        judge = pool.judge(context.plan.require.accuracy)
        is_right = not judge.verdict(self.reference.rights, baseline.answers).fault
        self._learn_texts(baseline)
        end = self._end_of_variations()
        for variation in self._variations_to_learn():
            try:
                if session.worker.is_closed:
                    session = pool.open_baseline()
                session.deadline = Deadline(end)
                if right := self._answer_of_original(session, variation.feed):
                    self.variations.append((variation, right if is_right else right.in_form_only()))
            except WorkerError as error:
                if error.status == Status.TIMED_OUT:
                    break
        if session is not baseline:
            session.worker.close()

    def check_samples(self, config: Config, session: RemoteSession, bound: Accuracy | None = None) -> Verdict:
        """Hold a session that has run the samples to its bound, or to another. Raises WorkerError."""
        pool, judged = self._pool, self._judged_samples(config)
        is_lossy = pool.context.candidate_of(config).is_lossy
        judge = pool.judge(bound or pool.context.bound(config), with_all_metrics=is_lossy)
        judge = judge._replace(standard=self._standard)
        rights = [
            right if index in judged else _NOT_JUDGED for index, right in enumerate(self.reference.rights)
        ]
        is_random = all(_is_random(right, judge.bound) for right in self.reference.rights)
        if is_lossy and judge.bound.check and is_random:
            return Verdict("the model's outputs are random, so no bound can be judged")
        is_generative = judge.decoder and self._may_write_texts
        if is_generative and (is_lossy or compare(rights, session.answers, Accuracy()).fault):
            return self._check_steps(judge, session, judged)
        verdict = judge.verdict(rights, session.answers)
        if verdict.fault and self._is_only_rounding(config, session, pool.feeds, rights, session.answers):
            return verdict._replace(fault=None)
        return verdict

    def check_variations(self, config: Config, session: RemoteSession) -> tuple[Status, str] | None:
        """Return the first fault on a variation. Raises WorkerError where the session crashes or hangs."""
        context, bound = self._pool.context, self._bound_on_variations(config)
        is_accelerated, end = context.candidate_of(config).provider != CPU, self._end_of_variations()
        session.deadline = self._pool.trial_deadline()
        for (label, feed), right in self.variations if context.bound(config).check else ():
            # An error on an empty input is common on accelerators, and the serving session works around it.
            run = worker_calls.try_answer if is_accelerated and is_empty(feed) else worker_calls.answer
            try:
                answer = session.call(run, feed)
            except WorkerError as error:
                error.reason = f"with {label}, {error.reason}"
                if error.status != Status.FAILED or error.is_out_of_memory:
                    raise
                return error.status, error.reason
            if answer is None:
                self.failing_on_empty.add(config.candidate)
                continue
            rights = [right if bound else right.in_form_only()]
            answer = self._pool.judge(context.bound(config)).without_padding(right, answer)
            fault = compare(rights, [answer], bound or Accuracy()).fault
            if fault and not self._is_only_rounding(config, session, [feed], rights, [answer]):
                return Status.WRONG_OUTPUT, f"with {label}, {fault}"
            if time.monotonic() > end:
                break
        return None

    def bound_that_admits(self, config: Config, session: RemoteSession, missed: Trial) -> Accuracy | None:
        """Return a bound that wrong answers would meet, where lower precision may be all that is wrong."""
        context = self._pool.context
        candidate = context.candidate_of(config)
        is_exact = candidate.provider == CPU and not candidate.is_lossy
        # Under another bound, a quantizer makes another model.
        if is_exact or context.rewrites_in(config) or context.has_quantizer(candidate):
            return None
        bound = looser_bound(context.bound(config), missed)
        return bound if bound and not self.check_samples(config, session, bound).fault else None

    @property
    def _may_write_texts(self) -> bool:
        workload = self._pool.context.workload
        return bool(workload.feeds) and not (workload.expected or self.reference.is_random)

    def _check_steps(self, judge: Judge, session: RemoteSession, judged: set[int]) -> Verdict:
        """Judge a generative model on the texts that go on from these samples."""
        written = [(text, outputs) for text, outputs in self._texts if text.sample in judged]
        if not written:
            return Verdict("the model has a KV cache, and could not be run step by step to judge the bound")
        answers = session.call(worker_calls.follow_texts, judge.decoder, [text for text, _ in written])
        verdict = judge.verdict([right_answer_to(*pair) for pair in written], answers)
        has_unused_samples = judged - {text.sample for text, _ in written}
        if verdict.shortage and has_unused_samples:  # so more would not help
            return verdict._replace(fault=f"{verdict.fault}, and no more texts can be compared", shortage=0)
        return verdict

    def _learn_texts(self, baseline: RemoteSession) -> None:
        """Let a generative model go on from the samples, first from those that calibrate nothing."""
        pool, context = self._pool, self._pool.context
        decoder = next(filter(None, (pool.judge(bound).decoder for bound in context.plan.bounds)), None)
        if decoder and self._may_write_texts:
            samples = {index: pool.feeds[index] for index in (*pool.distinct[1::2], *pool.distinct[::2])}
            seconds = (self._end_of_variations() - time.monotonic()) / 2
            with contextlib.suppress(WorkerError):
                self._texts = baseline.call(worker_calls.write_texts, decoder, samples, seconds)

    def _variations_to_learn(self) -> Iterator[Variation]:
        """Yield other values, and then other sizes of the last values that the original took."""
        context, sample = self._pool.context, self._pool.feeds[0]
        yield from with_seeded_values(sample)
        if not context.pin:
            yield from with_other_sizes(
                context.model.info, self.variations[-1][0].feed if self.variations else sample
            )

    def _answer_of_original(self, session: RemoteSession, feed: Feed) -> RightAnswer | None:
        count = RANDOM_RUNS if self.reference.is_random else 1
        runs = [session.call(worker_calls.try_answer, feed) for _ in range(count)]
        return None if any(run is None for run in runs) else right_answer(runs, feed)

    def _judged_samples(self, config: Config) -> set[int]:
        """Return the indices of the samples that a config has not learnt from."""
        pool, name = self._pool, self._pool.context.candidate_of(config).transform
        if name and load_registry().vocabulary.transforms[name].calibrates:
            return set(pool.distinct[1::2])
        return set(pool.distinct if pool.context.bound(config).is_budget else range(len(pool.feeds)))

    def _bound_on_variations(self, config: Config) -> Accuracy | None:
        """Return None where only their form counts: a budget for real inputs says nothing about others."""
        bound = self._pool.context.bound(config)
        is_lossy = self._pool.context.candidate_of(config).is_lossy
        if not (is_lossy or bound.is_budget):
            return bound
        return Accuracy() if self._is_exact_rewrite(config) else None

    def _is_exact_rewrite(self, config: Config) -> bool:
        candidate = self._pool.context.candidate_of(config)
        return bool(config.transforms) and candidate.provider == CPU and not candidate.is_lossy

    def _is_only_rounding(
        self,
        config: Config,
        session: RemoteSession,
        feeds: Sequence[Feed],
        rights: Sequence[RightAnswer],
        answers: Sequence[Outputs],
    ) -> bool:
        """Return whether a rewrite is right at its own nodes, and the model amplifies their rounding.

        In a quantized model, such rounding moves answers by whole steps, so it is no excuse there.
        """
        pool, context = self._pool, self._pool.context
        is_held_to_more = context.workload.expected or context.bound(config) != Accuracy()
        if not self._is_exact_rewrite(config) or context.model.info.is_quantized or is_held_to_more:
            return False
        if (
            pool.one_at_a_time
            or compare([right.in_form_only() for right in rights], answers, Accuracy()).fault
        ):
            return False
        try:
            self._amplifies_rounding = self._amplifies_rounding or amplifies_rounding(
                pool, context.baseline_spec(), feeds, rights, answers
            )
        except WorkerError:
            return False
        return self._amplifies_rounding and not self._builder.check_replaced_nodes(session.model, feeds)

    def _end_of_variations(self) -> float:
        return min(
            self._pool.deadline,
            time.monotonic() + _SHARE_OF_TIMEOUT * self._pool.context.plan.measure.timeout,
        )


def _is_random(right: RightAnswer, bound: Accuracy) -> bool:
    """Return whether every output that the bound is for varies from run to run."""
    return all(name in right.random for name in bound.outputs or right.outputs)
