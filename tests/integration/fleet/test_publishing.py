import json
import shutil
import stat

import pytest

from policy_engine import FleetError
from policy_engine.fleet.keys import load_signer, load_trusted
from policy_engine.fleet.manifest import bucket
from policy_engine.fleet.publisher import Publisher
from policy_engine.fleet.release_store import ReleaseStore
from policy_engine.fleet.storage import Storage
from tests.integration.fleet.conftest import policy
from tests.support.commands import cli, write_files


def test_a_key_is_private_and_never_overwritten(fleet, tmp_path):
    before = (tmp_path / "ops.key").read_bytes()
    assert cli("fleet", "keygen", "--out", "ops").exit_code == 2
    assert ((tmp_path / "ops.key").read_bytes(), stat.S_IMODE((tmp_path / "ops.key").stat().st_mode)) == (
        before,
        0o600,
    )


def test_a_policy_with_errors_is_not_published(fleet, tmp_path):
    write_files(tmp_path, {"p.yaml": policy("a").replace("cpu", "cpus")})
    result = fleet.sign("publish", "p.yaml")
    assert (result.exit_code, "unknown-candidate" in result.stderr, (tmp_path / "store").exists()) == (
        1,
        True,
        False,
    )


@pytest.mark.parametrize("include", ["parts/a.yaml", "policy.yaml", "../common/a.yaml", "../team/a.yaml"])
def test_includes_are_packed(fleet, tmp_path, include):
    write_files(
        tmp_path / "src",
        {"team/main.yaml": f"version: 1\ninclude: {include}", f"team/{include}": policy("part")},
    )
    assert fleet.sign("publish", "src/team/main.yaml").exit_code == 0
    shutil.rmtree(tmp_path / "src")
    assert fleet.pulled() == "part"


def test_a_built_in_policy_is_published_by_name(fleet):
    assert fleet.sign("publish", "builtin:default").exit_code == 0
    assert fleet.pulled() == "default"


def test_rollbacks_go_back_through_what_was_good(fleet):
    for rule in "abc":
        fleet.publish(rule)
    assert fleet.sign("rollback").exit_code == 0
    fleet.publish("d")
    fleet.publish("e", "--canary", "100%")
    seen = [fleet.pulled()]
    for flags in ((), (), (), ("--to", "R3")):
        assert fleet.sign("rollback", *flags).exit_code == 0
        seen.append(fleet.pulled())
    assert seen == list("edbac")
    assert "no release 'r4'" in fleet.sign("rollback", "--to", "r4").stderr


def test_a_canary_goes_to_its_share_and_its_matches_and_only_widens(fleet):
    fleet.publish("old")
    fleet.publish("new", "--canary", "10%", "--canary-match", "label.board=Rare")
    low, middle, high = (
        next(h for h in map(str, range(99)) if a < bucket(h, "r2") < b)
        for a, b in ((0, 0.1), (0.1, 0.5), (0.5, 1))
    )

    def rules():
        return [fleet.pulled("--host-id", host) for host in (low, middle, high)]

    assert rules() == ["new", "old", "old"]
    assert fleet.pulled("--host-id", high, "--label", "board=rare") == "new"
    assert [fleet.sign("promote", "--canary", share).exit_code for share in ("5%", "50", "50%")] == [1, 2, 0]
    assert rules() == ["new", "new", "old"]
    assert [fleet.sign("promote").exit_code for _ in range(2)] == [0, 1]
    assert rules() == ["new"] * 3


def stored(fleet):
    return {path: path.read_bytes() for path in (fleet.folder / "store").rglob("*.json")}


def manifest(fleet):
    return ReleaseStore(Storage("store", 20), load_trusted(["ops.pub"])).current().manifest


def outcome(fleet, line):
    """The exit status, and whether anything was written."""
    before = stored(fleet)
    return fleet.sign(*line.split()).exit_code, stored(fleet) != before


DONE, ALREADY, REFUSED = (0, True), (0, False), (1, False)


def test_a_named_promotion_acts_only_on_that_release_and_only_once(fleet):
    fleet.publish("a")
    fleet.publish("b", "--canary", "5%")
    fleet.publish("c", "--canary", "5%")
    assert [outcome(fleet, f"promote {name}") for name in ("r1", "r2", "r9")] == [REFUSED] * 3
    published = manifest(fleet).canary.since
    fleet.sign("renew")
    assert manifest(fleet).canary.since == published
    assert [outcome(fleet, "promote R3 --canary 50%") for _ in range(2)] == [DONE, ALREADY]
    assert manifest(fleet).canary.since > published
    assert [outcome(fleet, "promote r3") for _ in range(2)] == [DONE, ALREADY]
    fleet.publish("d", "--canary", "5%")
    assert outcome(fleet, "promote r3") == ALREADY


def test_a_named_rollback_acts_only_on_that_release_and_only_once(fleet):
    for rule, *flags in (["a"], ["b"], ["c", "--canary", "5%"], ["d", "--canary", "5%"]):
        fleet.publish(rule, *flags)
    assert [outcome(fleet, f"rollback --from r{n}") for n in (1, 2, 3, 9)] == [REFUSED] * 4
    assert [outcome(fleet, f"rollback --from r{n}") for n in (4, 4, 2, 2, 4)] == [DONE, ALREADY] * 2 + [
        ALREADY
    ]
    assert (outcome(fleet, "rollback --from r2 --to r3"), manifest(fleet).stable.name) == (REFUSED, "r1")


def test_a_doubtful_rollback_warns(fleet):
    for rule, *flags in (["a"], ["b"], ["c", "--canary", "5%"], ["d", "--canary", "5%"]):
        fleet.publish(rule, *flags)
    assert fleet.sign("rollback").stderr == ""
    assert "--from r2" in fleet.sign("rollback").stderr
    for name, doubt in (("r4", "withdrawn"), ("r2", "rolled back"), ("r3", "only a canary")):
        assert (doubt in fleet.sign("rollback", "--to", name).stderr, manifest(fleet).stable.name) == (
            True,
            name,
        )
    fleet.publish("e")
    assert fleet.sign("rollback", "--to", "r3").stderr == ""


@pytest.mark.parametrize("named", ["src", "src/policy.yaml"])
def test_a_policy_whose_tests_fail_is_not_published(fleet, tmp_path, named):
    cases = "version: 1\ncases: [{name: any, facts: {}, expect: {rule: %s}}]"
    other = {"other.yaml": policy("o"), "other.test.yaml": cases % "null"}
    write_files(tmp_path / "src", {"policy.yaml": policy("a"), "policy.test.yaml": cases % "null", **other})
    result = fleet.sign("publish", named)
    assert (result.exit_code, "tests fail" in result.stderr, stored(fleet)) == (1, True, {})
    write_files(tmp_path / "src", {"policy.test.yaml": cases % "a"})
    assert outcome(fleet, f"publish {named}") == DONE


def test_a_publish_with_a_message_is_safe_to_repeat(fleet):
    fleet.publish("a")
    line = "publish p.yaml --canary 5% --message build-7"
    lines = [line, line, "promote r2", line, line.replace("7", "8"), "publish p.yaml", "publish p.yaml"]
    assert [outcome(fleet, command) for command in lines] == [DONE, ALREADY, DONE, ALREADY, *[DONE] * 3]


@pytest.mark.parametrize("flags", ["", " --canary 5%"])
def test_a_retry_does_not_bring_back_what_was_taken_back(fleet, flags):
    fleet.publish("a")
    line = f"publish p.yaml --message build-7{flags}"
    assert [outcome(fleet, command) for command in (line, "rollback --from r2")] == [DONE, DONE]
    retry = fleet.sign(*line.split())
    assert (retry.exit_code, "this is r2, which was taken back" in retry.stderr) == (1, True)
    assert outcome(fleet, line.replace("7", "8")) == DONE


def test_a_damaged_stable_release_stops_a_rollback_but_no_withdrawal(fleet, tmp_path):
    fleet.publish("a"), fleet.publish("b"), fleet.pulled(), fleet.publish("c", "--canary", "100%")
    assert fleet.pulled() == "c"
    shutil.rmtree(tmp_path / "store/files")
    result = fleet.sign("rollback", "--from", "r3")
    assert (result.exit_code, "missing from the store" in result.stderr, fleet.pulled()) == (0, True, "b")
    assert fleet.sign("rollback", "--from", "r2").exit_code == 1


@pytest.mark.parametrize(
    "line",
    [
        "keygen --out",
        "rollback --store store --key ops.key --to",
        "advance --store store --key ops.key --reports",
        "pull --store store --to host --trust",
        "pull --store store --trust ops.pub --to",
    ],
)
def test_an_unset_variable_stands_for_nothing(fleet, line):
    fleet.publish("a"), fleet.publish("b")
    result = cli("fleet", *line.split(), "")
    assert (result.exit_code, "it is empty" in result.stderr) == (2, True)


def test_a_canary_for_a_mistyped_store_makes_no_folder(fleet, tmp_path):
    result = fleet.sign("publish", "builtin:default", "--canary", "5%")
    assert (result.exit_code, (tmp_path / "store").exists()) == (1, False)


def test_a_match_on_a_models_file_name_warns(fleet):
    fleet.publish("a")
    told = [fleet.publish("b", "--canary-match", f"model.name={name}").stderr for name in ("e.ONNX", "e.v2")]
    assert ["may choose no host" in text for text in told] == [True, False]


def test_a_share_is_taken_from_some_hosts_only(fleet):
    fleet.publish("old")
    assert outcome(fleet, "publish p.yaml --canary-within label.site=a") == (2, False)
    fleet.publish("new", "--canary", "50%", "--canary-within", "label.site=a")
    drawn, spared = (next(h for h in map(str, range(99)) if (bucket(h, "r2") < 0.5) == low) for low in (1, 0))

    def rules():
        hosts = ((drawn, "a"), (spared, "a"), (drawn, "b"))
        return [fleet.pulled("--host-id", host, "--label", f"site={site}") for host, site in hosts]

    assert (rules(), manifest(fleet).canary.share) == (["new", "old", "old"], 0.5)
    assert outcome(fleet, "promote --canary-within label.site=b") == DONE
    assert rules() == ["new", "old", "new"]
    fleet.publish("all", "--canary", "5%", "--canary-match", "model.name=a")
    assert outcome(fleet, "promote --canary-within label.site=b") == REFUSED
    assert (
        "only model.name"
        in fleet.sign("promote", "--canary-match", "{not: {model.ops: {contains: conv}}}").stderr
    )


def history(*flags):
    result = cli("fleet", "history", "--store", "store", "--trust", "ops.pub", *flags)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["history"] if "--json" in flags else result.stdout


def test_the_history_tells_who_what_when_and_why(fleet, tmp_path, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ada")
    fleet.publish("a", "--message", "first\x1b[2J")
    fleet.publish("b", "--canary", "5%")
    for line in ("promote --canary 9% --message calm", "renew", "promote", "rollback --message slow"):
        fleet.sign(*line.split())
    entries = history("--json")
    assert [(entry["action"], entry["release"], entry["share"], entry["message"]) for entry in entries] == [
        ("rollback", "r2", None, "slow"),
        ("promote", "r2", None, None),
        ("renew", None, 0.09, None),
        ("widen", "r2", 0.09, "calm"),
        ("publish", "r2", 0.05, None),
        ("publish", "r1", None, "first\x1b[2J"),
    ]
    assert {(entry["user"], *entry["keys"]) for entry in entries} == {
        ("ada", load_trusted(["ops.pub"])[0].keyid)
    }
    assert (history("--json", "--limit", 2), "> first\\x1b[2J" in history()) == (entries[:2], True)
    shutil.copy("store/history/1.json", "store/history/2.json")
    write_files(tmp_path / "store", {"manifest.json": "{", "history/4.json": " " * 2**21})
    assert [entry["sequence"] for entry in history("--json") if entry["fault"]] == [None, 4, 2]
    assert history().count("not verified") == 3


@pytest.mark.parametrize("flags", [[], ["--canary", "5%"]])
def test_a_publish_names_the_canary_that_it_replaces(fleet, flags):
    fleet.publish("a")
    assert fleet.publish("b", "--canary", "5%").stderr == ""
    assert "r3 replaces the canary r2" in fleet.publish("c", *flags).stderr


def test_the_page_tells_of_an_expiry_and_of_whom_a_canary_went_to(fleet, tmp_path):
    def page():
        cli("fleet", "status", "--store", "store", "--trust", "ops.pub", "--html", "f.html")
        return (tmp_path / "f.html").read_text()

    fleet.publish("a")
    said = fleet.publish("b", "--canary-match", "soc.model=rk3588").stdout
    assert 'r2 goes to the hosts that match {"soc.model": "rk3588"}' in said
    assert [text in page() for text in ("as a canary", "to all of", "has expired")] == [True, True, False]
    fleet.forge(lambda manifest: manifest.update(expires="2020-01-01T00:00:00+00:00"))
    assert [text in page() for text in ("has expired", '<header class="warn">')] == [True, True]


def test_a_key_rotates(fleet, tmp_path):
    fleet.publish("a")
    cli("fleet", "keygen", "--out", "keys/new")
    renew = ["fleet", "renew", "--store", "store", "--key", "keys/new.key"]
    assert [cli(*renew).exit_code, cli(*renew, "--trust", "ops.pub").exit_code] == [1, 0]
    assert fleet.pull().exit_code == 1
    assert fleet.pulled("--trust", "keys") == "a"


def test_a_replayed_manifest_is_never_signed_again(fleet, tmp_path):
    for rule in "abc":
        fleet.publish(rule)
    fleet.pulled()
    shutil.copy(tmp_path / "store/history/1.json", tmp_path / "store/manifest.json")
    assert "older than its history" in fleet.sign("renew").stderr
    fleet.publish("d")
    assert fleet.pulled() == "d"


@pytest.mark.parametrize("kind", ["folder", pytest.param("s3", marks=pytest.mark.external)])
def test_two_publishers_cannot_lose_an_update(fleet, request, kind):
    fleet.store = request.getfixturevalue("s3") if kind == "s3" else "store"
    for rule in "ab":  # the first manifest, then a later one
        late = Publisher(
            ReleaseStore(Storage(fleet.store, 20, create=True), []), [load_signer("ops.key")], 60
        )
        fleet.publish(rule)
        with pytest.raises(FleetError, match="another publisher"):
            late.publish({"policy.yaml": policy("late").encode()}, None, ())
        assert fleet.pulled() == rule
    status = cli("fleet", "status", "--store", fleet.store, "--trust", "ops.pub", "--json")
    assert json.loads(status.stdout)["manifest"]["earlier"] == ["r1"]
