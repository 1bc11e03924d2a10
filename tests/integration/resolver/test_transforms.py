"""Rewrites are raced like variants. Lossy models run only where a policy names and bounds them."""

import re
import shutil

import numpy as np
import onnxruntime
import pytest

from policy_engine import Engine, ModelError, NoCandidateError
from policy_engine.model.timed_feeds import pick_timed
from policy_engine.runtime.compiled import signature_of
from policy_engine.tuning.benchmark import WorkerBenchmark
from tests.support import models, transforming
from tests.support.commands import cli, run_python, statuses, trial_of

pytestmark = pytest.mark.slow

FEED = {"x": np.float32([[1, 2, 3]])}
CLOSE = {"min_cosine": 0.99}


@pytest.fixture
def model(tmp_path, install_plugin):
    install_plugin("transforming_plugin", transforming.SOURCE)
    return models.with_ballast(tmp_path / "m.onnx")


@pytest.fixture
def start(model, policy_of, monkeypatch):
    def start(rewrites="", prefer=("cpu",), inputs=FEED, cached_only=False, **rule):
        monkeypatch.setenv("STANDIN_REWRITES", rewrites)
        engine = Engine(policy_of(list(prefer), **rule), workers=1024, cached_only=cached_only)
        return engine.create_session(model, inputs=inputs)

    return start


def applied(session):
    return list(trial_of(session.decision, session.decision.candidate).transforms)


def answer(session):
    return session.run(None, FEED)[0][0].tolist()


def test_a_rewrite_that_wins_is_cached_shows_the_original_and_is_made_again(
    start, model, cache_dir, tmp_path
):
    for source in ("measured", "cache"):
        session = start("lighten")
        assert (session.decision.source, applied(session), answer(session)) == (
            source,
            ["lighten"],
            [2, 6, 12],
        )
        assert signature_of(session) == signature_of(onnxruntime.InferenceSession(model))
    code = """
        import json, sys
        from policy_engine import create_session
        path = create_session(*sys.argv[1:], workers=1024)._model_path
        heavy = {"onnx", "policy_engine.tuning.builder"} & {*sys.modules}
        print(json.dumps([path != sys.argv[1], sorted(heavy)]))
    """
    assert run_python(code, model, tmp_path / "policy.yaml") == [True, []]
    for file in cache_dir.glob("*/compiled/*/model.onnx"):
        file.write_bytes(file.read_bytes().replace(np.float32(3).tobytes(), np.float32(9).tobytes()))
    session = start("lighten", cached_only=True)
    assert (applied(session), answer(session)) == ([], [2, 6, 12])
    session = start("lighten", inputs=None)
    assert (session.decision.source, applied(session), answer(session)) == ("cache", ["lighten"], [2, 6, 12])


def test_a_rewrite_that_does_harm_is_left_out(start):
    assert applied(start("lighten burden", measure={"effort": "normal"})) == ["lighten"]


def test_a_wrong_rewrite_is_not_kept_even_where_the_policy_checks_nothing(start, cache_dir):
    session = start("wrong", require={"accuracy": False})
    assert (applied(session), session.decision.trials[0].variants) == ([], {"wrong": None})
    assert "The rewrite wrong was left out on cpu: output" in session.decision.explain()
    assert not list(cache_dir.glob("*/compiled/*.tmp"))


def test_a_wrong_rewrite_does_not_take_a_right_one_with_it(start):
    assert applied(start("lighten garbles")) == ["lighten"]


def test_a_rewrite_that_takes_much_memory_says_so(start):
    session = start("hoard")
    assert applied(session) == ["hoard"]
    assert "The rewrites raise the session's memory from" in session.decision.explain()
    assert "raise the session's memory" not in start("lighten", measure={"timeout": "99s"}).decision.explain()


def test_a_rewrite_obeys_max_memory(start):
    session = start("hoard", require={"max_memory": "256MiB"})
    assert (session.decision.candidate, applied(session)) == ("cpu", [])
    assert "The rewrite hoard was left out on cpu" in session.decision.explain()


def test_a_rewrite_obeys_the_free_memory_of_the_host(start, monkeypatch):
    monkeypatch.setattr("policy_engine.tuning.benchmark.available_memory", lambda _: 2**27)
    session = start("hoard")
    assert (applied(session), session.decision.provisional) == ([], True)
    assert "MiB more than the original, and 128 MiB are free" in session.decision.explain()


def test_a_losing_model_is_deleted_before_the_next_is_tried(start, cache_dir, monkeypatch):
    stored, measure = [], WorkerBenchmark.measure

    def counting(*arguments):
        outcome = measure(*arguments)
        stored.append(len(list(cache_dir.glob("*/compiled/*/model.onnx"))))
        return outcome

    monkeypatch.setattr(WorkerBenchmark, "measure", counting)
    start("garbles burden")
    assert stored == [1, 1, 1]  # the original, as the rewriting worker keeps it


def test_rewrite_false_tries_none(start):
    assert start("lighten", measure={"rewrite": False}).decision.trials[0].variants == {}


@pytest.mark.parametrize("fault", ["raises", "crashes", pytest.param("hangs", marks=pytest.mark.external)])
def test_a_broken_rewrite_costs_only_itself(start, fault):
    session = start(f"lighten {fault}", measure={"timeout": "10s"})
    assert applied(session) == ["lighten"]
    assert f"The rewrite {fault} was left out" in session.decision.explain()
    assert bool(re.search(r"Error at \w+\.py:\d+: ", session.decision.explain())) == (fault == "raises")


def lossy(accuracy=CLOSE, **keys):
    return {"provider": "cpu", "accuracy": accuracy, **keys}


def test_a_lossy_transform_waits_for_real_inputs_and_is_held_to_its_bound(start, model):
    candidates = {"small": lossy(transform="shift"), "strict": lossy({"rtol": 1e-3}, transform="shift")}
    rule = {"prefer": ["cpu", *candidates], "candidates": candidates}
    seeded = start(inputs=None, **rule).decision
    assert (statuses(seeded)["small"], seeded.provisional) == ("skipped", False)
    session = start(**rule)
    assert statuses(session.decision) == {"cpu": "slower", "small": "chosen", "strict": "wrong_output"}
    assert answer(session) == pytest.approx([2.02, 6.06, 12.12])
    assert trial_of(session.decision, "small").cosine == pytest.approx(1)
    assert answer(onnxruntime.InferenceSession(model, session.decision.session_options())) == [2, 6, 12]


def test_a_lossy_transform_that_crashes_or_is_not_measured_gives_way(start):
    rule = {"prefer": ["small", "cpu"], "candidates": {"small": lossy(transform="abort")}}
    assert statuses(start(**rule).decision) == {"small": "crashed", "cpu": "chosen"}
    assert statuses(start(measure=False, **rule).decision) == {"small": "skipped", "cpu": "chosen"}


def test_a_lossy_transform_that_fails_after_a_rewrite_leaves_it_to_other_candidates(start):
    rule = {"prefer": ["cpu", "small"], "candidates": {"small": lossy(transform="fussy")}}
    decision = start("lighten", **rule).decision
    assert list(trial_of(decision, "cpu").transforms) == ["lighten"]
    assert "No rewrite was tried on small: fussy" in decision.explain()


def test_samples_that_calibrate_do_not_judge(start, tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_SAMPLES", str(tmp_path / "seen"))
    rule = {
        "prefer": ["cpu", "small"],
        "candidates": {"small": lossy({"atol": 1, "rtol": 0}, transform="fit")},
    }
    assert "needs 8 samples" in trial_of(start(**rule).decision, "small").reason
    # Only the even ones are large enough to miss the bound.
    samples = [{"x": np.full((1, 3), size, np.float32)} for size in (100, 1, 200, 2, 300, 3, 400, 4)]
    assert start(inputs=samples, **rule).decision.candidate == "small"
    assert (tmp_path / "seen").read_text() == "100 200 300 400"
    shutil.rmtree(tmp_path / "cache/ort-policy/compiled")
    lost = start(inputs=None, **rule).decision
    assert (lost.candidate, lost.provisional) == ("cpu", True)


def test_a_sibling_file_is_measured_again_when_it_changes(start, tmp_path):
    rule = {"prefer": ["cpu", "shipped"], "candidates": {"shipped": lossy(model="{stem}_lite.onnx")}}
    assert "no m_lite.onnx" in trial_of(start(**rule).decision, "shipped").reason
    models.with_ballast(tmp_path / "m_lite.onnx", (2, 3, 4.25), ballast=False)
    assert [(each.decision.source, answer(each)) for each in (start(**rule), start(**rule))] == [
        ("measured", [2, 6, 12.75]),
        ("cache", [2, 6, 12.75]),
    ]
    models.with_ballast(tmp_path / "m_lite.onnx", (9, 1, 1), ballast=False)
    assert statuses(start(**rule).decision)["shipped"] == "wrong_output"
    shutil.copy(models.conv(tmp_path / "other.onnx", shape=(1, 3, 4, 4)), tmp_path / "m_lite.onnx")
    assert start(**rule).decision.candidate == "cpu"


def test_without_a_way_to_run_the_original_there_are_no_options_for_it(start):
    decision = start(
        prefer=["small"], candidates={"small": lossy(transform="shift")}, on_failure="error"
    ).decision
    with pytest.raises(NoCandidateError, match="create_session"):
        decision.session_options()


def test_many_samples_are_all_checked_and_a_few_are_timed(policy_of, conv_model, tmp_path):
    (tmp_path / "samples").mkdir()
    for size in range(1, 13):
        np.savez(tmp_path / f"samples/{size:02}.npz", x=np.ones((size, 3, 32, 32), np.float32))
    np.savez(tmp_path / "odd.npz", x=-1000 * np.ones((5, 3, 32, 32), np.float32))
    policy = policy_of(["fickle", "cpu"], {"fickle": {"wrong_below": -100}})
    inputs = [tmp_path / "samples", tmp_path / "odd.npz"]
    cli("tune", conv_model, "--policy", policy, "--workers", 1024, *(f"--inputs={each}" for each in inputs))
    decision = Engine(policy, workers=1024, cached_only=True).decide(conv_model, inputs=inputs)
    assert "on feed 13" in trial_of(decision, "fickle").reason
    cpu = trial_of(decision, "cpu")
    assert [each["shapes"]["x"][0] for each in cpu.by_shape] == [3, 6, 10, 12]
    assert cpu.latency_ms == pytest.approx(sum(each["latency_ms"] * each["weight"] for each in cpu.by_shape))
    assert (
        Engine(policy, workers=1024).decide(conv_model, inputs=inputs, weights=range(13)).source == "measured"
    )


def test_weights_decide_which_sizes_are_timed():
    shapes = [{"x": [size]} for size in range(1, 11)]
    assert pick_timed(shapes, [0.91, *[0.01] * 9]) == ((0, 9), pytest.approx((0.95, 0.05)))
    assert pick_timed(shapes[:2], None) == ((0, 1), (0.5, 0.5))


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, float("nan")], "ab"])
def test_bad_weights(conv_model, weights):
    with pytest.raises(ModelError, match="`weights`"):
        Engine().decide(conv_model, inputs=[{"x": np.ones((1, 3, 32, 32), np.float32)}] * 2, weights=weights)
