import pytest
from onnx import helper

from tests.support import environments, models
from tests.support.commands import run_python

PROGRAM = """
    import sys
    from onnxruntime_extensions import get_library_path
    from policy_engine import create_session

    session = create_session(sys.argv[1], custom_ops=get_library_path())
    assert session.decision.source == "measured"
    print(session.run(None, {"x": [-2.0] * 4})[0].sum())
"""


@pytest.mark.external
def test_a_model_with_the_operators_of_onnxruntime_extensions_is_tuned(tmp_path):
    node = helper.make_node("NegPos", ["x"], ["y", "z"], domain="ai.onnx.contrib")
    x, y, z = ((name, models.FLOAT, (4,)) for name in "xyz")
    model = models.save(tmp_path / "model.onnx", [node], [x], [y, z], opsets=[("ai.onnx.contrib", 1)])
    assert run_python(PROGRAM, model, env=environments.packages("onnxruntime-extensions")) == -8
