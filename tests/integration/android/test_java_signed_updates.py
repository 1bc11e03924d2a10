"""An app that is exported with --trust takes only signed rules, in order, and by a canary's share."""

import json

import pytest

from policy_engine.fleet import keys, trust
from tests.integration.android import jvm
from tests.support import models
from tests.support.commands import cli

pytestmark = pytest.mark.external

OLDER, UNTRUSTED = (
    "the rules are older than this app's",
    "the rules were changed, or no key of this app signed them",
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    for name in ("old", "new", "stranger"):
        keys.generate(str(folder / name))
    models.conv(folder / "model.onnx", shape=("n", 3, 8, 8))
    return folder


def policy(folder, rule):
    (folder / f"{rule}.yaml").write_text(
        json.dumps({"version": 1, "rules": [{"id": rule, "prefer": ["cpu"]}]})
    )
    return folder / f"{rule}.yaml"


@pytest.fixture(scope="module")
def app(home):
    return jvm.App(home, policy(home, "built-in"), "--trust", home / "old.pub", "--trust", home / "new.pub")


@pytest.fixture
def start(app, home, tmp_path):
    return lambda *steps, app=app: app.run("Remote", home / "model.onnx", tmp_path / "saved", *steps)


@pytest.fixture
def sign(app, home, tmp_path):
    """Each file is newer than the app and than the one before it. Its only rule has the given id."""

    def export(rule, *arguments, by=("old",)):
        out = tmp_path / f"{len(list(tmp_path.glob('*.rules')))}.rules"
        arguments += tuple(f"--key={home / name}.key" for name in by)
        result = cli(
            "export", "--format", "java-rules", "--policy", policy(tmp_path, rule), "--out", out, *arguments
        )
        assert result.exit_code == 0, result.stderr
        return out

    return export


@pytest.fixture
def release(home, tmp_path):
    """A later release of the app, which trusts one key."""
    return lambda key: jvm.App(tmp_path / "next", policy(tmp_path, "next"), "--trust", home / f"{key}.pub")


def test_a_signed_file_holds_after_a_restart(start, sign):
    assert start(sign("a")) == ["taken"]
    assert start("state") == ["a null"]


@pytest.mark.parametrize("by", [["new"], ["stranger", "new"]])
def test_one_signature_of_any_trusted_key_is_enough(start, sign, by):
    assert start(sign("a", by=by), "state") == ["taken", "a null"]


def test_an_unsigned_file_is_refused(start, sign):
    assert start(sign("a", by=[]), "state")[1].startswith("built-in this is not a signed rules file")


def test_a_strangers_file_is_refused(start, sign):
    assert start(sign("a", by=["stranger"]), "state")[1] == f"built-in {UNTRUSTED}"


def test_the_signature_covers_the_sequence_the_share_and_the_rules(start, sign, tmp_path):
    header, _, rules = sign("a", "--canary", "0%").read_text().partition("\n")
    front, sequence, share = header.rsplit(" ", 2)
    forged = [
        f"{front} {sequence}0 {share}\n{rules}",
        f"{front} {sequence} 1\n{rules}",
        f"{header}\n{sign('b', by=[]).read_text()}",
        f"{header}\n{rules[:-20]}",
    ]
    for index, text in enumerate(forged):
        (tmp_path / f"forged{index}").write_text(text)
    assert start("id=1", *tmp_path.glob("forged*")) == [UNTRUSTED] * 4


def test_the_signature_of_a_manifest_does_not_pass(start, sign, home):
    path = sign("a")
    words = path.read_text().replace("(", " ( ").replace(")", " ) ").split()
    envelope = trust.sign(" ".join(words[:2] + words[3:]).encode(), keys.load_signer(str(home / "old.key")))
    (signature,) = trust.Envelope.from_dict(json.loads(envelope)).signatures.values()
    path.write_text(path.read_text().replace(words[2], signature.signature))
    assert start(path) == [UNTRUSTED]


def test_a_channel_may_change_the_white_space_of_a_signed_file(start, sign, tmp_path):
    text = sign("a").read_text()
    forms = [
        "\ufeff" + text.replace("\n", "\r\n"),
        text.replace("\n", " ").strip(),
        text.replace(" ", "\xa0"),
    ]
    for index, form in enumerate(forms):
        (tmp_path / f"form{index}").write_bytes(form.encode())
    assert start(*tmp_path.glob("form*")) == ["taken"] * 3


def test_an_older_file_is_refused_after_a_restart(start, sign):
    older, newer = sign("a"), sign("b")
    start(newer)
    assert start(older, "state")[1].startswith(f"b {OLDER}")


def test_a_return_to_the_built_in_rules_lets_no_older_file_in(start, sign):
    older, newer = sign("a"), sign("b")
    assert start(newer, "reset", older, "state")[2].startswith(f"built-in {OLDER}")
    assert start(older, "state")[1].startswith(f"built-in {OLDER}")


def test_the_newest_file_may_come_again(start, sign):
    newest = sign("a")
    assert start(newest, newest, "reset", newest, "state") == ["taken", "taken", "taken", "a null"]


def test_a_sequence_serves_for_only_one_file(start, sign):
    first, second = (sign(rule, "--min-sequence", 10**13) for rule in "ab")
    assert start(first, second)[1].startswith(OLDER)


def test_min_sequence_outranks_a_file_from_a_wrong_clock(start, sign):
    start(sign("a", "--min-sequence", 10**13))
    assert start(sign("b", "--min-sequence", 10**13 + 1), "state") == ["taken", "b null"]


def test_a_file_older_than_the_built_in_rules_is_refused(start, sign, release):
    older = sign("a")
    assert start(older, "state", app=release("old"))[1].startswith(f"next {OLDER}")


def test_an_older_file_with_the_rules_in_force_is_no_failure(start, sign, release):
    same = sign("next")
    assert start(same, "state", app=release("old")) == ["taken", "next null"]


def test_a_release_replaces_older_saved_rules(start, sign, release):
    start(sign("a"))
    assert start("state", app=release("old")) == ["next null"]


def test_a_release_that_drops_a_key_forgets_what_it_signed(start, sign, release):
    start(sign("stolen", "--min-sequence", 10**14))
    rotated = release("new")
    assert start("state", sign("a", by=["new"]), "state", app=rotated) == ["next null", "taken", "a null"]


def test_a_changed_saved_file_is_not_used(start, sign, tmp_path):
    start(sign("a"))
    (tmp_path / "saved/ort-policy-signed.rules").write_text(sign("b", by=["stranger"]).read_text())
    assert start("state") == ["built-in null"]


def test_a_phone_outside_the_share_keeps_its_rules_without_failure(start, sign):
    assert start("id=1", sign("a"), sign("b", "--canary", "0%"), "state") == ["taken", "taken", "a null"]
    assert start("state") == ["a null"]


def test_the_full_file_and_then_the_canary_may_be_given_at_every_start(start, sign):
    both = ("id=1", sign("a"), sign("b", "--canary", "99.99%"), "state")
    assert [start(*both)[-1], start(*both)[-1]] == ["b null"] * 2


def test_a_halted_canary_cannot_be_replayed(start, sign):
    wide, halted = sign("a", "--canary", "100%"), sign("a", "--canary", "0%")
    start("id=1", halted)
    assert start("id=1", wide)[0].startswith(OLDER)


def test_the_id_decides_who_takes_a_canary(app, start, sign):
    canary = sign("a", "--canary", "50%")
    inside = set(app.run("Shares", canary)[0].split())
    outside = set(map(str, range(2000))) - inside
    assert start(f"id={min(outside)}", canary, "state") == ["taken", "built-in null"]
    assert start(f"id={min(inside)}", canary, "state") == ["taken", "a null"]


def test_a_canary_without_an_id_is_refused(start, sign):
    assert "needs the installation's id" in start(sign("a", "--canary", "50%"))[0]


def reached(app, *files):
    return [set(line.split()) for line in app.run("Shares", *files)]


def test_a_share_reaches_that_many_phones(app, sign):
    few, half = reached(app, sign("a", "--canary", "5%"), sign("a", "--canary", "50%"))
    assert [len(few) / 2000, len(half) / 2000] == pytest.approx([0.05, 0.5], abs=0.035)


def test_a_wider_share_keeps_those_that_were_in(app, sign):
    few, more = reached(app, sign("a", "--canary", "5%"), sign("a", "--canary", "20%"))
    assert set() < few < more


def test_other_rules_go_to_other_phones_first(app, sign):
    first, second = reached(app, sign("a", "--canary", "5%"), sign("b", "--canary", "5%"))
    assert len(first & second) < len(first) / 4
