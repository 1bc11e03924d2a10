import numpy as np
import onnxruntime
import pytest

from policy_engine import Engine, ModelError
from tests.support import models

FEED = {"x": np.random.default_rng(0).random((2, 3, 16, 24), np.float32)}


@pytest.mark.parametrize("measure", [{}, False])
@pytest.mark.parametrize(
    ("shape", "external"),
    [
        (("n", 3, "h", "w"), False),
        ((None, 3, None, None), False),
        ((None, 3, None, None), True),
        ((2, 3, "?", "?"), False),
    ],
)
def test_the_session_is_pinned_however_the_sizes_are_named(policy_of, tmp_path, shape, external, measure):
    model = models.conv(tmp_path / "m.onnx", shape=shape, external=external)
    engine = Engine(policy_of(["cpu"], measure=measure), workers=1024)
    session = engine.create_session(model, inputs=FEED, fixed_shapes=True)
    assert session.get_inputs()[0].shape == [2, 3, 16, 24]
    if not external and "?" not in shape:
        wanted = onnxruntime.InferenceSession(model).run(None, FEED)[0]
        np.testing.assert_allclose(session.run(None, FEED)[0], wanted, atol=1e-4)
    assert session.run(None, FEED)[0].shape == (2, 8, 16, 24)


def test_only_a_caller_that_promises_gets_a_pinned_session(policy_of, conv_model):
    engine = Engine(policy_of(["cpu"]), workers=1024)
    engine.decide(conv_model, shapes={"x": [5, 3, 32, 32]}, fixed_shapes=True)
    promised = engine.create_session(conv_model, fixed_shapes=True)
    assert (promised.decision.source, promised.get_inputs()[0].shape[0]) == ("cache", 5)
    assert (
        onnxruntime.InferenceSession(conv_model, promised.decision.session_options()).get_inputs()[0].shape[0]
        == 5
    )
    assert engine.create_session(conv_model).get_inputs()[0].shape[0] == "batch"


def test_a_guess_or_several_shapes_are_no_promise(conv_model):
    with pytest.raises(ModelError, match="needs the sizes of 'x'"):
        Engine().decide(conv_model, fixed_shapes=True)
    feeds = [{"x": np.zeros((n, 3, 32, 32), np.float32)} for n in (1, 2)]
    with pytest.raises(ModelError, match="several"):
        Engine().decide(conv_model, inputs=feeds, fixed_shapes=True)
