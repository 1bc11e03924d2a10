"""A random application sees the same under `ort-policy run` as on plain ORT.

To look into one seed: python -m tests.integration.live.differential SEED --verbose
"""

import itertools
import math

import pytest

from tests.integration.live.differential.comparison import Observation, differences, first_difference
from tests.integration.live.differential.runner import Runner
from tests.integration.live.differential.scenarios import Setup, scenario
from tests.support.commands import run_python


def first_seeds(count, cache, setups=None):
    fitting = (
        seed
        for seed, chosen in enumerate(map(scenario, itertools.count()))
        if chosen.cache == cache and (setups is None or chosen.setup in setups)
    )
    return list(itertools.islice(fitting, count))


# Preparing a cache takes seconds, so these seeds need only two.
SETUPS = (Setup("measured", "external weights", None), Setup("measured, no arena", "one file", None))
SEEDS = [*first_seeds(6, "arrives", SETUPS), *first_seeds(3, "warm", SETUPS), *first_seeds(3, "cold")]


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    return Runner(tmp_path_factory.mktemp("differential"))


@pytest.mark.slow
def test_an_application_sees_no_difference_while_the_engine_acts(runner):
    runner.prepare_caches(SEEDS)
    results = list(runner.compare_all(SEEDS))
    assert not any(result.differences for result in results), "\n".join(map(str, results))
    assert {deed for result in results for deed in result.engine_did} == {"opened on its choice", "switched"}


@pytest.mark.slow
def test_plain_ort_does_not_differ_from_itself(runner):
    results = list(runner.compare_all(SEEDS[:2], launcher=[]))
    assert not any(result.differences for result in results), "\n".join(map(str, results))


def test_the_steps_call_every_public_method_of_a_session():
    code = "import json, onnxruntime; print(json.dumps(dir(onnxruntime.InferenceSession)))"
    public = {name for name in run_python(code) if not name.startswith("_")}
    called = {step.get("method", step["do"]) for seed in range(200) for step in scenario(seed).steps}
    assert public - called == set()


def test_a_seed_always_gives_the_same_scenario():
    code = """
        import json
        from tests.integration.live.differential.scenarios import scenario
        print(json.dumps(scenario(7).steps))
    """
    assert run_python(code) == scenario(7).steps


@pytest.mark.parametrize(
    "got",
    [
        {"y": [1.001]},
        {"y": [math.nan]},
        {"y": [1.0, 1.0]},
        {"y": [1.0], "z": 0},
        {},
        {"raised": "Fail"},
        None,
    ],
)
def test_another_result_is_a_difference(got):
    assert first_difference({"y": [1.0]}, got, "result")


def test_rounding_is_no_difference():
    assert first_difference([1.0, math.nan], [1.0000001, math.nan], "result") is None


@pytest.mark.parametrize(
    ("change", "where"),
    [
        ({"seen": [1, 3]}, "step 1 (fork): result"),
        ({"seen": [1]}, "steps finished"),
        ({"ending": {"status": -6}}, "ending['status']"),
        ({"seconds_to_exit": 10}, "seconds to exit"),
    ],
)
def test_a_difference_names_its_place(change, where):
    plain = Observation([1, 2], {"status": 0}, 0.1, "", set())
    [difference] = differences([{"do": "run"}, {"do": "fork"}], plain, plain._replace(**change))
    assert difference.where == where
