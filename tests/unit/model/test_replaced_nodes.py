import numpy as np
import onnx
import onnx_ir as ir
import pytest

from policy_engine.model.ir_files import serialize
from policy_engine.model.replaced_nodes import NEW, isolate
from policy_engine.runtime.ort import import_ort

X = np.float32([1, -2])


def model(body, **weights):
    header = '<ir_version: 9, opset_import: ["" : 17]> g (float[2] x) => (float[2] y)'
    parsed = onnx.parser.parse_model(f"{header} {{ {body} }}")
    parsed.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.float32(v), k) for k, v in weights.items()
    )
    return parsed


def run(model, feed):
    options = import_ort().SessionOptions()
    options.intra_op_num_threads = 1
    session = import_ort().InferenceSession(serialize(model), options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))


def loaded(proto):
    return ir.from_proto(onnx.shape_inference.infer_shapes(proto))


def borders(original, rewritten):
    return isolate(loaded(original), loaded(rewritten))


def old_and_new(original, rewritten):
    """Returns the values that the replacement writes, as the old nodes and as the new ones compute them."""
    reads, writes = isolate(original := loaded(original), rewritten := loaded(rewritten))
    values = run(original, {"x": X})
    new = run(rewritten, {name: values[name] for name in reads})
    return {name: (values[name].tolist(), new[name + NEW].tolist()) for name in writes}


BODY = "a = Abs(x)  b = Mul(a, k)  c = Mul(b, k)  y = Neg(c)"
ORIGINAL = model(BODY, k=2)
FOLDED = "a = Abs(x)  c = Mul(a, both)  y = Neg(c)"


def test_an_unchanged_model_has_no_new_nodes():
    assert borders(ORIGINAL, model(BODY, k=2)).writes == []


def test_the_borders_are_the_originals_values_around_the_new_nodes():
    replacement = borders(ORIGINAL, model("a = Abs(x)  t = Add(a, a)  c = Add(t, t)  y = Neg(c)"))
    assert replacement.reads == ["a"] and replacement.writes == ["c"]


def test_a_node_whose_weight_changed_is_new():
    assert borders(ORIGINAL, model(BODY, k=3)).writes == ["b", "c"]


def test_a_right_rewrite_gives_the_originals_values():
    assert old_and_new(ORIGINAL, model(FOLDED, both=4)) == {"c": ([4, 8], [4, 8])}


def test_a_wrong_rewrite_gives_other_values():
    assert old_and_new(ORIGINAL, model(FOLDED, both=5)) == {"c": ([4, 8], [5, 10])}


def test_an_error_is_not_carried_from_one_new_node_to_the_next():
    rewritten = model("a = Abs(x)  b = Mul(a, wrong)  c = Add(b, b)  y = Neg(c)", wrong=9)
    assert old_and_new(ORIGINAL, rewritten)["c"] == ([4, 8], [4, 8])


def test_a_replacement_can_read_the_input_and_write_the_output():
    assert old_and_new(model("y = Add(x, x)"), model("y = Mul(x, k)", k=2)) == {"y": ([2, -4], [2, -4])}


def test_a_new_subgraph_reads_the_originals_values():
    branch = "b () => (float[2] z) { four = Add(b, b)  z = Identity(four) }"
    guarded = (
        f"flag = Constant<value = bool {{1}}>()  c = If<then_branch = {branch}, else_branch = {branch}>(flag)"
    )
    rewritten = model(f"a = Abs(x)  b = Mul(a, wrong)  {guarded}  y = Neg(c)", wrong=9)
    assert old_and_new(ORIGINAL, rewritten)["c"] == ([4, 8], [4, 8])


def test_an_output_that_became_constant_cannot_be_checked_alone():
    with pytest.raises(ValueError, match="constant"):
        borders(ORIGINAL, model("a = Abs(x)", y=[0, 0]))
