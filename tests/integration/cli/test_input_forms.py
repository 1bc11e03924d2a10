"""Files, options and labels as people and other programs really give them."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

import click
import pytest

from policy_engine.cli.main import main
from policy_engine.errors import PolicyError
from policy_engine.policy.parser.facts_file import load_facts
from policy_engine.registry.plugins import load_registry
from policy_engine.resolver.options import read_options
from tests.support.commands import cli, write_files

POLICY = """\
version: 1
rules:
  - {id: gpu, match: {label.pool: gpu}, prefer: [cpu]}
  - {id: rest, prefer: [cpu]}
"""
SPACES = [" ", "\t", "\u00a0", "\u202f", "\u200b"]


@pytest.fixture
def facts_in(tmp_path):
    return lambda text: load_facts(
        write_files(tmp_path, {"f.json": text}) / "f.json", load_registry().vocabulary
    )


@pytest.fixture
def pipe():
    def pipe(text):
        reading, writing = os.pipe()
        stack.callback(os.close, reading)
        with open(writing, "w") as file:
            file.write(text)
        return f"/dev/fd/{reading}"

    with ExitStack() as stack:
        yield pipe


def rule(*arguments):
    return json.loads(cli("explain", *arguments, "--json").stdout)["rule"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_as_json(facts_in, encoding):
    text = """\t{\r\n\t"label.a"\n\t:\t"x\\/\\ud842\\udfb7\u2028\x7fy", "cpu.count":1e3,"cpu.cores": 8.0,
        "memory.limit": 4e9, "ort.version": 1.10, "soc.model": null, "cpu.features": ["a\\\\", "]\\""]}"""
    assert facts_in(text.encode(encoding)) == {
        "label.a": "x/\U00020bb7\u2028\x7fy",
        "cpu.count": 1000,
        "cpu.cores": 8,
        "memory.limit": 4 * 10**9,
        "ort.version": "1.10",
        "cpu.features": {"a\\", ']"'},
    }


@pytest.mark.parametrize(
    ("text", "place", "message"),
    [
        ('{\n\t"cpu.count": 1.5}', (2, 15), "whole number"),
        ('{"label.a": "b",\n "Label.a": "c"}', (2, 2), "duplicate key"),
        ('{"label.a": "b",\n "label.a ": "c"}', (2, 2), "written twice"),
        ('{"label.a": "\\ud842"}', (1, 13), "not a character"),
        ('{\n\t"label.a": "b"\n\t"label.c": "d"}', (3, 2), "malformed JSON"),
        ("label.a:\u00a0b\nlabel.c: d", (1, 9), "no-break space"),
        ("{label.a:\u00a0b}", (1, 2), "ordinary space after the colon"),
    ],
)
def test_an_error_in_a_facts_file_has_its_place(facts_in, text, place, message):
    with pytest.raises(PolicyError, match=message) as caught:
        facts_in(text)
    assert caught.value.span[1:3] == place


def test_a_pipe_is_a_file(pipe, tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"base.yaml": POLICY}))
    assert (
        rule("--policy", pipe("version: 1\ninclude: base.yaml"), "--facts", pipe("label.pool: gpu")) == "gpu"
    )
    assert cli("lint", "--strict", pipe(POLICY)).stdout == "Checked 1 file: no findings.\n"
    assert cli("diff", pipe(POLICY), pipe(POLICY.replace("[cpu]", "[cuda]"))).exit_code == 1
    cases = {"version": 1, "policy": "base.yaml", "cases": [{"name": "a", "expect": {"rule": "rest"}}]}
    assert "1 of 1 case passed" in cli("test", pipe(json.dumps(cases))).stdout
    assert "name no policy" in cli("test", pipe("version: 1\ncases: []")).stderr


def test_a_piped_policy_is_still_there_for_the_command_that_is_started(pipe, monkeypatch):
    monkeypatch.setattr("os.execvpe", lambda *_: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    cli("run", "--policy", (name := pipe(POLICY)), "--", "app")
    assert [Path(name).read_text() for _ in range(2)] == [POLICY, POLICY]


def test_a_pipe_that_nobody_named_is_never_waited_for(tmp_path):
    write_files(tmp_path, {"policy.yaml": "version: 1\ninclude: stuck.yaml"})
    for name in ("stuck.yaml", "policy.test.yaml"):
        os.mkfifo(tmp_path / name)
    assert "not a regular file" in cli("lint", tmp_path).stdout
    assert "there are no cases" in cli("test", tmp_path).stderr


def single_valued(command, path=()):
    for option in command.params:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            yield (*path, option.opts[0], "1", f"{option.opts[0]}=2")
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from single_valued(command.get_command(None, name), (*path, name))


def test_a_repeated_option_is_an_error_on_every_command():
    lines = list(single_valued(main))
    assert {"fleet", "cache", "run", "lint"} <= {line[0] for line in lines}
    for line in lines:
        result = cli(*line)
        assert (result.exit_code, f"{line[-3]} is given 2 times" in result.stderr) == (2, True), line


def test_flags_may_repeat_and_a_commands_own_arguments_are_left_alone(monkeypatch):
    assert cli("lint", "--strict", "--strict", "builtin:default").exit_code == 0
    started = []
    monkeypatch.setattr("os.execvpe", lambda _, command, __: started.append(command))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    command = ("app", "--policy", "a", "--policy", "b")
    for separator in (["--"], []):
        cli("run", "--policy", "builtin:default", *separator, *command)
    assert started == [command, command]


@pytest.mark.parametrize("space", SPACES)
def test_spaces_around_a_label_never_select_another_rule(space, write_policy, monkeypatch):
    key, value, policy = f"{space}label.{space}Pool{space}", f"{space}gpu{space}", write_policy(POLICY)
    facts, none = write_policy(json.dumps({key: value}), "f.json"), write_policy("{}", "none.json")
    assert rule("--policy", policy, "--facts", facts) == "gpu"
    assert rule("--policy", policy, "--facts", none, "--label", f"{key}={value}") == "gpu"
    spaced = {"version": 1, "rules": [{"id": "gpu", "match": {key: [value]}, "prefer": ["cpu"]}]}
    assert rule("--policy", write_policy(json.dumps(spaced), "spaced.json"), "--facts", facts) == "gpu"
    assert "given twice" in cli("explain", "--label", "pool=cpu", "--label", f"{key}={value}").stderr
    monkeypatch.setenv("ORT_POLICY_LABELS", f"{key}={value},{space}")
    assert read_options().labels == read_options(labels={key: value}).labels == {"label.pool": "gpu"}


@pytest.mark.parametrize(
    ("size", "help"), [("512Mi", "512MiB"), ("512M", "512MiB or 512MB"), ("2g", "2GiB or 2GB")]
)
def test_a_size_with_half_a_unit_gets_the_whole_one(size, help, write_policy, monkeypatch):
    policy = write_policy(POLICY.replace("label.pool: gpu", f"memory.limit: {size}"))
    results = [
        cli("lint", policy),
        cli("explain", "--facts", write_policy(f"memory.limit: {size}", "f.yaml")),
        cli("cache", "prune", "--max-size", size),
    ]
    monkeypatch.setenv("ORT_POLICY_CACHE_SIZE", size)
    for result in (*results, cli("explain")):
        assert f"write {help}\n" in result.output
