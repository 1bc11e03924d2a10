"""Policies, test cases and board files, as each released commit took them."""

import pytest

from tests.support.commands import cli
from tests.support.releases import COMMITS, FIXTURES

pytestmark = pytest.mark.parametrize("commit", COMMITS)


def texts_in(folder):
    return {path.relative_to(folder): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_policy_has_no_errors(commit):
    result = cli("lint", FIXTURES / commit / "policy/arm-boards.yaml")
    assert result.exit_code == 0, result.output


def test_its_cases_pass(commit):
    result = cli("test", FIXTURES / commit / "policy/arm-boards.yaml")
    assert result.exit_code == 0, result.output


def test_a_board_exports_the_same_files(commit, tmp_path):
    folder = FIXTURES / commit / "board"
    cli("export", "--format", "armnn", "--set", f"board={folder / 'board.yaml'}", "--out", tmp_path / "out")
    assert texts_in(tmp_path / "out") == texts_in(folder / "exported")
