import json
import re

import pytest

from tests.support.commands import ROOT, cli
from tools.reference.lint_codes import CATALOGUE, examples

EXAMPLES = list(examples())
for_each_example = pytest.mark.parametrize("example", EXAMPLES, ids=[example.code for example in EXAMPLES])


def lint(policy, code):
    """The codes and the exit status."""
    result = cli("lint", policy, "--format", "json", *(["--strict"] if code in CATALOGUE["warnings"] else []))
    return [finding["code"] for finding in json.loads(result.stdout)], result.exit_code


@for_each_example
def test_the_example_gives_its_code(write_policy, example):
    codes, status = lint(write_policy(example.failing), example.code)
    assert example.code in codes
    assert status == (example.code != "undecided")


@for_each_example
def test_the_fix_passes(write_policy, example):
    codes, status = lint(write_policy(example.fixed), example.code)
    assert example.code not in codes
    assert status == 0


def test_every_code_in_the_source_is_on_the_page():
    files = [
        path for folder in ("policy", "review") for path in (ROOT / "policy_engine" / folder).rglob("*.py")
    ]
    raised = r'(?:report|Invalid|Problem|Finding|_emptied)\(\s*"([a-z-]+)"'
    codes = {code for path in files for code in re.findall(raised, path.read_text())}
    shown = {*CATALOGUE["others"], *(example.code for example in EXAMPLES)}
    assert codes - shown == {"case-failed"}  # which is `test`'s
