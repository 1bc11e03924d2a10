"""`diff` against published releases, and against the hosts' reports."""

import json

from policy_engine.fleet import reports
from tests.support.commands import cli, write_files

PLAIN = "version: 1\nrules: [{id: rest, prefer: [cpu]}]"
SPECIAL = PLAIN.replace("[{", "[{id: special, match: %s, prefer: [cpu], measure: false}, {")


def test_either_side_may_be_a_release_that_is_verified(fleet):
    def diff(*sides, key="ops.pub"):
        return cli("diff", *sides, "--store", "store", "--trust", key)

    fleet.publish("", text=SPECIAL % "{label.site: a}")
    fleet.publish("", text=PLAIN)
    assert "has no canary" in diff("canary", "p.yaml").stderr
    fleet.publish("", "--canary", "5%", text=SPECIAL % "{model.name: a}")
    statuses = {
        ("stable", "p.yaml"): 1,
        ("p.yaml", "Canary"): 0,
        ("r2", "stable"): 0,
        ("r1", "r2"): 1,
        ("r9", "stable"): 2,
        ("p.yaml", "p.yaml"): 2,
    }
    assert {sides: diff(*sides).exit_code for sides in statuses} == statuses
    assert "rule special -> rule rest" in diff("r1", "stable").stdout
    assert "add --store" in cli("diff", "stable", "p.yaml").stderr
    cli("fleet", "keygen", "--out", "other")
    assert "no signature by a trusted key" in diff("stable", "p.yaml", key="other.pub").stderr
    for file in (fleet.folder / "store/files").iterdir():
        file.write_text(PLAIN + " ")
    result = diff("stable", "p.yaml")
    assert (result.exit_code, "was edited" in result.stderr) == (2, True)


def test_a_host_counts_once_by_the_names_of_its_models(tmp_path, monkeypatch):
    def report(*names):
        outcomes = tuple(reports.Outcome(name, "w", "passed") for name in names)
        return reports.to_bytes(reports.Report(1, {}, "r1", outcomes)).decode()

    def diff(match):
        write_files(tmp_path, {"old.yaml": PLAIN, "new.yaml": SPECIAL % match})
        result = cli("diff", "old.yaml", "new.yaml", "--fleet", "hosts", "--json")
        return json.loads(result.stdout)[0]["hosts"], result.stderr

    monkeypatch.chdir(tmp_path)
    hosts = [report("a", "b"), report("B", "c"), report("c"), report()]
    write_files(tmp_path, {f"hosts/{number}.report.json": text for number, text in enumerate(hosts)})
    count, said = diff("{model.name: [a, b]}")
    assert (count, "2 of 4 hosts" in said, "model.name, which is unknown for 1 host" in said) == (
        2,
        True,
        True,
    )
    count, said = diff("{model.quantized: true}")
    assert (count, "model.quantized, which is unknown for 4 hosts" in said) == (0, True)
