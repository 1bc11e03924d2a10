"""Spells out the activations that NNAPI lacks in operators that it has."""

from typing import Any

HARD_ACTIVATIONS = ("HardSigmoid", "HardSwish")
_BOUNDS_AS_INPUTS = 11  # Clip's opset


def lower_hard_activations(model: Any) -> Any:
    """Return the model with each `clip(a * x + b, 0, 1)` as `clip(6a * x + 6b, 0, 6) / 6`.

    NNAPI has no clip to [0, 1], but it has ReLU6. The result is None where nothing changes.
    """
    import numpy as np
    from onnx import helper, numpy_helper

    graph, nodes = model.graph, []
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))

    def add(op: str, output: str, *inputs: str | float, **settings: float) -> str:
        names = [
            operand if isinstance(operand, str) else f"{output}/{at}" for at, operand in enumerate(inputs)
        ]
        for name, operand in zip(names, inputs, strict=True):
            if not isinstance(operand, str):
                graph.initializer.append(numpy_helper.from_array(np.array(operand, np.float32), name))
        nodes.append(helper.make_node(op, names, [output], name=output, **settings))  # type: ignore[arg-type]
        return output

    for node in graph.node:
        if node.op_type not in HARD_ACTIVATIONS or node.domain not in ("", "ai.onnx"):
            nodes.append(node)
            continue
        (source,), (result,), is_swish = node.input, node.output, node.op_type == "HardSwish"
        given = {"alpha": 1 / 6 if is_swish else 0.2, "beta": 0.5} | {
            attribute.name: attribute.f for attribute in node.attribute
        }
        value = add("Mul", f"{result}/scaled", source, 6 * given["alpha"])
        value = add("Add", f"{result}/shifted", value, 6 * given["beta"])
        if opset >= _BOUNDS_AS_INPUTS:
            value = add("Clip", f"{result}/clipped", value, 0, 6)
        else:
            value = add("Clip", f"{result}/clipped", value, min=0.0, max=6.0)
        if is_swish:
            value = add("Mul", f"{result}/gated", source, value)
        add("Mul", result, value, 1 / 6)
    if len(nodes) == len(graph.node):
        return None
    graph.ClearField("node")
    graph.node.extend(nodes)
    return model
