from onnx import helper

from policy_engine.model.inspection import count_segments
from tests.support import models


def test_segments_are_counted_along_the_worst_path(tmp_path):
    ops = ["Relu", "Abs", "Sin", "Neg", "Relu", "Sin", "Relu"]
    nodes = [helper.make_node(op, [f"t{n}"], [f"t{n + 1}"]) for n, op in enumerate(ops)]
    model = models.save(
        tmp_path / "m.onnx", nodes, [("t0", models.FLOAT, (1,))], [("t7", models.FLOAT, (1,))]
    )
    assert count_segments(str(model), {}, {"Relu": True, "Sin": False}) == 3
