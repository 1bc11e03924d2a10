"""What gives an accelerator its chance: other forms, later tries, and a GPU to itself. On stand-ins."""

import re

import pytest
import yaml

from policy_engine import Engine, PolicyEngineWarning
from policy_engine.live.checks import has_memory_to_open
from policy_engine.tuning.near_misses import NearMiss, offers
from policy_engine.tuning.worker import WorkerError
from policy_engine.types.plan import Accuracy, Measure
from policy_engine.types.trial import Status, Trial
from tests.support.commands import selection_of, statuses, trial_of


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    (tmp_path / "gpu").mkdir()
    monkeypatch.setenv("STANDIN_GPU", str(tmp_path / "gpu"))
    return tmp_path / "gpu"


def test_a_wrong_form_gives_way_to_a_right_one_and_the_offered_line_admits_it(decide):
    decision = decide(["imprecise"])
    trial = trial_of(decision, "imprecise")
    assert (trial.status, trial.variant, len(trial.variants)) == ("chosen", "error=0.0, sleep_ms=20", 2)
    assert decision.to_dict()["settings"]["options"]["error"] == 0
    needs, offer = decision.notes[:2]
    assert needs.startswith("imprecise needs error=0.0, sleep_ms=20. Without that, output")
    line = re.search(r"ran [\d.]+ times as fast as imprecise, but .* by 0.01 .* the rule `(.*)`", offer)[1]
    assert trial_of(decide(["imprecise"], **yaml.safe_load(line)), "imprecise").variant == ""


def test_what_the_policy_fixes_gets_no_remedy_and_a_slow_near_miss_no_offer(decide):
    fixed = {"fixed": {"provider": "imprecise", "options": {"error": 0.01, "sleep_ms": 9}}}
    decision = decide(["fixed", "cpu"], candidates=fixed)
    assert (statuses(decision)["fixed"], trial_of(decision, "fixed").variants) == ("wrong_output", {})
    assert decision.notes[:-1] == ("fixed may pass in full precision: ask nicely.",)


@pytest.mark.external
def test_a_near_miss_that_is_over_a_limit_gets_no_offer(decide):
    standins = {"slow": {"sleep_ms": 20}, "big": {"error": 0.01, "ballast": 300 * 2**20}}
    decision = decide(["big", "slow"], standins, require={"max_memory": "300MiB"})
    assert statuses(decision) == {"big": "wrong_output", "slow": "chosen"}
    assert "close enough" not in decision.explain()


@pytest.mark.parametrize(
    ("objective", "gain"),
    [("latency", "ran 4.00 times as fast as cpu"), ("memory", "took 25% of the memory of cpu")],
)
def test_an_offer_tells_the_gain_in_the_objective(objective, gain):
    half = Trial(candidate="half", provider="cuda", status=Status.WRONG_OUTPUT, cost=0.2, speedup=0.5)
    winner = Trial(candidate="cpu", provider="cpu", status=Status.CHOSEN, cost=0.8)
    [note] = offers(
        [NearMiss(half, "", Accuracy(min_cosine=0.99), False)], winner, Measure(objective=objective)
    )
    assert note.startswith(f"half {gain}, but")


@pytest.mark.parametrize(
    ("options", "status", "remedies"),
    [({"error": 1.0}, "wrong_output", 1), ({"on_run": "absent"}, "failed", 0)],
)
@pytest.mark.external
def test_an_error_in_a_remedy_is_not_final_and_an_absent_device_gets_none(decide, options, status, remedies):
    decision = decide(["gpu", "cpu"], candidates={"gpu": {"provider": "unlucky", "options": options}})
    trial = trial_of(decision, "gpu")
    assert (trial.status, len(trial.variants), decision.provisional) == (status, remedies, bool(remedies))


@pytest.mark.parametrize(("fault", "provisional"), [("raise", True), ("absent", False)])
def test_an_error_is_final_only_where_there_is_no_device(decide, fault, provisional):
    decision = decide(["gpu", "cpu"], {"gpu": {"on_open": fault}})
    assert (statuses(decision)["gpu"], decision.provisional) == ("unavailable", provisional)


def test_a_library_that_is_installed_later_measures_again(policy_of, conv_model, monkeypatch):
    def source():
        return Engine(policy_of(["standin"]), workers=1024).decide(conv_model).source

    assert [source(), source()] == ["measured", "cache"]
    monkeypatch.setenv("STANDIN_LIBRARY", "10.9")
    assert source() == "measured"


@pytest.mark.parametrize(("first", "second"), [(600, 600), (300, 800)])
def test_sessions_that_do_not_fit_the_gpu_together_are_tried_alone(decide, gpu, first, second):
    standins = {"a": {"vram": first, "sleep_ms": 20}, "b": {"vram": second, "sleep_ms": 2}}
    decision = decide(["a", "b"], standins)
    assert (statuses(decision), decision.provisional) == ({"a": "slower", "b": "chosen"}, False)
    assert (trial_of(decision, "b").device_memory_bytes, "one at a time" in decision.explain()) == (
        second * 2**20,
        True,
    )
    assert has_memory_to_open(None, selection_of(decision))
    (gpu / "1").write_text(str(500 * 2**20))
    with pytest.warns(PolicyEngineWarning, match="GPU memory, and 500 MiB are free"):
        assert not has_memory_to_open(None, selection_of(decision))


def test_the_gpus_memory_counts_for_max_memory(decide, gpu):
    decision = decide(["big", "cpu"], {"big": {"vram": 400}}, require={"max_memory": "400MiB"})
    assert statuses(decision) == {"big": "over_limit", "cpu": "chosen"}


@pytest.mark.parametrize(
    "error",
    [
        "Failed to allocate memory for requested buffer of size 1073741824",
        "CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED",
        "vkAllocateMemory failed with VK_ERROR_OUT_OF_DEVICE_MEMORY",
        "Exception(3) tid(1a2c) 8007000E Not enough memory resources",
        "std::bad_alloc",
    ],
)
def test_running_out_of_memory_has_many_names(error):
    assert WorkerError(None, Status.FAILED, error).is_out_of_memory
    assert not WorkerError(None, Status.FAILED, "index out of range in memory pattern").is_out_of_memory
