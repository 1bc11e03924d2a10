import onnxruntime as ort
import pytest

from policy_engine.errors import PolicyEngineError
from policy_engine.policy.parser.session_settings import ATTRIBUTES, doubts_about, read_overrides
from policy_engine.types.declarations import Settings


def test_overrides_take_python_values_and_ort_enums():
    session = {
        "graph_optimization_level": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
        "enable_mem_pattern": False,
    }
    assert read_overrides({"session": session, "config": {"session.disable_prepacking": True}}) == Settings(
        session={"graph_optimization_level": "all", "enable_mem_pattern": False},
        config={"session.disable_prepacking": "1"},
    )
    assert read_overrides(None) == Settings()


@pytest.mark.parametrize("text", ["true", "maybe", " 1", ""])
def test_an_applications_config_text_stays_as_written(text):
    config = {"session.disable_prepacking": text}
    assert read_overrides({"config": config}).config == config


def test_a_config_text_that_ort_does_not_know_is_doubted():
    (doubt,) = doubts_about({"session.disable_prepacking": "true"})
    assert "knows only '0' and '1'" in doubt


def test_every_attribute_exists_in_ort():
    assert set(ATTRIBUTES) <= set(dir(ort.SessionOptions))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"sesion": {}}, "did you mean 'session'"),
        ({"session": []}, "expected a dict"),
        ({"session": {"intra_op_num_threads": -1}}, "at least 0"),
        ({"session": {"optimized_model_filepath": "x"}}, "write files"),
        ({"config": {"session.disable_prepacking": 2}}, "true or false"),
        ({"config": {"session.intra_op_num_threads": 2}}, "attribute intra_op_num_threads"),
        ({"config": {"ep.context_enable": 1}}, "engine manages"),
        ({"config": {"ep.cudaexecutionprovider.user_compute_stream": 1}}, "pointer"),
    ],
)
def test_bad_overrides_are_refused(overrides, message):
    with pytest.raises(PolicyEngineError, match=message):
        read_overrides(overrides)
