"""`fleet advance`, as a timer runs it."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from policy_engine import Engine
from policy_engine.cli.fleet import judge, survey_options
from tests.integration.fleet.test_services import pull, unmeasured
from tests.support.commands import cli

PATIENT, EAGER = ("--bake", "1h"), ("--bake", "0.001s")


def step(fleet, *flags):
    result = fleet.sign("advance", "--reports", "reports", "--steps", "10%, 100%", "--json", *flags)
    move = json.loads(result.stdout)
    return result.exit_code, move["action"], move["share"]


def history():
    shown = cli("fleet", "history", "--store", "store", "--trust", "ops.pub", "--json").stdout
    return [(entry["action"], entry["release"]) for entry in json.loads(shown)["history"]]


@pytest.fixture
def serve(fleet, conv_model):
    def serve(*flags):
        pull(fleet, "host", *flags)
        Engine("host").create_session(conv_model)
        pull(fleet, "host", *flags)

    fleet.publish("", text=unmeasured("a"))
    serve()
    return serve


def test_a_good_release_bakes_at_each_step_and_is_promoted_only_once_a_service_has_run(fleet, serve):
    assert step(fleet) == (0, "none", None)
    fleet.publish("", "--canary", "0%", text=unmeasured("b"))
    assert step(fleet, *EAGER) == (3, "wait", None)  # no host has seen the canary
    for share in (0.1, 1.0):
        serve()
        assert [step(fleet, *PATIENT), step(fleet, *EAGER)] == [(3, "wait", None), (0, "widen", share)]
    pull(fleet)
    assert step(fleet, *EAGER)[:2] == (3, "wait")
    serve()
    assert [step(fleet, *EAGER)[:2] for _ in range(2)] == [(0, "promote"), (0, "none")]
    assert history() == [("promote", "r2"), *[("widen", "r2")] * 2, ("publish", "r2"), ("publish", "r1")]


def test_a_regression_is_withdrawn_at_once_and_only_once(fleet, serve):
    fleet.publish("", text=unmeasured("b"))
    serve()
    fleet.publish("", "--canary", "100%", text=unmeasured("bad"))
    pull(fleet, "host", "--health", "false")
    result = fleet.sign("advance", "--reports", "reports", *PATIENT)
    assert (result.exit_code, result.stdout.startswith("Withdrew r3: ")) == (1, True)
    assert [step(fleet), step(fleet)] == [(0, "none", None)] * 2
    assert (history()[0], fleet.pulled()) == (("withdraw", "r3"), "b")


def test_a_canary_that_arrives_during_the_judging_is_not_moved(fleet, serve, monkeypatch):
    def judge_slowly(*arguments, **keywords):
        fleet.publish("", "--canary", "1%", text=unmeasured("untried"))
        return survey_and_judge(*arguments, **keywords)

    fleet.publish("", "--canary", "100%", text=unmeasured("b"))
    serve()
    survey_and_judge = survey_options.survey_and_judge
    monkeypatch.setattr(survey_options, "survey_and_judge", judge_slowly)
    assert step(fleet, *EAGER) == (3, "wait", None)
    assert history()[0] == ("publish", "r3")


@pytest.mark.parametrize("flags", [(), ("--health", "false")])
def test_a_lost_stores_reports_say_nothing_of_a_new_canary_of_the_same_name(fleet, serve, flags):
    fleet.publish("", "--canary", "100%", text=unmeasured("b"))
    pull(fleet, "host", *flags) if flags else serve()
    shutil.rmtree("store")
    fleet.publish("", text=unmeasured("a"))
    fleet.publish("", "--canary", "100%", text=unmeasured("untried"))
    assert step(fleet, *EAGER) == (3, "wait", None)
    serve()
    assert step(fleet, *EAGER) == (0, "promote", None)


def test_a_timers_canary_within_does_not_stall_a_share_of_all_hosts(fleet, serve):
    fleet.publish("", "--canary", "0.001%", text=unmeasured("b"))
    serve()
    assert step(fleet, *EAGER, "--canary-within", "label.site=fra") == (0, "widen", 0.1)


def test_the_canary_of_an_older_publisher_bakes_from_the_first_look(fleet, serve):
    fleet.publish("", "--canary", "100%", text=unmeasured("b"))
    fleet.forge(lambda manifest: manifest["canary"].pop("since"))
    serve()
    assert [step(fleet, *EAGER)[1] for _ in range(2)] == ["wait", "promote"]


@pytest.mark.parametrize(
    "flags", [("--steps", "50%,10%"), ("--steps", "0%"), ("--steps", ""), ("--reports", "absent")]
)
def test_a_fault_is_never_a_verdict(fleet, flags):
    fleet.publish("a"), fleet.publish("b", "--canary", "5%")
    assert fleet.sign("advance", "--reports", "reports", *flags).exit_code == 2
    assert len(history()) == 2


def test_the_shipped_unit_passes_options_that_exist():
    unit = (Path(__file__).parents[3] / "deploy/ort-policy-advance.service").read_text()
    command = re.search(r"fleet advance (.*)", unit.replace("\\\n", ""))[1].replace("%%", "%")
    assert judge.advance.make_context("advance", shlex.split(command)).params["steps"] == [0.01, 0.1, 0.5]
