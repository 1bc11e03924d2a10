"""How many samples a live session's accuracy bounds need. Pure."""

from policy_engine.cache.records import Record
from policy_engine.live.sampler import USUAL_SAMPLES, Samples
from policy_engine.types.plan import Plan

_MOST_SAMPLES = 4096
_WORTH_ANOTHER_TRY = 1.1  # times the samples that were too few


def first_samples(plan: Plan) -> int:
    """Return how many samples a plan is first tried on, however long they take."""
    has_figures = any(own.is_lossy for own in plan.candidates) or any(
        bound.is_budget for bound in plan.bounds
    )
    return USUAL_SAMPLES if has_figures else 0


def most_samples(plan: Plan) -> int:
    """Return how many samples a plan's bounds may come to need."""
    has_confidence = any(bound.min_agreement is not None or bound.metrics for bound in plan.bounds)
    return _MOST_SAMPLES if has_confidence else first_samples(plan)


def samples_to_collect(record: Record) -> int:
    """Return how many samples a record's bounds still need: 0 for none, or for more than may be kept."""
    count, needed = len(record.key["input shapes"]), record.samples_needed
    if record.rejected is not None or not count < needed <= _MOST_SAMPLES:
        return 0
    return min(max(needed, 2 * count), _MOST_SAMPLES)  # so that few rounds are enough


class SampleDemand:
    """What the newest measurement of one session asks for."""

    def __init__(self) -> None:
        self.is_given_up = False  # the memory for samples holds no more than were too few
        self._record: Record | None = None

    @property
    def count(self) -> int:
        return samples_to_collect(self._record) if self._record else 0

    @property
    def reason(self) -> str | None:
        """What `status` says of it."""
        if not self._record:
            return None
        words = f"its accuracy bound needs about {self._record.samples_needed} samples"
        return words if self.count and not self.is_given_up else f"{words}, more than it may keep"

    def note(self, record: Record) -> None:
        """Take up a measurement. One that had a setback does not show that the samples were enough."""
        if record.samples_needed:
            self._record = record
        elif not record.setbacks:
            self._record = None

    def look_at(self, samples: Samples | None) -> None:
        if samples and samples.is_out_of_room and self._record:
            self.is_given_up = len(samples) < _WORTH_ANOTHER_TRY * len(self._record.key["input shapes"])
