import json
import re

import pytest

from tests.support.commands import ROOT, cli

PAGE = (ROOT / "docs" / "lint-codes.md").read_text()
FRAMES = {
    "In a policy": "version: 1\n%s\n",
    "In a `match`": "version: 1\ndeny: [{id: a, providers: all, match: {%s}}]",
    "In a rule": "version: 1\nrules: [{id: a, prefer: [cpu], %s}]",
    "In a candidate `c`": "version: 1\ncandidates: {c: {%s}}",
    "As a whole file": "%s",
}


def examples():
    for code, block in re.findall(r"### `([a-z-]*)`\n(?:(?!##).)*?```diff\n([^`]*)```", PAGE, re.S):
        sides = ("".join(line[1:] for line in block.splitlines(True) if line[0] != other) for other in "+-")
        yield code, *(f"version: 1\n{side}" for side in sides), ["--strict"]
    for heading, frame in FRAMES.items():
        section = PAGE.partition(f"### {heading}\n")[2].partition("###")[0]
        for code, *sides in re.findall(r"\| `(.*)` \| `(.*)` \| `(.*)` \|", section):
            yield code, *(frame % side.replace("\\n", "\n").replace("\\t", "\t") for side in sides), []


EXAMPLES = list(examples())
for_each_example = pytest.mark.parametrize(
    ("code", "failing", "fixed", "flags"), EXAMPLES, ids=[example[0] for example in EXAMPLES]
)


@for_each_example
def test_the_example_gives_its_code(write_policy, code, failing, fixed, flags):
    result = cli("lint", write_policy(failing), "--format", "json", *flags)
    assert code in [finding["code"] for finding in json.loads(result.stdout)]
    assert result.exit_code == (code != "undecided")


@for_each_example
def test_the_fix_passes(write_policy, code, failing, fixed, flags):
    result = cli("lint", write_policy(fixed), "--format", "json", *flags)
    assert code not in [finding["code"] for finding in json.loads(result.stdout)]
    assert result.exit_code == 0


def test_every_code_in_the_source_is_on_the_page():
    files = [
        path for folder in ("policy", "review") for path in (ROOT / "policy_engine" / folder).rglob("*.py")
    ]
    raised = r'(?:report|Invalid|Problem|Finding|_emptied)\(\s*"([a-z-]+)"'
    codes = {code for path in files for code in re.findall(raised, path.read_text())}
    estimates = re.findall(r"^\| `([a-z-]+)` \|", (ROOT / "docs" / "android.md").read_text(), re.M)
    assert "`unusable-bound`" in PAGE  # which needs a model, and so has no example
    shown = {*estimates, "unusable-bound", *(example[0] for example in EXAMPLES)}
    assert codes - shown == {"case-failed"}  # which is `test`'s
