"""The manual's commands and files work as they are written, its links resolve, and --help is whole."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest

from policy_engine.cli.main import main
from tests.support import applications
from tests.support.commands import ROOT, cli, write_files

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def words(line):
    """A line without what differs between machines: figures, folders, and the choices that `learn` makes."""
    found = re.sub(r"\S*/|\d+", "", line).split()
    return found[:1] if "_infer" in line else found


@pytest.mark.external
@pytest.mark.long
def test_the_tutorial(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    write_files(tmp_path, dict(re.findall(r" as `(\S+)`:\n\n```yaml\n(.*?)```", page, re.S)))
    shutil.copy(ROOT / "examples/ocr/app.py", tmp_path)
    environment = applications.rapidocr(tmp_path)[2] | {"COLUMNS": "100", "ORT_POLICY_LOG": "info"}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    steps = re.findall(r"```console\n\$ (.*?)\n(.*?)```", page, re.S)
    assert len(steps) == 7
    for command, shown in steps:
        done = subprocess.run(
            command.split(), cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stderr
        printed = iter(map(words, done.stdout.splitlines()))
        assert [line for line in shown.splitlines() if words(line) not in printed] == [], done.stdout
        if command.startswith("ort-policy run"):
            assert done.stderr.count("from the cache") == 3, done.stderr


def test_the_guides_plugin_passes_its_own_test(tmp_path, install_plugin):
    page = (ROOT / "docs/plugins.md").read_text()
    guide = page.split("## Hooks")[0]
    files = dict(re.findall(r"^`(\S+)` [^\n]*:\n\n```\w+\n(.*?)```", guide, re.S | re.M))
    (module,) = tomllib.loads(files["pyproject.toml"])["project"]["entry-points"]["ort_policy"].values()
    install_plugin(module, files[f"{module}.py"])
    tests = {}
    exec(files["test_square.py"], tests)
    tests["test_a_square_becomes_a_product"]()
    (on_onnx_ir,) = re.findall(r"```python\n(from \S+ import Rewrite.*?)```", page, re.S)
    exec(on_onnx_ir, vars(tests["square"]))
    tests["test_a_square_becomes_a_product"]()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S), re.M)
    return {re.sub(r"[^\w\- ]", "", each).lower().replace(" ", "-") for each in headings}


def test_every_link_resolves_and_the_readme_names_every_page():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def commands(command, path=()):
    yield path, command
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(None, name), (*path, name))


def test_help_describes_every_option_and_cuts_no_sentence():
    for path, command in commands(main):
        options = [each for each in command.params if isinstance(each, click.Option)]
        assert [(path, each.name) for each in options if not each.help] == []
        assert not re.search(r"[a-z]\.\.\.$", cli(*path, "--help").stdout, re.M), path
