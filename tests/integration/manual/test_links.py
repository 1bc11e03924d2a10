"""The manual's links resolve, and its reference says what the code does."""

import re

import click
import pytest

from policy_engine.cli.main import main
from tests.integration.manual.pages import WRITTEN
from tests.support.commands import ROOT, cli
from tools import reference

GENERATED = [reference.FOLDER / name for name in reference.PAGES]
PAGES = [*WRITTEN, *GENERATED, ROOT / "CHANGELOG.md", ROOT / "benchmarks/README.md"]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_names_every_page():
    pages = (page.relative_to(ROOT) for page in (ROOT / "docs").rglob("*.md"))
    assert [page for page in pages if f"({page})" not in WRITTEN[0].read_text()] == []


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_reference_is_up_to_date(name):
    assert (reference.FOLDER / name).read_text("utf-8") == reference.render(name), "run `make docs`"


def commands(command, path=()):
    yield path, command
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(None, name), (*path, name))


def test_every_option_that_the_prose_names_exists():
    options = {name for _, command in commands(main) for each in command.params for name in each.opts}
    named = {name for page in WRITTEN for name in re.findall(r"[ `](--[a-z][a-z-]*)", prose(page))}
    assert named - options == {"--preload"}  # which is gunicorn's


def test_help_describes_every_option_and_cuts_no_sentence():
    for path, command in commands(main):
        options = [each for each in command.params if isinstance(each, click.Option)]
        assert [(path, each.name) for each in options if not each.help] == []
        assert not re.search(r"[a-z]\.\.\.$", cli(*path, "--help").stdout, re.M), path
