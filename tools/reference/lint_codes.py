"""Each lint code, with an example and what the linter says about it."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml
from click.testing import CliRunner

from policy_engine.cli.main import main

from .shared import table

CATALOGUE = yaml.safe_load(Path(__file__).with_name("lint_examples.yaml").read_text(encoding="utf-8"))


class Example(NamedTuple):
    """A policy that gets a code, and its repair."""

    code: str
    failing: str
    fixed: str


def examples() -> Iterator[Example]:
    for code, entry in CATALOGUE["warnings"].items():
        lines = entry["diff"].splitlines(True)
        sides = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        yield Example(code, *(f"version: 1\n{side}" for side in sides))
    for place in CATALOGUE["errors"].values():
        for code, texts in place["codes"].items():
            sides = (text.replace("\\n", "\n").replace("\\t", "\t") for text in texts)
            yield Example(code, *(place["frame"] % side for side in sides))


def parts() -> Iterator[str]:
    warnings = CATALOGUE["warnings"]
    messages = {example.code: _message(example) for example in examples() if example.code in warnings}
    yield "# Lint codes"
    yield (
        "Each finding of [`ort-policy lint`](../policy.md#lint-it) has a code. Every example leaves out its\n"
        "first line, `version: 1`."
    )
    yield "## Warnings and notes"
    yield "The engine loads such a policy, but it may not do what you meant. The `+` lines repair it."
    for code, entry in warnings.items():
        yield from (f"### `{code}`", f"```diff\n{entry['diff']}```", f"> {messages[code]}", entry["about"])
    yield "## With a model or a plugin"
    yield table(("Code", "Meaning"), ((f"`{code}`", about) for code, about in CATALOGUE["others"].items()))
    yield "## Errors"
    yield "The engine refuses such a policy. In the tables, `\\n` is a new line and `\\t` is a tab."
    for heading, place in CATALOGUE["errors"].items():
        rows = ((f"`{code}`", f"`{bad}`", f"`{good}`") for code, (bad, good) in place["codes"].items())
        yield from (f"### {heading}", table(("Code", "Failing", "Fixed"), rows))


def _message(example: Example) -> str:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("policy.yaml").write_text(example.failing, encoding="utf-8")
        findings = json.loads(CliRunner().invoke(main, ["lint", "policy.yaml", "--format", "json"]).stdout)
    return str(next(finding["message"] for finding in findings if finding["code"] == example.code))
