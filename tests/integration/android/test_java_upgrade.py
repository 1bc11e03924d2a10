"""An app that is built with today's export starts on the files that a released export saved."""

import pytest

from tests.integration.android import jvm
from tests.support.commands import cli
from tests.support.releases import COMMITS, FIRST, FIXTURES, MODEL, PHONE, SECOND, copy_of

pytestmark = pytest.mark.external


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return jvm.App(tmp_path_factory.mktemp("app"), FIXTURES / SECOND / "phone/policy.yaml")


@pytest.fixture
def upgraded(app, tmp_path):
    """Returns a function that starts the app on a folder of that commit, and takes some steps."""

    def install(commit, folder):
        saved = copy_of(commit, f"phone/{folder}", tmp_path / "saved")
        return lambda *steps: app.run("Drive", MODEL, saved, "1,3,8,8", *PHONE, *steps)

    return install


def test_a_choice_that_names_its_model_serves_at_once(upgraded):
    assert upgraded(SECOND, "chosen")("open") == ["open single tuned"]


def test_a_choice_of_an_unknown_model_does_not_serve_unchecked(upgraded):
    assert upgraded(FIRST, "chosen")("open") == ["open cpu untuned"]


def test_a_choice_of_an_unknown_model_is_kept_after_its_own_trial(upgraded):
    lines = upgraded(FIRST, "chosen")("tune", "open")
    assert lines[:2] == ["single chosen", "no-arena skipped"]
    assert lines[-1] == "open single tuned"


def test_a_choice_carries_over_only_once(upgraded):
    start = upgraded(FIRST, "chosen")
    start("tune")
    assert "no-arena skipped" not in start("forget", "tune")


@pytest.mark.parametrize("commit", COMMITS)
def test_a_candidate_that_crashed_is_not_tried_again(upgraded, commit):
    assert upgraded(commit, "crashed")("tune")[0] == "single crashed"


@pytest.mark.parametrize("commit", COMMITS)
def test_forget_drops_a_crash(upgraded, commit):
    assert upgraded(commit, "crashed")("forget", "tune")[0] == "single chosen"


@pytest.mark.parametrize("commit", COMMITS)
def test_a_later_build_drops_a_crash(upgraded, commit):
    start = upgraded(commit, "crashed")
    start("open")
    assert start("android.fingerprint=build2", "tune")[0] == "single chosen"


def test_a_rules_file_with_a_former_key_is_taken(app, tmp_path):
    rules = FIXTURES / SECOND / "phone/policy.rules"
    assert "(former " in rules.read_text()
    assert app.run("Remote", MODEL, tmp_path, *PHONE, rules, "state") == ["taken", "phones null"]


def test_saved_rules_stay_in_force_whatever_options_they_have(app, tmp_path):
    built_in = cli("export", "--format", "java-rules", "--policy", FIXTURES / SECOND / "phone/policy.yaml")
    saved = cli("export", "--format", "java-rules", "--policy", "builtin:android")
    (tmp_path / f"ort-policy-{built_in.stdout.split()[2]}.rules").write_text(saved.stdout)
    assert app.run("Remote", MODEL, tmp_path, *PHONE, "state") == ["nnapi null"]


@pytest.mark.parametrize("commit", COMMITS)
def test_every_public_member_is_still_there(app, commit):
    released = (FIXTURES / commit / "phone/api.txt").read_text().splitlines()
    assert set(released) <= set(app.public_api())
