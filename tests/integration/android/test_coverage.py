import json

import pytest
from onnx import TensorProto

from tests.support import models, testbed
from tests.support.commands import cli
from tests.support.coverage import STATIC, chain


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def phone(write_policy):
    def arguments(level, **more):
        facts = {"os.name": "android", "android.api_level": level, **more}
        return "--facts", write_policy(json.dumps(facts), "phone.json")

    return arguments


def findings(*arguments):
    result = cli("lint", "builtin:android", "--format", "json", *arguments)
    return {finding["code"]: finding for finding in reversed(json.loads(result.stdout))}


def test_situation_2_on_api_25_nnapi_is_listed_and_never_runs(path, phone, write_policy):
    policy = write_policy("version: 1\nrules: [{id: r, prefer: [nnapi, cpu]}]")
    device = phone(25, **{"ort.providers": ["cpu", "nnapi"]})
    arguments = ("explain", "--policy", policy, *device, "--model", chain(path, ["Relu"]))
    explained = json.loads(cli(*arguments, "--json").stdout)
    assert (explained["candidates"], explained["plan"]["excluded"][0]["status"]) == (["cpu"], "denied")
    assert explained["estimates"][0]["taken"] == 0
    assert "never runs anything" in " ".join(cli(*arguments).stdout.split())


def test_situation_3_flags_do_nothing_for_a_float16_model(path, phone):
    model = chain(path, ["Relu", "Tanh", "Sigmoid"], kind=TensorProto.FLOAT16)
    found = findings("--model", model, *phone(31))["low-coverage"]
    assert "by an estimate, npu takes 0 of 3 nodes" in found["message"]
    assert "float16 data" in found["message"]
    assert "USE_FP16 only relaxes float32" in found["help"]


def test_a_model_that_fits_is_only_a_note(conv_model, path, phone):
    found = findings("--model", models.conv(path, shape=STATIC), *phone(31))
    assert [finding["severity"] for finding in found.values()] == ["note"]
    assert "--shape NAME=SIZES" in findings("--model", conv_model, *phone(31))["low-coverage"]["help"]


@pytest.mark.external
@pytest.mark.parametrize("name", ["minilm", "minilm_int8", "ocr_det"])
def test_partitions_agree_with_orts_usability_checker(name, tmp_path):
    from benchmarks.coverage import compare, pinned

    for _, ours, (taken, nodes, partitions) in compare(pinned(name, tmp_path), tmp_path):
        assert abs(ours.partitions - partitions) <= 1
        assert ours.coverage == pytest.approx(taken / nodes, abs=0.1)


@pytest.mark.external
@pytest.mark.parametrize("name", testbed.NAMES)
def test_nnapi_is_rejected_for_the_real_models_as_they_come(name, phone):
    assert "npu takes" in findings("--model", testbed.fetch(name), *phone(31))["low-coverage"]["message"]
