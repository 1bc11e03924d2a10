"""What the commands' tables show."""

import pytest

from policy_engine.cli.display import Screen, new_table, plain
from policy_engine.wording import format_objective


def test_a_piped_row_stays_on_one_line(monkeypatch, capsys):
    monkeypatch.delenv("COLUMNS", raising=False)
    name, why, table = "a_long_name_" * 10, "and a long reason " * 10 + "too", new_table("model", "why")
    table.add_row(plain(name), plain(why))
    Screen().print(table)
    assert capsys.readouterr().out.splitlines()[1:] == [f"{name}  {why}"]


def test_a_piped_row_is_not_padded_at_its_end(capsys):
    table = new_table("fact", "value")
    table.add_row(plain("a"), plain("short"))
    table.add_row(plain("b"), plain("a much longer one"))
    Screen().print(table)
    assert capsys.readouterr().out == "fact  value\na     short\nb     a much longer one\n"


@pytest.mark.parametrize(
    ("objective", "figure"),
    [
        ("latency", "2 ms"),
        ("p95", "3 ms"),
        ("cpu_time", "7 ms"),
        ("memory", "64 MiB"),
        ("throughput", "2000 requests/s"),
    ],
)
def test_each_objective_shows_the_figure_that_it_optimized(objective, figure):
    trial = {"latency_ms": 2.0, "p95_ms": 3.0, "cpu_time_ms": 7.0, "memory_bytes": 2**26}
    assert format_objective(trial, {"objective": objective, "concurrency": 4}) == figure
