"""How many items a second a session serves, by batch size and by the number of requests under way."""

from collections.abc import Iterator
from statistics import median
from typing import Any

from policy_engine.model.variations import Dimension, open_dimensions, resized, size_of
from policy_engine.model.workload import Feed
from policy_engine.runtime.context import Runnable
from policy_engine.tuning import worker_calls
from policy_engine.tuning.pool import WorkerPool

_BATCHES = (1, 4, 16, 64)
_LONGEST_RUN = 1.0  # seconds; no larger batch is tried where it would take longer
_MOST_BYTES = 2**28  # of a batch's inputs
_ROUNDS, _BLOCK = 3, 0.15  # and the seconds of each cell in a round


def measure_throughput(pool: WorkerPool, way: Runnable, sample: Feed) -> list[dict[str, Any]]:
    """Return a figure for each batch size and concurrency. Raises WorkerError."""
    batch = None if way.spec.pin else _batch_of(pool, sample)
    concurrencies = sorted({1, 2, max(4, pool.context.threads)})
    with pool.open(*way) as session:
        pace = session.warm_up([sample]).first_runs[0]
        feeds = dict(_batches(sample, batch, pace)) if batch else {}
        feeds = {size: feed for size, feed in feeds.items() if session.call(worker_calls.try_answer, feed)}
        feeds = feeds or {None: sample}
        session.warm_up(list(feeds.values()))
        rates: dict[tuple[int, int], list[float]] = {}
        for _ in range(_ROUNDS):  # the cells take turns, since a machine's speed drifts
            session.deadline = pool.trial_deadline()
            for index in range(len(feeds)):
                for concurrency in concurrencies:
                    block = session.call(worker_calls.time_block, [index], _BLOCK, concurrency, False)
                    rates.setdefault((index, concurrency), []).append(len(block.passes) / block.wall)
    sizes = list(feeds)
    return [
        {"batch": sizes[index], "concurrency": concurrency, "per_second": median(found) * (sizes[index] or 1)}
        for (index, concurrency), found in rates.items()
    ]


def _batch_of(pool: WorkerPool, sample: Feed) -> Dimension | None:
    """Return the open size that is the first axis of an input with several."""
    dimensions = open_dimensions(pool.context.model.info, sample)
    leading = (
        one for one in dimensions if any(axes == (0,) and sample[name].ndim > 1 for name, axes in one.items())
    )
    return next(leading, None)


def _batches(sample: Feed, batch: Dimension, pace: float) -> Iterator[tuple[int | None, Feed]]:
    own = max(1, size_of(batch, sample))
    for size in sorted({*_BATCHES, own}):
        growth = size / own
        fits = (
            growth * pace < _LONGEST_RUN and growth * sum(sample[name].nbytes for name in batch) < _MOST_BYTES
        )
        if growth <= 1 or fits:
            yield size, resized(sample, batch, size)
