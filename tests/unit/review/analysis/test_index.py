import json
import re
import tracemalloc

import pytest

from policy_engine.review.analysis import index
from policy_engine.review.analysis.logic import Logic, space_of
from tests.support.commands import cli
from tests.unit.policy.support import VOCABULARY, load


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_analysis_takes_memory_in_line_with_the_policy():
    def peak(count):
        rules = "".join(f"- {{id: {n}, match: {{soc.model: sm{n}}}, prefer: [cpu]}}\n" for n in range(count))
        policy = load(f"version: 1\nrules:\n{rules}")
        tracemalloc.start()
        try:
            Logic(policy, VOCABULARY, space_of([policy], VOCABULARY))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(4000) < 4.6 * peak(1000)


def test_replayed_masks_give_the_same_findings_as_saved_ones(write_policy, monkeypatch):
    rules = [
        {"id": n, "match": {"soc.model": f"sm{n % 53}", "cpu.cores": {"gte": n % 7}}, "prefer": ["cpu"]}
        for n in range(120)
    ]
    policy = write_policy(json.dumps({"version": 1, "rules": rules}, indent=1))
    saved = cli("lint", policy).stdout
    monkeypatch.setattr(index, "_BYTES_A_FLIP", 1)
    assert cli("lint", policy).stdout == saved
    hidden = [n for n in range(120) if any(earlier % 7 <= n % 7 for earlier in range(n % 53, n, 53))]
    assert re.findall(r"rule (\d+) never wins", saved) == list(map(str, hidden))
