"""The two sides of a comparison, and their sessions in workers."""

import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from policy_engine.comparing import session_main
from policy_engine.errors import PolicyEngineError
from policy_engine.facts.usage import cpu_time_of_all, peak_memory, waited
from policy_engine.model.identity import Model
from policy_engine.model.workload import Feed
from policy_engine.runtime.context import Context
from policy_engine.tuning.accuracy import Outputs
from policy_engine.tuning.spawning import start_program
from policy_engine.tuning.stats import Block
from policy_engine.tuning.worker import Deadline, Worker, WorkerError
from policy_engine.tuning.worker_main import GREETING


class Side(NamedTuple):
    """A model, on the ONNX Runtime of one Python."""

    model: Model
    python: str


class PlainSession:
    """A side's session, in a new worker. Making it, and its calls, raise WorkerError."""

    def __init__(self, side: Side, context: Context) -> None:
        self._timeout = context.plan.measure.timeout
        # Under our PYTHONPATH, another Python might import our ORT.
        variables = {} if side.python == sys.executable else {"PYTHONPATH": ""}
        command = [side.python, session_main.__file__, GREETING.decode().strip()]
        self.worker = Worker(process=start_program(command, **variables))
        try:
            self.version, self._pid = self._call(session_main.describe)
        except WorkerError as error:
            raise PolicyEngineError(
                f"{side.python} cannot run ONNX Runtime: {error.reason}",
                "give a Python of 3.8 or later that has onnxruntime installed",
            ) from None
        path, libraries = os.fsdecode(side.model.source), list(context.custom_ops)
        self.open_seconds: float = self._call(session_main.open_model, path, context.threads, libraries)
        self.worker.silence()

    def __enter__(self) -> "PlainSession":
        return self

    def __exit__(self, *_: object) -> None:
        self.worker.close()

    @property
    def memory(self) -> int | None:
        return peak_memory(self._pid)

    def answer(self, feed: Feed) -> Outputs:
        outputs: Outputs = session_main.unpack(self._call(session_main.answer, session_main.pack(feed)))
        return outputs

    def warm_up(self, feeds: Sequence[Feed]) -> float:
        """Make these the feeds that are timed, and run each. Return the seconds of the quickest."""
        self._call(session_main.take_feeds, session_main.pack(list(feeds)))
        return min(self.block([index], 0.0, wake=not index).wall for index in range(len(feeds)))

    def block(self, indices: list[int], seconds: float, wake: bool) -> Block:
        if wake:  # the first run after a pause finds cold caches and sleeping threads
            self._call(session_main.run_for, indices[:1], 0.0)
        threads = f"{self._pid}/task/*"
        waited_before, used_before = waited(threads), cpu_time_of_all()
        passes, wall, cpu = self._call(session_main.run_for, indices, seconds)
        self.worker.silence()
        others = math.inf if used_before is None else (cpu_time_of_all() or 0) - used_before - cpu
        return Block(passes, wall, cpu, max(0.0, waited(threads) - waited_before), others)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        reason = f"no result within the timeout of {self._timeout:g} s"
        return self.worker.call(Deadline(time.monotonic() + self._timeout, reason), function, *arguments)
