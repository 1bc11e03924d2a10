"""Runs a generative model token by token, each step on the KV cache that the one before it wrote."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from policy_engine.model.workload import Feed
from policy_engine.types.model_info import ModelInfo

Run = Callable[[Feed], Mapping[str, Any]]
_TOKENS, LOGITS = "input_ids", "logits"
STEPS = 32
MOST_TEXTS = 32  # each step's logits are kept
_OF_A_PROMPT = 8  # its last positions, whose logits are kept too
_LIKELIEST = 40  # tokens, of which the next is drawn
_MOST_REPEATS = 3  # of one token, as after the end of a text


class Text(NamedTuple):
    """A feed, and the tokens with which the original model goes on from it."""

    sample: int  # the index of the sample that it comes from
    feed: Feed
    tokens: list[Any]  # one array for each later step


class Decoder(NamedTuple):
    """A model that takes `input_ids` and a KV cache, and gives `logits` and the next cache."""

    caches: Mapping[str, str]  # the input that each such output becomes

    def write_texts(
        self, run: Run, samples: Mapping[int, Feed], seconds: float
    ) -> list[tuple[Text, Mapping[str, Any]]]:
        """Go on from each sample while there is time. Return the texts, each with the model's outputs."""
        end, written = time.monotonic() + seconds, list[tuple[Text, Mapping[str, Any]]]()
        for index, feed in samples.items():
            if len(written) < MOST_TEXTS and time.monotonic() < end:
                with contextlib.suppress(Exception):  # it takes its cache in some other way
                    written += self._texts_from(run, index, feed)
        return written

    def follow(self, run: Run, text: Text, steps: int = STEPS) -> dict[str, Any]:
        """Return a model's outputs on a text. Its `logits` has the end of the prompt, and then each step."""
        tokens = iter(text.tokens[: steps - 1])
        return self._generate(run, text.feed, lambda _: next(tokens, None))

    def _texts_from(self, run: Run, index: int, feed: Feed) -> Iterator[tuple[Text, dict[str, Any]]]:
        text, outputs = self._write(run, index, feed)
        yield text, outputs
        # Such a sample's cache comes from the original. In service, a model reads the prompt itself.
        has_cache = any(feed[name].size for name in self.caches.values())
        if has_cache and not any("encoder" in name for name in feed):
            yield self._write(run, index, self._as_prompt(feed, [feed[_TOKENS], *text.tokens]))

    def _write(self, run: Run, index: int, feed: Feed) -> tuple[Text, dict[str, Any]]:
        random, tokens = np.random.default_rng(index), list[Any]()

        def next_token(logits: Any) -> Any:
            last = tokens[-_MOST_REPEATS:]
            has_ended = len(last) == _MOST_REPEATS and all((token == last[0]).all() for token in last)
            if has_ended or len(tokens) == STEPS - 1:
                return None
            tokens.append(_draw(logits, random))
            return tokens[-1]

        return Text(index, feed, tokens), self._generate(run, feed, next_token)

    def _generate(self, run: Run, feed: Feed, next_token: Callable[[Any], Any]) -> dict[str, Any]:
        outputs = run(feed)
        first = {name: value for name, value in outputs.items() if name not in self.caches}
        logits = [outputs[LOGITS][:, -_OF_A_PROMPT:]]
        while (token := next_token(logits[-1][:, -1])) is not None:
            feed = self._next_feed(feed, outputs, token)
            outputs = run(feed)
            logits.append(outputs[LOGITS][:, -1:])
        return first | {LOGITS: np.concatenate(logits, axis=1)}

    def _next_feed(self, feed: Feed, outputs: Mapping[str, Any], token: Any) -> Feed:
        # A merged decoder gives an empty output for the encoder's cache, which stays as it is.
        caches = {past: outputs[present] for present, past in self.caches.items() if outputs[present].size}
        return _changed(
            feed | caches,
            input_ids=lambda _: token,
            attention_mask=lambda mask: np.pad(mask, ((0, 0), (0, 1)), constant_values=1),
            position_ids=lambda positions: positions[..., -1:] + 1,
            token_type_ids=lambda types: types[:, -1:],
            cache_position=lambda positions: positions[-1:] + 1,
            use_cache_branch=np.ones_like,
        )

    def _as_prompt(self, feed: Feed, tokens: Sequence[Any]) -> Feed:
        prompt = np.concatenate(tokens, axis=1)
        positions = np.arange(prompt.shape[1])
        return _changed(
            feed | {past: feed[past][..., :0, :] for past in self.caches.values()},
            input_ids=lambda _: prompt,
            attention_mask=lambda _: np.ones_like(prompt),
            position_ids=lambda _: np.tile(positions, (len(prompt), 1)),
            token_type_ids=lambda types: np.broadcast_to(types[:, -1:], prompt.shape),
            cache_position=lambda _: positions,
            use_cache_branch=np.zeros_like,
        )


def decoder_of(info: ModelInfo) -> Decoder | None:
    """Return how a model generates, if it has the names that Hugging Face's and ORT's exporters give."""
    inputs, outputs = ({tensor.name for tensor in side} for side in (info.inputs, info.outputs))
    caches = {
        present: past
        for present in sorted(outputs)
        for word in ("past_key_values", "past")
        if "present" in present and (past := present.replace("present", word)) in inputs
    }
    return Decoder(caches) if caches and _TOKENS in inputs and LOGITS in outputs else None


def _draw(logits: Any, random: np.random.Generator) -> Any:
    """Draw each item's token by its probability. The likeliest alone leads into loops, which hide errors."""
    likely = np.argpartition(logits, -min(_LIKELIEST, logits.shape[1]), axis=1)[:, -_LIKELIEST:]
    drawn = (np.take_along_axis(logits, likely, axis=1) + random.gumbel(size=likely.shape)).argmax(axis=1)
    return np.take_along_axis(likely, drawn[:, None], axis=1)


def _changed(feed: Feed, **changes: Callable[[Any], Any]) -> Feed:
    """Return the feed with each of these inputs that it has changed, and of the same type."""
    return feed | {name: changes[name](feed[name]).astype(feed[name].dtype) for name in changes.keys() & feed}
