import json

import pytest
from msgspec.structs import replace

from policy_engine.cache.traffic_stats import TrafficStats, sum_times
from policy_engine.fleet import reports
from policy_engine.registry.plugins import load_registry
from tests.support.fleet_simulation import outcome, report, traffic
from tests.support.releases import COMMITS, FIXTURES, is_within

REPORT = report("chip", "r1", outcome(), traffic=traffic())
DOCUMENT = json.loads(reports.to_bytes(REPORT))
[DECISION], [SERVED] = DOCUMENT["decisions"], DOCUMENT["traffic"]


def parse(data):
    return reports.parse_report(data, load_registry().vocabulary)


def parse_with(**changes):
    return parse(json.dumps(DOCUMENT | changes).encode())


def test_a_report_reads_back_as_it_was_written():
    assert parse(reports.to_bytes(REPORT)) == REPORT


@pytest.mark.parametrize("commit", COMMITS)
def test_a_released_commits_report_is_read_whole(commit):
    data = (FIXTURES / commit / "fleet/reports" / reports.file_name("early")).read_bytes()
    stored, again = json.loads(data), json.loads(reports.to_bytes(parse(data)))
    stored.pop("facts")  # which of them are declared depends on the plugins
    assert is_within(stored, again)


@pytest.mark.parametrize("data", [None, b"", b"[]", b"\xff", b"[" * 60_000, b'{"version": 1}'], ids=range(6))
def test_a_file_that_is_no_report_is_malformed(data):
    assert parse(data) == reports.Unreadable()


@pytest.mark.parametrize(
    "changes",
    [
        {"version": 2},
        {"time": "now"},
        {"time": 10**400},
        {"facts": {"cpu.cores": []}},
        {"release": 1},
        {"sequence": -1},
        {"decisions": [DECISION | {"status": "great"}]},
        *(
            {"decisions": [DECISION | {"latency_ms": ms}]}
            for ms in (0, float("nan"), float("inf"), "1", True)
        ),
        {"traffic": [SERVED | {"runs": 0}]},
        {"traffic": [SERVED | {"errors": -1}]},
        {"traffic": [SERVED | {"latency_ms": {"9": float("nan")}}]},
        *({"traffic": [SERVED | {"histograms": {"9": bins}}]} for bins in ({"x": 1}, {"9" * 9: 1}, {"1": 0})),
        {"processes": {"abnormal_ends": -1}},
    ],
)
def test_a_wrong_value_makes_a_report_malformed(changes):
    assert isinstance(parse_with(**changes), reports.Unreadable)


def test_a_malformed_report_still_tells_its_host_and_class():
    assert parse_with(version=2, host="a") == ("a", {"soc.model": "chip"})


def test_the_output_of_an_older_hosts_health_check_is_not_passed_on():
    assert parse_with(cause="--health exited with 7: example-password").cause == "--health exited with 7"


def test_an_unknown_key_is_ignored():
    assert parse_with(later=1) == REPORT


def test_an_undeclared_fact_is_left_out():
    assert parse_with(facts={"no.such": 1, "label.site": "a"}).facts == {"label.site": "a"}


def test_a_host_has_one_vote_on_a_model():
    assert len(parse_with(decisions=[DECISION] * 9).decisions) == 1


def test_a_long_text_is_cut():
    assert len(parse_with(decisions=[DECISION | {"error": "x" * 999}]).decisions[0].error) == 300


def test_a_name_need_not_be_valid_unicode():
    assert parse(reports.to_bytes(report("chip", "r1", (), host="\udcff"))).host == "\udcff"


def test_an_identifying_fact_is_not_written():
    assert b"secret" not in reports.to_bytes(report("", "r1", (), facts={"label.serial": "secret"}))


def test_a_report_of_many_models_still_fits():
    many = tuple(reports.Outcome(f"{n}" * 300, "w", "failed", error="e" * 300) for n in range(99))
    assert parse(reports.to_bytes(report("chip", "r1", many, previous_decisions=many))).decisions


def test_histograms_make_room_before_models_do():
    [wide] = traffic(runs={1.2**step: 1000 for step in range(80)})
    many = tuple(replace(wide, model=str(n)) for n in range(reports.MOST_MODELS))
    read = parse(reports.to_bytes(report("chip", "r1", (), traffic=many, previous_traffic=many)))
    assert len(read.traffic) == reports.MOST_MODELS
    assert [bool(read.traffic[at].histograms) for at in (0, -1)] == [True, False]


def test_a_size_has_a_latency_once_it_has_enough_runs():
    timed = sum_times([(1, 0.01, reports.LEAST_RUNS), (2, 0.01, 1)])
    [served] = reports.summarise([TrafficStats("model", "id", 21, 0, *timed)])
    assert served.latency_ms == {"1": 10}
