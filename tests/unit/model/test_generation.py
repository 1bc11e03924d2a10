from functools import partial

import numpy as np
import pytest

from policy_engine.model.generation import decoder_of
from policy_engine.model.inspection import inspect_model
from policy_engine.runtime.session import outputs_of
from tests.support import decoders, models, rewriting


@pytest.fixture
def model(tmp_path):
    return str(decoders.save(tmp_path / "m.onnx"))


@pytest.fixture
def decoder(model):
    return decoder_of(inspect_model(model))


@pytest.fixture
def run(model):
    return partial(outputs_of, rewriting.session(model))


def test_a_model_without_a_cache_is_no_decoder(tmp_path):
    assert decoder_of(inspect_model(str(models.dense(tmp_path / "m.onnx", width=8)))) is None


def test_a_step_gives_what_the_whole_text_gives_at_once(decoder, run):
    ((text, outputs),) = decoder.write_texts(run, {0: decoders.feed(0)}, 60)
    tokens = np.concatenate([text.feed["input_ids"], *text.tokens], axis=1)
    whole = run(decoders.feed(0, tokens.shape[1]) | {"input_ids": tokens})
    np.testing.assert_allclose(outputs["logits"][:, -1], whole["logits"][:, -1], atol=1e-4)


def test_the_end_of_the_prompt_comes_before_the_steps(decoder, run):
    ((_, outputs),) = decoder.write_texts(run, {0: decoders.feed(0, tokens=20)}, 60)
    np.testing.assert_array_equal(
        outputs["logits"][:, :8], run(decoders.feed(0, tokens=20))["logits"][:, 12:]
    )


def test_the_mask_grows_with_the_cache(decoder, run):
    feeds = []
    decoder.write_texts(lambda feed: feeds.append(feed) or run(feed), {0: decoders.feed(0)}, 60)
    assert [feed["attention_mask"].shape[1] for feed in feeds] == list(range(4, 36))


def test_another_model_follows_the_same_tokens(decoder, run):
    ((text, outputs),) = decoder.write_texts(run, {0: decoders.feed(0)}, 60)
    np.testing.assert_array_equal(decoder.follow(run, text)["logits"], outputs["logits"])


def test_a_sample_from_the_middle_of_a_text_also_leads_to_a_prompt(decoder, run):
    texts = decoder.write_texts(run, {0: decoders.feed(0, tokens=1, before=9)}, 60)
    assert [text.feed["past_0"].shape[2] for text, _ in texts] == [9, 0]


def test_a_text_ends_where_one_token_repeats(decoder, run):
    def stuck(feed):
        outputs = run(feed)
        return outputs | {"logits": outputs["logits"] + 99 * (np.arange(decoders.WORDS) == 7)}

    ((text, _),) = decoder.write_texts(stuck, {0: decoders.feed(0)}, 60)
    assert np.ravel(text.tokens).tolist() == [7, 7, 7]


def test_a_model_that_cannot_go_on_gives_no_text(decoder, run):
    def once(feed):
        assert not feed["past_0"].size
        return run(feed)

    assert decoder.write_texts(once, {0: decoders.feed(0)}, 60) == []
