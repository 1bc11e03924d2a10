"""The default policy on five real models, with OpenVINO as the other provider."""

import numpy as np
import onnx
import onnxruntime
import pytest

from policy_engine.tuning.accuracy import compare, right_answer
from policy_engine.tuning.figures import Item, cosine
from policy_engine.types.plan import Accuracy
from tests.support import environments, testbed
from tests.support.commands import run_python

pytestmark = pytest.mark.external

DECIDE = """
    import json, sys
    import numpy as np
    from policy_engine import create_session
    from tests.support import testbed
    feeds = testbed.feeds(sys.argv[1])
    if sys.argv[2:]:
        feeds["scales"] = np.float32([0.667, 1, 0.8])
    session = create_session(testbed.fetch(sys.argv[1]), inputs=feeds)
    session.run(None, feeds)
    print(json.dumps(session.decision.to_dict()))
"""


def decide(*arguments):
    decision = run_python(DECIDE, *arguments, env=environments.with_openvino())
    return decision, {trial["candidate"]: trial for trial in decision["trials"]}


@pytest.mark.parametrize("name", testbed.cases(testbed.NAMES))
def test_the_winner_is_proven_and_then_cached(name):
    decision, trials = decide(name)
    assert decision["source"] == "measured"
    cpu, openvino = trials["cpu"], trials["openvino"]
    assert openvino["status"] != "unavailable"
    assert openvino["reason"]
    faster = openvino["status"] in ("chosen", "not_preferred") and openvino["cost"] * 1.05 < cpu["cost"]
    assert decision["candidate"] == ("openvino" if faster else "cpu")
    if name == "minilm_int8":
        assert openvino["status"] == "wrong_output"
    if name == "ocr_det":
        assert openvino["coverage"] == 1
    again, _ = decide(name)
    assert (again["source"], again["candidate"]) == ("cache", decision["candidate"])


@pytest.mark.long
def test_speech_of_random_length_is_handled():
    decision, trials = decide("piper", "random")
    assert any("random" in note for note in decision["notes"])
    assert all(trial["status"] != "wrong_output" for trial in trials.values())


@pytest.mark.parametrize("size", [96, 160, 320])
def test_an_exact_sigmoid_passes_on_a_page_without_text(size):
    model = onnx.load(testbed.fetch("ocr_det"))
    model.graph.output.add(name=model.graph.node[-1].input[0])
    feed = {"x": np.random.default_rng(0).random((1, 3, size, size), np.float32)}
    rounded, logits = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    exact = (1 / (1 + np.exp(-logits.astype(np.float64)))).astype(np.float32)
    assert compare([right_answer([{"y": rounded}])], [{"y": exact}], Accuracy()).fault is None
    assert cosine(Item(rounded[0], exact[0]), Accuracy()) >= 0.9999
