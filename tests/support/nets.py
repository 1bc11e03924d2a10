"""Seeded random graphs."""

import numpy as np
from onnx import helper, numpy_helper


class Net:
    """A graph under construction, whose input `x` has open sizes but for its channels."""

    def __init__(self, seed=0, rank=4, channels=4, opset=None, dtype=np.float32):
        self.random = np.random.default_rng(seed)
        self.rank, self.channels, self.dtype = rank, channels, dtype
        self.opset = opset or self.pick(7, 10, 11, 13, 17, 21)
        self.nodes, self.weights = [], []
        self.inputs = [self.describe("x", [None, channels, *[None] * (rank - 2)])]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def numbers(self, *shape):
        return self.random.uniform(0.5, 2, shape) * self.random.choice([-1, 1], shape)

    def describe(self, name, shape=None):
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype)), shape
        )

    def constant(self, numbers):
        """Numbers are of the graph's type, unless they come as a NumPy array of integers or flags."""
        keeps_type = isinstance(numbers, np.ndarray | np.generic) and numbers.dtype.kind in "iub"
        array = np.asarray(numbers, None if keeps_type else self.dtype)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, op, *inputs, **settings):
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [output], **settings))
        return output

    def with_axes(self, op, value, axes, **settings):
        if self.opset < (13 if op in ("Squeeze", "Unsqueeze", "ReduceSum") else 18):
            return self.add(op, value, axes=axes, **settings)
        return self.add(op, value, np.int64(axes), **settings)

    def either_way(self, op, *inputs):
        return self.add(op, *inputs[:: self.pick(1, -1)])

    def clip(self, value, low=0.0, high=6.0):
        return (
            self.add("Clip", value, low, high)
            if self.opset >= 11
            else self.add("Clip", value, min=low, max=high)
        )

    def arithmetic(self, value):
        for _ in range(self.pick(1, 2, 3)):
            by_channel = (self.channels, *[1] * (self.rank - 2))
            constant = self.numbers(*self.pick((), (1,), (1,) * self.rank, by_channel, (1, *by_channel)))
            op = self.pick("Add", "Sub", "Mul", "Div")
            value = self.add(op, value, constant) if op == "Div" else self.either_way(op, value, constant)
        return value

    def conv(self, value, op="Conv", padded=None):
        """A convolution of any kind that keeps the number of channels."""
        axes, group = self.rank - 2, self.pick(1, 2, self.channels)
        sizes = self.random.integers(1, 4, axes).tolist()
        settings = {"group": group, "strides": self.random.integers(1, 3, axes).tolist()}
        if self.pick(True, False) if padded is None else padded:
            pads = [1, *self.random.integers(0, 3, 2 * axes - 1).tolist()]
            if padded:  # but not so far that the padding alone holds the kernel
                sizes = [size + sum(pads[axis::axes]) for axis, size in enumerate(sizes)]
            same = {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER")}
            settings |= self.pick({"pads": pads}, {"pads": pads, "dilations": [2] * axes}, same)
        else:
            settings |= self.pick(
                {}, {"auto_pad": "VALID"}, {"pads": [0] * 2 * axes, "dilations": [2] * axes}
            )
        settings |= self.pick({}, {"kernel_shape": sizes})
        bias = self.pick([], [""], [self.numbers(self.channels)])
        return self.add(
            op, value, self.numbers(self.channels, self.channels // group, *sizes), *bias, **settings
        )

    def model(self, *outputs, ir=10):
        listed = [self.describe(tensor.name, tensor.dims) for tensor in self.weights if ir < 4]
        outputs = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs + listed, outputs, self.weights)
        return helper.make_model(graph, ir_version=ir, opset_imports=[helper.make_opsetid("", self.opset)])

    def feeds(self, smallest=12, largest=30):
        """Return batches of several sizes: the last is empty, and those before it hold NaN and infinity."""
        arrays = [
            self.random.normal(
                0, 4, (batch, self.channels, *self.random.integers(smallest, largest, self.rank - 2))
            )
            for batch in (1, 2, 3, 2, 2, 0)
        ]
        for array, odd in zip(arrays[3:], (np.nan, np.inf), strict=False):
            array.flat[self.random.integers(array.size)] = odd
        return [{"x": array.astype(self.dtype)} for array in arrays]
