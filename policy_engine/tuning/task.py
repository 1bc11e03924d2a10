"""A task: one model to measure, and the terms of its trials."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from policy_engine.cache.store import Store
from policy_engine.model.identity import Model
from policy_engine.model.timed_feeds import Timed
from policy_engine.model.watched_files import Watched
from policy_engine.model.workload import Feed
from policy_engine.registry.plugins import load_registry
from policy_engine.runtime.options import Launch
from policy_engine.runtime.settings import BASELINE, Environment
from policy_engine.tuning.accuracy import Agreement, Outputs, Reference, compare
from policy_engine.tuning.worker import TrialFault
from policy_engine.types.declarations import Settings
from policy_engine.types.model_info import ModelInfo
from policy_engine.types.plan import Accuracy, Candidate, Plan
from policy_engine.types.trial import Status


class Form(NamedTuple):
    """A model that a trial opens: the original, a file beside it, or what transforms made of either."""

    source: str | bytes
    info: ModelInfo  # as it was before any transform
    files: tuple[Watched, ...] = ()
    transforms: tuple[str, ...] = ()
    is_original: bool = True

    def launch(self, launch: Launch) -> Launch:
        return launch if self.is_original else launch.for_derived_model()


class Task(NamedTuple):
    """One model to measure."""

    model: Model
    original: Form
    siblings: Mapping[str, Model | str]
    feeds: Sequence[Feed]
    timed: Timed
    seeded: bool  # the engine made the feeds up
    expected: Sequence[Feed] | None
    plan: Plan
    environment: Environment
    plugins: Collection[str]  # the entry points that the children need
    store: Store
    deadline: float
    progress: Callable[[str], None]
    background: bool  # beside a service, which disturbs most blocks
    known_faults: tuple[str, ...]  # why the environment has a correction already

    @property
    def baseline(self) -> Launch:
        return self.environment.launch(BASELINE, self.environment.untuned(BASELINE))

    def corrected(self, correction: Settings) -> "Task":
        return self._replace(environment=self.environment._replace(correction=correction))

    def unpinned(self) -> "Task":
        return self._replace(environment=self.environment._replace(pin=None))

    def bound(self, candidate: Candidate, form: Form) -> Accuracy:
        """Return the candidate's bound. A policy that checks nothing does not vouch for a rewrite."""
        bound = candidate.accuracy or self.plan.require.accuracy
        return bound if bound.check or candidate.is_lossy or form.is_original else Accuracy()

    def judge(
        self, candidate: Candidate, form: Form, references: Sequence[Reference], answers: Sequence[Outputs]
    ) -> Agreement:
        """Hold a candidate's answers to its bound, on the feeds that its model was not calibrated on."""
        transform = load_registry().vocabulary.transforms.get(candidate.transform or "")
        if transform and transform.calibrates:  # a reference without outputs keeps the others' numbers
            references = [each if at % 2 else Reference({}, {}) for at, each in enumerate(references)]
        return compare(references, answers, self.bound(candidate, form))

    def trial_deadline(self) -> float:
        """Return when a trial that starts now has to end."""
        return min(self.deadline, time.monotonic() + self.plan.measure.timeout)

    def explain(self, fault: TrialFault) -> str:
        """Return the fault's reason, with the limit that a timeout ran into."""
        if fault.status != Status.TIMED_OUT:
            return fault.reason
        if time.monotonic() >= self.deadline:
            return f"the budget of {self.plan.measure.budget:g} s ran out"
        return f"no result within the timeout of {self.plan.measure.timeout:g} s"
