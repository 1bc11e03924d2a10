import json

import pytest

from policy_engine.wording import format_duration, format_figure
from tests.support.commands import cli
from tests.support.pages import HOSTILE, Page


def test_the_page_has_every_part_and_names_stay_text(conv_model, policy_of, tmp_path):
    standins = {"slow": {"sleep_ms": 30}, "wrong": {"error": 1}, "dead": {"on_open": "abort"}}
    policy = policy_of(["cpu", *standins], standins, id=HOSTILE, require={"max_p95": "25ms"})
    flags = ["--name", HOSTILE, "--label", f"{HOSTILE}={HOSTILE}", "--workers", 1024, "--json"]
    result = cli("tune", conv_model, "--policy", policy, "--html", tmp_path / "out/page.html", *flags)
    page = Page(tmp_path / "out/page.html")
    assert "script" not in page.tags
    assert sum(HOSTILE in text for text in page.texts) == 6
    assert (
        page.tags.count("circle")
        == sum(bool(each["quantiles_ms"]) for each in json.loads(result.stdout)["trials"])
        == 2
    )
    assert {"at most 25 ms", "Conv", "crashed", "cpu.usable", "1 ✗"} <= set(page.texts)


@pytest.mark.parametrize("rule", [{"prefer": ["cpu"], "measure": False}, {"prefer": ["nnapi"]}])
def test_a_decision_without_figures_has_a_page_too(conv_model, policy_of, tmp_path, rule):
    cli("tune", conv_model, "--policy", policy_of(**rule), "--html", tmp_path / "page.html")
    assert "svg" not in Page(tmp_path / "page.html").tags


def test_a_long_time_has_no_exponent():
    times = [format_duration(each) for each in (0.01234, 998, 999.7, 1003, 2e6)]
    assert times == ["0.0123 ms", "998 ms", "1 s", "1 s", "2000 s"]
    assert [format_figure(each) for each in (12.345678, 9999.7, 123456.7)] == ["12.35", "10000", "123457"]
