import os

import numpy as np
import onnx
import onnxruntime
import pytest

from policy_engine import ModelError, create_session
from policy_engine.model.inspection import inspect_model
from tests.support import environments, models, testbed
from tests.support.commands import command, run_python, statuses


def converted(model, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "model.ort")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(model, options)
    return folder / "model.ort"


def test_an_ort_model(conv_model, tmp_path):
    model, feeds = converted(conv_model, tmp_path), {"x": np.ones((2, 3, 32, 32), np.float32)}
    assert inspect_model(model)._replace(size=0, ort_format=False) == inspect_model(conv_model)._replace(
        size=0
    )
    right = onnxruntime.InferenceSession(conv_model).run(None, feeds)[0]
    for form, source in ((model, "measured"), (model.read_bytes(), "cache")):
        session = create_session(form, workers=1024)
        assert (session.decision.source, statuses(session.decision)["cpu"]) == (source, "chosen")
        np.testing.assert_allclose(session.run(None, feeds)[0], right, atol=1e-5)
    with pytest.raises(ModelError, match="cannot be pinned"):
        create_session(model, inputs=feeds, fixed_shapes=True)


def test_a_truncated_ort_model(conv_model, tmp_path):
    whole = converted(conv_model, tmp_path).read_bytes()
    for end in (9, 100, len(whole) // 2, len(whole) - 40):
        with pytest.raises(ModelError):
            create_session(whole[:end], workers=1024)


@pytest.mark.external
def test_a_real_ort_model_is_measured_on_another_provider(tmp_path):
    model = converted(testbed.fetch("ocr_det"), tmp_path)
    result = command("tune", model, "--shape", "x=1,3,96,96", "--json", env=environments.with_openvino())
    assert result.returncode == 0, result.stderr
    assert '"coverage": 1.0' in result.stdout


@pytest.mark.external
def test_a_model_over_2_gb_with_external_data(tmp_path, policy_of):
    rows, width = 2**19 + 2**16, 1024
    nodes = [onnx.helper.make_node("Gather", ["table", "x"], ["y"])]
    path = models.save(
        tmp_path / "big.onnx", nodes, [("x", models.INT64, (8,))], [("y", models.FLOAT, (8, width))]
    )
    model = onnx.load(path)
    table = model.graph.initializer.add(
        name="table", data_type=models.FLOAT, dims=(rows, width), data_location=1
    )
    table.external_data.add(key="location", value="big.data")
    onnx.save(model, path)
    with open(tmp_path / "big.data", "wb") as file:  # sparse, with one row past the 2 GiB mark
        file.seek((rows - 1) * width * 4)
        file.write(np.full(width, 5, np.float32).tobytes())
    assert os.path.getsize(tmp_path / "big.data") > 2**31
    code = """
        import json, sys, numpy as np
        from policy_engine import create_session
        feeds = {"x": np.full(8, int(sys.argv[3]))}
        session = create_session(sys.argv[1], sys.argv[2], inputs=feeds)
        print(json.dumps([session.decision.source, float(session.run(None, feeds)[0].mean())]))
    """
    assert [run_python(code, path, policy_of(["cpu"]), rows - 1) for _ in range(2)] == [
        ["measured", 5],
        ["cache", 5],
    ]
