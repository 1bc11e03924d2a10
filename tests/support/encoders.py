"""Small transformer encoders, in the spellings that exporters have."""

import numpy as np
from onnx import TensorProto, helper

from tests.support.nets import Net

WIDTH, HEADS, WORDS, LONGEST = 16, 2, 50, 40
LOWEST = np.finfo(np.float32).min
MASKS = ("added", "weak", "infinite", "expanded", "filled", "causal", "window")
ENDS = ("first", "last", "first two", "mean", "largest", "largest of the filled")


class Encoder(Net):
    """`ids` and `mask` have one shape, which is open by default."""

    def __init__(self, seed=0, mask="added", shape=("batch", "length"), opset=None, embedded=False):
        super().__init__(seed, opset=opset or (11, 14, 17, 20)[seed % 4])
        self.mask = mask
        self.inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, shape) for name in ("ids", "mask")
        ]
        if embedded:
            self.inputs[0] = self.describe("ids", [*shape, WIDTH])
        self.embeddings = "ids" if embedded else self._embedded()

    def size(self, value, axis):
        return self.add("Gather", self.add("Shape", value), np.int64([axis]))

    def linear(self, value, inputs=WIDTH, outputs=WIDTH):
        product = self.add("MatMul", value, self.random.normal(0, inputs**-0.5, (inputs, outputs)))
        return self.either_way("Add", product, self.numbers(outputs))

    def normalized(self, value, scale=None, shift=None):
        scale, shift = (self.numbers(WIDTH) if given is None else given for given in (scale, shift))
        if self.opset >= 17:
            return self.add("LayerNormalization", value, scale, shift)
        centred = self.add("Sub", value, self.with_axes("ReduceMean", value, [-1]))
        variance = self.with_axes("ReduceMean", self.add("Pow", centred, 2), [-1])
        unit = self.add("Div", centred, self.add("Sqrt", self.add("Add", variance, 1e-5)))
        return self.either_way("Add", self.either_way("Mul", unit, scale), shift)

    def scores(self, queries, keys):
        return self.add("Div", self.add("MatMul", queries, keys), 8)

    def attention(self, value, masked=True):
        batch = self.size(value, 0)
        split = self.pick(np.int64([0, 0, HEADS, WIDTH // HEADS]), None)
        if split is None:
            split = self.add("Concat", batch, np.int64([-1, HEADS, WIDTH // HEADS]), axis=0)
        queries, keys, values = (
            self.add("Transpose", self.add("Reshape", self.linear(value), split), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = self.scores(queries, keys)
        self.attended = self.add("Softmax", self._masked(scores) if masked else scores, axis=3)
        mixed = self.add("Transpose", self.add("MatMul", self.attended, values), perm=[0, 2, 1, 3])
        joined = self.add("Concat", batch, self.size(value, 1), np.int64([WIDTH]), axis=0)
        return self.linear(self.add("Reshape", mixed, self.pick(joined, np.int64([0, 0, WIDTH]))))

    def layer(self, value, masked=True):
        value = self.normalized(self.add("Add", self.attention(value, masked), value))
        wide = self.linear(value, outputs=2 * WIDTH)
        wide = self.add("Mul", wide, self.add("Erf", wide))
        return self.normalized(self.add("Add", self.linear(wide, inputs=2 * WIDTH), value))

    def encoded(self, layers=2):
        value = self.embeddings
        for _ in range(layers):
            value = self.layer(value)
        return value

    def end(self, value, kind="first"):
        if kind == "mean":
            weights = self.add("Cast", self.with_axes("Unsqueeze", "mask", [2]), to=TensorProto.FLOAT)
            return self.with_axes("ReduceSum", self.either_way("Mul", value, weights), [1], keepdims=0)
        if kind in ("largest", "largest of the filled"):
            is_hidden = self.add("Equal", self.with_axes("Unsqueeze", "mask", [2]), np.int64(0))
            choice = (self.add("Not", is_hidden), value, -9) if kind == "largest" else (is_hidden, -9, value)
            return self.with_axes("ReduceMax", self.add("Where", *choice), [1], keepdims=0)
        if kind == "first two":
            return self.add("Slice", value, np.int64([0]), np.int64([2]), np.int64([1]))
        return self.add("Gather", value, np.int64(0 if kind == "first" else -1), axis=1)

    def feed(self, mask, mask_shape=None):
        mask = np.array(mask, np.int64)
        is_embedded = self.embeddings == "ids"
        ids = (
            np.float32(self.numbers(*mask.shape, WIDTH))
            if is_embedded
            else self.random.integers(WORDS, size=mask.shape)
        )
        return {"ids": ids, "mask": mask if mask_shape is None else mask[: mask_shape[0], : mask_shape[1]]}

    def feeds(self):
        """The first has padding on the right. The others are every odd mask, and odd shapes."""
        right = np.arange(12) < np.array([[12], [3], [5], [1]])
        holes, no_token, twos = self.random.random((4, 12)) < 0.4, right * [[1], [1], [0], [1]], right * 2
        masks = [right, right[:, ::-1], holes, no_token, twos, -1 * right, right[1:2], np.zeros((2, 3))]
        masks += [no_token[:, ::-1]]
        masks += [np.ones(shape) for shape in ((3, 7), (1, 1), (0, 5), (2, 0))]
        return [*map(self.feed, masks), *(self.feed(right[::-1], shape) for shape in ((1, 12), (4, 1)))]

    def _embedded(self):
        positions = self.add(
            "Slice", self.numbers(1, LONGEST, WIDTH), np.int64([0]), self.size("ids", 1), np.int64([1])
        )
        return self.normalized(
            self.add("Add", self.add("Gather", self.numbers(WORDS, WIDTH), "ids"), positions)
        )

    def _masked(self, scores):
        mask = self.with_axes("Unsqueeze", "mask", [1, 2])
        if self.mask in ("expanded", "filled"):
            mask = self.add("Expand", mask, self.add("Shape", scores))
        is_hidden = self.add("Equal", mask, np.int64(0))
        if self.mask == "filled":
            return self.add("Where", is_hidden, LOWEST, scores)
        if self.mask == "infinite":
            return self.add("Add", scores, self.add("Where", is_hidden, -np.inf, 0))
        if self.mask in ("causal", "window"):
            length = self.with_axes("Squeeze", self.size("ids", 1), [0])
            at = self.add("Range", np.int64(0), length, np.int64(1))
            ahead = self.add("Sub", at, self.with_axes("Unsqueeze", at, [1]))
            is_far = self.add(
                "Greater",
                *((ahead, np.int64(0)) if self.mask == "causal" else (self.add("Abs", ahead), np.int64(2))),
            )
            scores = self.add("Add", scores, self.add("Where", is_far, -1e30, 0))
        hidden = self.add("Sub", 1, self.add("Cast", mask, to=TensorProto.FLOAT))
        return self.either_way("Add", scores, self.add("Mul", hidden, -1e4 if self.mask == "weak" else -1e30))
