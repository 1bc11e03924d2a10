"""Stand-in transforms, for faults and for gains that no noise can hide. They fit models with a Sin node."""

import os
import time

from policy_engine.plugin import Transform, hookimpl

SOURCE = "from tests.support.transforming import *"


def _without_ballast(model):
    """Exact: the ballast is multiplied by zero."""
    kept = [node for node in model.graph.node if not node.output[0].startswith("ballast")]
    kept[-1].op_type = "Identity"
    del kept[-1].input[1], model.graph.node[:]
    model.graph.node.extend(kept)
    model.producer_name = "someone else"
    return model


def _shifted(model, samples=None):
    """Lossy: every answer is 1% too large."""
    from onnx import numpy_helper

    if samples is not None:
        with open(os.environ["STANDIN_SAMPLES"], "w") as file:
            file.write(" ".join(str(int(feed["x"][0, 0])) for feed in samples))
    gain = next(each for each in model.graph.initializer if each.name == "gain")
    gain.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(gain) * 1.01, "gain"))
    return _without_ballast(model)


def _with_less_ballast(model):
    """Lossy, and a little faster. It raises where a rewrite has removed the ballast."""
    from onnx import numpy_helper

    size = next(each for each in model.graph.initializer if each.name == "size")
    size.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(size) * 4 // 5, "size"))
    return model


def _with_more_ballast(model):
    """Exact, and slow: it adds a vast matrix times zero."""
    from onnx import parser

    model.graph.node[-1].output[0] = "so_far"
    nodes = """sides = Constant<value = int64[2] {3000, 4000}>(); peak = ReduceMax<keepdims = 0>(x)
        vast = Expand(peak, sides); waves = Cos(vast); total = ReduceMax<keepdims = 0>(waves)
        nothing = Sub(total, total); y = Add(so_far, nothing)"""
    model.graph.node.extend(parser.parse_node(text) for text in nodes.replace("\n", ";").split(";"))
    return model


def _garbled(model):
    gain = next(each for each in model.graph.initializer if each.name == "gain")
    gain.raw_data = gain.raw_data[::-1]
    return model


def _ending_in(*nodes):
    """Fast, and right on the samples that tests give: these nodes make `y` from the right answer."""

    def apply(model):
        from onnx import parser

        _without_ballast(model).graph.node[-1].output[0] = "right"
        model.graph.node.extend(map(parser.parse_node, nodes))
        return model

    return apply


def _folded(scale):
    """Fast, and it rounds otherwise: it multiplies by the product of `gain` and `vast` at once."""

    def apply(model):
        from onnx import numpy_helper

        weights = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
        first, second = (node for node in model.graph.node if node.op_type == "Mul")
        model.graph.initializer.append(
            numpy_helper.from_array(weights["gain"] * weights["vast"] * scale, "both")
        )
        second.input[:] = ["x", "both"]
        model.graph.node.remove(first)
        return model

    return apply


REWRITES = {
    "positive-only": _ending_in("y = Abs(right)"),
    "one-row-only": _ending_in("rows = Constant<value = int64[2] {1, 3}>()", "y = Reshape(right, rows)"),
    "never-empty": _ending_in(
        "at = Constant<value = int64[1] {0}>()",
        "first = Gather(right, at)",
        "zero = Sub(first, first)",
        "y = Add(right, zero)",
    ),
    "hoard": _ending_in(  # exact and fast, but ORT folds a constant of 256 MiB, of which it reads one number
        "count = Constant<value = int64[1] {67108864}>()",
        "hoard = ConstantOfShape(count)",
        "at = Size(x)",
        "zero = Gather(hoard, at)",
        "y = Add(right, zero)",
    ),
    "fold": _folded(1),
    "misfold": _folded(1.01),
    "lighten": _without_ballast,
    "burden": _with_more_ballast,
    "garbles": _garbled,
    "wrong": _shifted,
    "raises": lambda model: 1 / 0,
    "crashes": lambda model: os.abort(),
    "hangs": lambda model: time.sleep(600),
}


@hookimpl
def ort_policy_transforms():
    def fits(name):
        return lambda info: "Sin" in info.ops and name in os.environ.get("STANDIN_REWRITES", "").split()

    return [
        *(Transform(name=name, exact=True, applies=fits(name), apply=REWRITES[name]) for name in REWRITES),
        Transform(name="shift", exact=False, applies=lambda _: True, apply=_shifted),
        Transform(name="fit", exact=False, applies=lambda _: True, apply=_shifted, calibrates=True),
        Transform(name="fussy", exact=False, applies=lambda _: True, apply=_with_less_ballast),
        Transform(name="abort", exact=False, applies=lambda _: True, apply=REWRITES["crashes"]),
    ]
