"""An installed app takes new rules and reports to the fleet."""

import json
import re
import zlib

import pytest

from tests.integration.android import jvm
from tests.support import models
from tests.support.commands import cli

pytestmark = pytest.mark.external

PHONE = ("os.name=android", "android.api_level=31", "ort.providers=cpu,nnapi,xnnpack", "soc.model=sm8650")
RULE = {"id": "first", "prefer": ["single", "cpu"], "measure": {"tolerance": "900%", "effort": "rapid"}}
POLICY = {
    "version": 1,
    "candidates": {"single": {"provider": "cpu", "session": {"intra_op_num_threads": 1}}},
    "rules": [
        {**RULE, "id": "npu", "match": {"label.case": "npu"}, "prefer": ["nnapi", "cpu"]},
        {
            **RULE,
            "id": "strict",
            "match": {"label.case": "strict"},
            "prefer": ["xnnpack"],
            "on_failure": "error",
        },
        RULE,
    ],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return models.conv(tmp_path_factory.mktemp("model") / "model.onnx", shape=("n", 3, 8, 8))


@pytest.fixture(scope="module")
def app(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("app")
    (folder / "policy.yaml").write_text(json.dumps(POLICY))
    return jvm.App(folder, folder / "policy.yaml", "--model", model)


@pytest.fixture
def start(app, model, tmp_path):
    return lambda *steps: app.run("Remote", model, tmp_path / "saved", *PHONE, *steps)


@pytest.fixture
def rules(tmp_path):
    def export(name, *arguments, **changes):
        (tmp_path / f"{name}.yaml").write_text(json.dumps(POLICY | changes))
        out = ("--policy", tmp_path / f"{name}.yaml", "--out", tmp_path / name)
        assert cli("export", "--format", "java-rules", *out, *arguments).exit_code == 0
        return tmp_path / name

    return export


def deny(chip, provider):
    return [{"id": "crashes", "match": {"soc.model": chip}, "providers": [provider]}]


def test_a_deny_holds_at_the_next_open_and_after_a_restart(start, rules):
    update = rules("deny", deny=deny("sm8650", "cpu"))
    lines = start("tune", "open", update, "open", "tune")
    assert lines[2:] == ["open single tuned", "taken", "error", "single denied", "cpu denied"]
    assert start("open", "reset", "open") == ["error", "open single tuned"]
    assert start("open") == ["open single tuned"]


def test_a_change_for_other_phones_keeps_the_choice_and_a_new_setting_does_not(start, rules):
    other = rules("other", deny=deny("mt6989", "cpu"))
    changed = rules("changed", candidates={"single": {"provider": "cpu", "session": {"logid": ""}}})
    lines = start("tune", other, "open", changed, "open", "tune", "open")
    assert (lines[3], lines[5], lines[-1]) == ("open single tuned", "open cpu untuned", "open single tuned")


def test_a_crash_is_remembered_across_rules(app, model, start, rules, tmp_path):
    app.run("Drive", model, tmp_path / "saved", "1,3,8,8", *PHONE, "single", status=139)
    update = rules("wider", rules=[{**RULE, "prefer": ["single", "xnnpack", "cpu"]}])
    assert start(update, "tune")[1] == "single crashed"


def test_rules_without_the_model_keep_the_built_in_estimates(start, rules):
    assert start("label.case=npu", rules("bare"), "tune")[:2] == ["taken", "nnapi low_coverage"]


def with_checksum(body):
    checksum = zlib.crc32(" ".join(re.findall(r"[()]|[^\s()]+", body)).encode())
    return f"ort-policy-rules 1 {checksum:08x}\n{body}"


def test_a_bad_file_changes_nothing_and_the_app_sees_why(start, rules, tmp_path):
    good = rules("good", rules=[{**RULE, "id": "second"}])
    text = good.read_text()
    body = text.partition("\n")[2]
    foreign = rules("foreign", "--set", "facts=gpu.model", rules=[{**RULE, "match": {"gpu.model": "x"}}])
    bad = {
        "": "not a rules file",
        "<html>Sign in to the network</html>": "not a rules file",
        text[:-40]: "damaged or cut short",
        text.rpartition("(reads")[0]: "damaged or cut short",
        text.replace("second", "secund"): "damaged or cut short",
        text.replace("rules 1", "rules 3"): "version 3",
        text + " " * 2**18: "larger than 256 KiB",
        foreign.read_text(): "the fact gpu.model",
        with_checksum(body + "(candidate new (provider litert))"): "the provider litert",
        with_checksum(body + "(candidate new (provider nnapi USE_MAGIC))"): "USE_MAGIC",
        with_checksum(body + "(rollout 5)"): "rollout",
        with_checksum(body + "(rule r (all) (prefer absent))"): "lacks a candidate",
        with_checksum(body + "(rule r"): "malformed",
        with_checksum("(all " * 9999): "nested too deeply",
    }
    paths = [tmp_path / f"bad{index}" for index in range(len(bad))]
    for path, content in zip(paths, bad, strict=True):
        path.write_text(content)
    *reasons, state = start(*paths, "state")
    assert [line for line, cause in zip(reasons, bad.values(), strict=True) if cause not in line] == []
    assert state.startswith("first ")
    assert start(good, paths[0], "state")[-1] == "second this is not a rules file"
    assert start("state") == ["second null"]
    (saved,) = (tmp_path / "saved").iterdir()
    saved.write_text(text[:100])
    assert start("state") == ["first the rules are damaged or cut short"]


@pytest.mark.parametrize(
    "candidate",
    [
        {"provider": "qnn", "options": {"backend_path": "/sdcard/lib.so"}},
        {"provider": "cpu", "config": {"ep.qnnexecutionprovider.backend_path": "/sdcard/lib.so"}},
    ],
)
def test_an_unsigned_file_cannot_add_a_path(start, rules, candidate):
    refusal, state = start(rules("path", candidates={"single": candidate}), "state")
    assert re.match("only signed rules may add the .*_path: /sdcard", refusal)
    assert state.startswith("first ")


def test_an_unsigned_file_may_repeat_the_built_in_options(rules, model, tmp_path):
    update = rules("deny", include="builtin:android", rules=[], deny=deny("sm8650", "nnapi"))
    assert "(option backend_" in update.read_text()
    app = jvm.App(tmp_path, "builtin:android")
    assert app.run("Remote", model, tmp_path / "saved", *PHONE, update) == ["taken"]


def test_an_app_without_a_key_says_why_it_refuses_a_signed_file(start, rules, tmp_path):
    cli("fleet", "keygen", "--out", tmp_path / "fleet")
    assert "this app has no key" in start(rules("signed", "--key", tmp_path / "fleet.key"))[0]


def test_a_channel_may_change_the_white_space(start, rules):
    path = rules("good")
    forms = ["\ufeff" + path.read_text().replace("\n", "\r\n"), path.read_text().replace("\n", " ").strip()]
    forms.append(path.read_text().replace(" ", "\xa0"))  # pasted through a web page
    for index, form in enumerate(forms):
        path.with_suffix(f".{index}").write_bytes(form.encode())
    assert start(*(path.with_suffix(f".{index}") for index in range(3))) == ["taken"] * 3


def test_spaces_around_a_label_select_no_other_rule(start):
    assert start("label.case= npu\t", "state") == ["npu null"]


def test_a_release_with_other_rules_drops_the_saved_ones(start, rules, model, tmp_path):
    start(rules("second", rules=[{**RULE, "id": "second"}]))
    newer = jvm.App(tmp_path / "newer", "builtin:android")
    assert newer.run("Remote", model, tmp_path / "saved", *PHONE, "state") == ["nnapi null"]


def test_a_phone_shows_in_status_and_in_diff(start, rules, tmp_path):
    (tmp_path / "junk").write_text("junk")
    odd = ("os.version=Baklava", "cpu.count=many", "cpu.features=asimd,sme", 'device.model=a"\\b')
    reports = [
        start(*odd, "tune", "open", "report")[-1],
        start("label.case=strict", "tune", "report")[-1],
        start("label.case=npu", tmp_path / "junk", "report")[-1],
    ]
    folder = tmp_path / "reports"
    folder.mkdir()
    for index, report in enumerate(reports):
        (folder / f"{index}.report.json").write_text(report)
    first = json.loads(reports[0])
    assert (first["host"], first["facts"]["device.model"]) == ('phone"\\\né😀', 'a"\\b')
    assert [(outcome["status"], outcome["candidate"]) for outcome in first["decisions"]] == [
        ("passed", "single")
    ]
    status = json.loads(cli("fleet", "status", "--reports", folder, "--json", "--hosts").stdout)
    (chip,) = status["classes"]
    assert (status["malformed"], chip["class"], chip["hosts"], chip["failures"]) == (0, "sm8650", 3, 2)
    assert (chip["providers"], chip["latencies"][0]["ms"] > 0) == ({"cpu": 1}, True)
    errors = " ".join(error for host in status["host_list"] for error in host["errors"])
    assert ("xnnpack" in errors, "refused a rules file: this is not a rules file" in errors) == (True, True)
    rules("old"), rules("new", deny=deny("sm8650", "nnapi"))
    assert (
        "1 of 3 hosts" in cli("diff", tmp_path / "old.yaml", tmp_path / "new.yaml", "--fleet", folder).stdout
    )
