"""What each provider takes inside an If or a Loop."""

import onnx
import pytest

from tests.support.coverage import estimate

BRANCHES = """
    y = If({condition}) <
        then_branch = a () => (float[1,4] t) {{ p = Softmax(r)  t = Softmax(p) }},
        else_branch = b () => (float[1,4] e) {{ e = Softmax(r) }}>
"""


def save(path, body):
    text = f"""<ir_version: 9, opset_import: ["" : 17]>
        g (float[1,4] x, bool c, int64 n) => (float[1,4] y) <bool yes = {{1}}> {{ r = Softmax(x) {body} }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


@pytest.fixture
def branching(path):
    return save(path, BRANCHES.format(condition="c"))


def test_nnapi_enters_no_subgraph(branching):
    assert estimate(branching) == (1, 5, 1, ["subgraph", "operator"])


def test_xnnpack_takes_a_partition_in_each_branch(branching):
    assert estimate(branching, "xnnpack") == (4, 5, 3, ["operator"])


@pytest.mark.parametrize(("enabled", "taken"), [(False, 1), (True, 4)])
def test_core_ml_enters_a_subgraph_only_when_told_to(branching, enabled, taken):
    assert estimate(branching, "coreml", options={"EnableOnSubgraphs": enabled})[:2] == (taken, 5)


def test_an_if_on_a_constant_gives_way_to_its_branch(path):
    assert estimate(save(path, BRANCHES.format(condition="yes"))) == (3, 3, 1, [])


def test_a_branch_inside_a_loop_counts(path):
    inner = BRANCHES.format(condition="c").replace("y =", "next =")
    body = f"l (int64 i, bool go, float[1,4] v) => (bool on, float[1,4] next) {{ on = Identity(go) {inner} }}"
    assert estimate(save(path, f"y = Loop(n, c, x) <body = {body}>"), "xnnpack")[:3] == (4, 6, 3)
