"""An accuracy bound with the samples to try it on, for a transform that searches."""

import math
import time
from collections.abc import Sequence
from statistics import fmean

from policy_engine.model.generation import LOGITS, STEPS, Run, Text
from policy_engine.model.workload import Feed
from policy_engine.tuning.accuracy import Outputs, RightAnswer
from policy_engine.tuning.figures import noise
from policy_engine.tuning.judge import Judge, right_answer_to
from policy_engine.tuning.objections import Standard

_SHARE_FOR_SAMPLES = 0.08  # of the time, for one pass over them in the original
_LEAST_SAMPLES = 4
_FEW_STEPS = 4


class Budget:
    """Tries models on the samples that may choose. A model is a function from a feed to its outputs by name.

    A generative model is run step by step. Samples that there is no time for are left out.
    """

    def __init__(self, judge: Judge, original: Run, samples: Sequence[Feed], seconds: float) -> None:
        self._end = time.monotonic() + seconds
        self._judge = judge._replace(standard=Standard(is_cautious=True))
        self._decoder = decoder = judge.decoder
        self._rights: list[RightAnswer] = []
        self._texts: list[Text] = []
        allowed = _SHARE_FOR_SAMPLES * seconds
        written = decoder.write_texts(original, dict(enumerate(samples)), 2 * allowed) if decoder else []
        for text, outputs in reversed(written):  # the last is a prompt, if any is
            self._texts.append(text)
            self._rights.append(right_answer_to(text, outputs))
        end = time.monotonic() + allowed
        for feed in () if written else samples:
            if len(self._rights) < _LEAST_SAMPLES or time.monotonic() < end:
                self._rights.append(RightAnswer(original(feed), {}, feed))

    @property
    def seconds_left(self) -> float:
        return self._end - time.monotonic()

    def calibrate(self, run: Run) -> None:
        """Run a model on half of the samples. The others show what comes of values that it has not seen."""
        for index in range(len(self._rights)):
            if index % 4 < 2:  # in pairs, since a prompt and a later step come in turn
                self._answer(run, index)

    def fault(self, run: Run) -> str | None:
        """Return why a model is not likely to keep the bound on other samples."""
        answers = [self._answer(run, index) for index in range(len(self._rights))]
        return self._judge.verdict(self._rights, answers).fault

    def noise(self, run: Run, samples: int) -> float:
        """Return a model's relative squared error on the first few samples. That of two causes adds up."""
        answers = [self._answer(run, index, _FEW_STEPS) for index in range(len(self._rights[:samples]))]
        rights = list(map(_as_far_as, self._rights, answers)) if self._texts else self._rights[:samples]
        try:
            by_output = self._judge.items(rights, answers).values()
            found = fmean(noise([item for batch in batches for item in batch]) for batches in by_output)
        except ValueError:  # an output has another shape
            return 1.0
        return found if math.isfinite(found) else 1.0

    def _answer(self, run: Run, index: int, steps: int = STEPS) -> Outputs:
        if self._decoder and self._texts:
            return self._decoder.follow(run, self._texts[index], steps)
        return run(dict(self._rights[index].feed))


def _as_far_as(right: RightAnswer, answer: Outputs) -> RightAnswer:
    positions = answer[LOGITS].shape[1]
    return right._replace(outputs={**right.outputs, LOGITS: right.outputs[LOGITS][:, :positions]})
