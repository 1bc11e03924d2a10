import itertools
from functools import partial

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.support.encoders import ENDS, HEADS, MASKS, WIDTH, WORDS, Encoder
from tests.support.rewriting import (
    assert_left_alone,
    assert_same_answers,
    check,
    nodes_that_run,
    rewrite,
    session,
)

ALL = "simplify-shapes hoist-selection skip-padding"


def rows_of_products(model, feed, folder):
    """Return how many tokens each product with weights takes."""
    nodes = nodes_that_run(model, feed, folder)
    return [shape[0] * shape[1] for op, shape in nodes if op == "MatMul" and len(shape) == 3]


@pytest.mark.parametrize(("seed", "case"), list(enumerate(itertools.product(MASKS, ENDS))), ids=str)
def test_any_mask_gives_the_same_answers(seed, case):
    net = Encoder(seed + seed // 4, mask=case[0])
    check(net.model(net.end(net.encoded(), case[1])), "skip-padding", net.feeds())


@pytest.mark.parametrize(("seed", "mask"), list(enumerate(MASKS)))
def test_it_follows_the_other_rules_on_rows(seed, mask):
    net = Encoder(seed, mask)
    check(net.model(net.end(net.encoded())), ALL, net.feeds(), level="basic")


@pytest.mark.parametrize("mask", ["added", "weak", "filled", "causal", "window"])
@pytest.mark.parametrize("end", ["first", "mean", "largest", "largest of the filled"])
def test_only_the_real_tokens_are_computed(mask, end, tmp_path):
    net = Encoder(mask=mask)
    feed = net.feeds()[0]
    model = rewrite(net.model(net.end(net.encoded(), end)), ["skip-padding"], [feed]).model
    assert rows_of_products(model, feed, tmp_path) == [feed["mask"].sum()] * 12


@pytest.mark.parametrize(
    ("mask", "rows"),
    [
        ([[0, 0, 0, 1, 1], [0, 0, 0, 0, 1]], 3 + 2),  # the first token is read too
        ([[1, 0, 1, 0, 0], [1, 0, 0, 0, 1]], 4),
        ([[1, 0, 0, 0, 0], [0, 0, 0, 0, 0]], 1 + 5),  # a row of zeros attends to all its padding
        ([[1, 1, 1, 1, 1], [1, 1, 1, 1, 1]], 10),
    ],
)
def test_odd_masks_still_skip_what_they_can(mask, rows, tmp_path):
    net = Encoder()
    model = rewrite(net.model(net.end(net.encoded())), ["skip-padding"], net.feeds()[:1]).model
    assert set(rows_of_products(model, net.feed(mask), tmp_path)) == {rows}


@pytest.mark.parametrize("shape", [(4, 12), (1, 12), ("batch", 12), (1, "length")])
def test_fixed_shapes_skip_padding_too(shape, tmp_path):
    net = Encoder(2, shape=shape)
    feeds = [
        feed
        for feed in net.feeds()
        if feed["mask"].shape == feed["ids"].shape == (1 if shape[0] == 1 else 4, 12)
    ]
    result = rewrite(model := net.model(net.end(net.encoded())), ALL.split(), feeds[:1], level="basic")
    assert_same_answers(model, result.model, feeds)
    assert max(rows_of_products(result.model, feeds[0], tmp_path)) == feeds[0]["mask"].sum()


@pytest.mark.parametrize("mask", ["added", "weak"])
@pytest.mark.parametrize("padding", [np.nan, np.inf, 1e25, -9999])
def test_what_the_padding_holds_reaches_the_output_as_before(padding, mask):
    net = Encoder(mask=mask, embedded=True)
    clean, spoilt = net.feeds()[0], net.feeds()[0]
    spoilt["ids"][spoilt["mask"] == 0] *= padding
    check(net.model(net.end(net.encoded())), "skip-padding", [clean, spoilt], 1e-3)


def test_a_mask_that_is_read_from_the_embeddings_leaves_their_nan_in_place():
    net = Encoder(2, mask="weak", embedded=True)
    net.inputs.pop()
    is_real = net.add("Greater", net.add("Gather", "ids", np.int64(0), axis=2), -5)
    net.nodes.append(helper.make_node("Cast", [is_real], ["mask"], to=TensorProto.INT64))
    feeds = [net.feeds()[0], net.feeds()[0]]
    for feed, padding in zip(feeds, (-6, np.nan), strict=True):
        feed["ids"][feed.pop("mask") == 0] = padding
    check(net.model(net.end(net.encoded())), "skip-padding", feeds)


def mixing(net, value, how):
    match how:
        case "an attention without a mask":
            return net.layer(value, masked=False)
        case "a mean over the tokens":
            return net.add("Add", value, net.with_axes("ReduceMean", value, [1]))
        case "a mean over the batch":
            return net.add("Add", value, net.with_axes("ReduceMean", value, [0]))
        case "a convolution":
            mixed = net.add(
                "Conv", net.add("Transpose", value, perm=[0, 2, 1]), net.numbers(WIDTH, WIDTH, 3), pads=[1, 1]
            )
            return net.add("Transpose", mixed, perm=[0, 2, 1])
        case "a reversal":
            return net.add("Slice", value, *np.int64([[-1], [-1000], [1], [-1]]))
        case "a softmax over the tokens":
            return net.add("Softmax", value, axis=1)
        case "a reshape that swaps the axes":
            swapped = net.add("Concat", net.size(value, 1), net.size(value, 0), np.int64([WIDTH]), axis=0)
            return net.add("Transpose", net.add("Reshape", value, swapped), perm=[1, 0, 2])
    return net.add("CumSum", value, np.int64(1), reverse=1)


@pytest.mark.parametrize(
    "how",
    [
        "an attention without a mask",
        "a mean over the tokens",
        "a mean over the batch",
        "a convolution",
        "a reversal",
        "a softmax over the tokens",
        "a reshape that swaps the axes",
        "a running sum",
    ],
)
def test_padding_that_a_later_node_mixes_in_is_computed(how):
    net = Encoder(2)
    model = net.model(net.end(net.layer(mixing(net, net.encoded(1), how))))
    check(model, "skip-padding", net.feeds(), 1e-4)


@pytest.mark.parametrize("output", ["tokens", "attention"])
def test_padded_positions_that_are_returned_keep_their_values(output):
    net = Encoder()
    value = net.encoded()
    check(
        net.model(net.end(value), value if output == "tokens" else net.attended), "skip-padding", net.feeds()
    )


def test_traffic_without_padding_does_not_pay_for_it():
    net = Encoder()
    assert_left_alone(net.model(net.end(net.encoded())), "skip-padding", [net.feed(np.ones((2, 9)))])


def test_a_mask_that_only_dampens_hides_nothing(tmp_path):
    net = Encoder()
    net._masked = lambda scores: net.add(
        "Add", scores, net.add("Cast", net.with_axes("Unsqueeze", "mask", [1, 2]), to=TensorProto.FLOAT)
    )
    result = check(net.model(net.end(net.encoded())), "skip-padding", feeds := net.feeds())
    assert set(rows_of_products(result.model, feeds[0], tmp_path)) == {feeds[0]["mask"].size}


def scaled_scores(net, where, factor, queries, keys):
    match where:
        case "the queries":
            return net.add("MatMul", net.add("Mul", factor, queries), keys)
        case "the keys":
            return net.add("MatMul", queries, net.add("Div", keys, -1 / factor))
        case "each head":
            return net.add("Mul", net.add("MatMul", queries, keys), factor * np.ones((HEADS, 1, 1)))
    return net.add("Mul", net.add("MatMul", queries, keys), factor)


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("where", ["the queries", "the keys", "the product", "each head"])
def test_scores_that_outweigh_a_weak_mask_still_reach_the_padding(where, opset):
    net = Encoder(mask="weak", opset=opset)
    net.scores = partial(scaled_scores, net, where, 2000)
    check(net.model(net.end(net.encoded())), "skip-padding", net.feeds())


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    ("mask", "where", "factor"),
    [("weak", "the queries", 2), ("weak", "the keys", 2), ("added", "each head", 2000)],
)
def test_a_mask_that_outweighs_every_score_hides_its_tokens(mask, where, factor, opset, tmp_path):
    net = Encoder(mask=mask, opset=opset)
    net.scores = partial(scaled_scores, net, where, factor)
    result = check(net.model(net.end(net.encoded())), "skip-padding", feeds := net.feeds())
    assert set(rows_of_products(result.model, feeds[0], tmp_path)) == {feeds[0]["mask"].sum()}


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("large", ["scale", "shift", "embedding"])
def test_a_weak_mask_hides_nothing_after_tokens_of_any_length(large, opset):
    net = Encoder(mask="weak", opset=opset)
    tokens = net.add("Gather", 100 * net.numbers(WORDS, WIDTH), "ids")
    if large != "embedding":
        scale, shift = (net.numbers(WIDTH) * (10_000 if large == own else 1) for own in ("scale", "shift"))
        tokens = net.normalized(tokens, scale, shift)
    check(net.model(net.end(net.layer(tokens))), "skip-padding", net.feeds(), 1e-4)


@pytest.mark.parametrize("opset", [11, 14, 17])
@pytest.mark.parametrize("end", ["first", "first two"])
def test_a_weak_mask_still_hides_its_tokens_after_the_other_rules(end, opset, tmp_path):
    net = Encoder(mask="weak", opset=opset)
    feed = net.feed(np.arange(12) < np.array([[12], [3], [5]]))
    result = check(net.model(net.end(net.encoded(), end)), ALL, [feed], level="basic")
    assert max(rows_of_products(result.model, feed, tmp_path)) == feed["mask"].sum()


def test_scores_that_outweigh_a_strong_mask_still_reach_the_padding():
    net = Encoder(opset=17)
    net.scores = partial(scaled_scores, net, "the product", 1e30)
    check(net.model(net.end(net.encoded())), "skip-padding", net.feeds())


def test_a_negative_epsilon_bounds_no_score():
    net, words = Encoder(mask="weak", opset=17), np.random.default_rng(0).normal(size=(WORDS, WIDTH))
    tokens = net.add("Gather", words / words.std(axis=1, keepdims=True), "ids")
    tokens = net.add("LayerNormalization", tokens, np.ones(WIDTH), epsilon=-0.99999)
    check(net.model(net.end(net.layer(tokens))), "skip-padding", net.feeds())


@pytest.mark.parametrize(("seed", "mask"), list(enumerate(MASKS)))
def test_an_output_by_token_is_right_wherever_the_mask_shows_one(seed, mask):
    net = Encoder(seed, mask)
    model, feeds = net.model(net.encoded()), net.feeds()[:-2]
    result = rewrite(model, ["skip-output-padding"], feeds[:1])
    assert result.applied
    for feed in feeds:
        try:
            wanted = session(model).run(None, feed)[0]
        except Exception:
            continue
        got, shown = session(result.model, "ORT_ENABLE_ALL").run(None, feed)[0], feed["mask"] == 1
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got[shown], wanted[shown], atol=1e-3)


def test_only_the_real_tokens_of_an_output_are_computed(tmp_path):
    feed = (net := Encoder()).feeds()[0]
    model = rewrite(net.model(net.encoded()), ["skip-output-padding"], [feed]).model
    assert rows_of_products(model, feed, tmp_path) == [feed["mask"].sum()] * 12


def test_an_output_by_token_that_a_plain_mean_also_reads_is_computed_whole():
    net = Encoder()
    model = net.model(states := net.encoded(1), net.with_axes("ReduceMean", states, [1]))
    result = rewrite(model, ["skip-output-padding"], net.feeds()[:1])
    assert_same_answers(model, result.model, net.feeds())
