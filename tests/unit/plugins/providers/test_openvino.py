import json
from types import SimpleNamespace

import pytest

from policy_engine_plugins.providers.openvino import PROVIDER as OPENVINO

OPTIONS = {"num_of_threads": 2, "precision": "FP32", "enable_cpu_pinning": False}


def test_the_wheel_gets_properties_in_place_of_the_options_that_it_ignores():
    passed = OPENVINO.translate({**OPTIONS, "load_config": '{"CPU": {"INFERENCE_NUM_THREADS": "1"}}'}, True)
    assert list(passed) == ["load_config"]
    assert json.loads(passed["load_config"]) == {
        "CPU": {
            "INFERENCE_NUM_THREADS": "1",
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_CPU_PINNING": "false",
        }
    }


def test_the_built_in_form_keeps_its_own_options():
    passed = OPENVINO.translate(OPTIONS, False)
    assert (passed["num_of_threads"], passed["precision"], passed["device_type"]) == (2, "FP32", "CPU")


def test_an_option_of_the_other_form_is_refused():
    with pytest.raises(ValueError, match="built-in form only"):
        OPENVINO.translate({"layout": "x"}, True)


def test_the_device_is_picked_by_its_openvino_name():
    cpu, gpu = (SimpleNamespace(ep_metadata={"ov_device": name}) for name in ("CPU", "GPU.0"))
    assert OPENVINO.pick_devices([gpu, cpu], {}, 0) == [cpu]
    assert OPENVINO.pick_devices([gpu, cpu], {"device_type": "gpu"}, 0) == [gpu]
    assert OPENVINO.pick_devices([gpu, cpu], {"device_type": "NPU"}, 0) == []


def test_load_config_wins_over_the_built_in_forms_options():
    options = {"num_of_threads": 8, "load_config": '{"CPU": {"INFERENCE_NUM_THREADS": "3"}}'}
    assert OPENVINO.translate(options, False)["num_of_threads"] == "3"
