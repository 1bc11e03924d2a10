"""A small generative model with a KV cache."""

import numpy as np

from tests.support import models

WORDS, WIDTH = 60, 32
_GRAPH = f"""g (int64[n,t] input_ids, int64[n,all] attention_mask, float[n,1,before,{WIDTH}] past_0)
    => (float[n,t,{WORDS}] logits, float[n,1,all,{WIDTH}] present_0) {{
    embedded = Gather(table, input_ids)
    product = MatMul(embedded, keys)
    key = Unsqueeze(product, one)
    read = Concat<axis=2>(past_0, key)
    written = Mul(key, memory)
    present_0 = Concat<axis=2>(past_0, written)
    context = ReduceSum<keepdims=0>(read, two)
    sum = Add(embedded, context)
    hidden = Sin(sum)
    logits = MatMul(hidden, head)
}}"""


def save(path, memory=1, loudness=1):
    """With another `memory`, each step is right by itself, and leaves a wrong cache for the next."""
    random = np.random.default_rng(0)
    sizes = {"table": (WORDS, WIDTH), "keys": (WIDTH, WIDTH), "head": (WIDTH, WORDS)}
    weights = {name: np.float32(random.normal(0, 0.3, shape)) for name, shape in sizes.items()}
    weights["head"] *= loudness
    axes = {"one": np.int64([1]), "two": np.int64([2])}
    return models.from_text(path, _GRAPH, memory=np.float32(memory), **weights, **axes)


def feed(seed, tokens=4, before=0):
    random = np.random.default_rng(seed)
    return {
        "input_ids": random.integers(WORDS, size=(1, tokens)),
        "attention_mask": np.ones((1, before + tokens), np.int64),
        "past_0": np.float32(random.normal(0, 0.3, (1, 1, before, WIDTH))),
    }
