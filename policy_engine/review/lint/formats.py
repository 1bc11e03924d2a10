"""Findings for programs: JSON, SARIF and GitHub's annotations."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from policy_engine.errors import Span
from policy_engine.registry.hooks import Finding
from policy_engine.types.declarations import facts_to_json
from policy_engine.version import VERSION

_SARIF_TEXT = str.maketrans({"{": "{{", "}": "}}"})  # a single brace marks a placeholder
_GITHUB_TEXT = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_GITHUB_PROPERTY = _GITHUB_TEXT | str.maketrans({":": "%3A", ",": "%2C"})


def shown_path(path: str) -> str:
    """Relative where the file is below the working folder, which is how code hosts name it."""
    here = os.path.join(os.path.realpath(os.getcwd()), "")
    return path.removeprefix(here)


def to_json(findings: Sequence[Finding]) -> list[dict[str, Any]]:
    return [
        {
            "code": finding.code,
            "severity": finding.severity,
            "file": _place(finding).file,
            "line": _place(finding).line,
            "column": _place(finding).column,
            "message": finding.message,
            "help": finding.help,
            **({} if finding.example is None else {"example": facts_to_json(finding.example)}),
        }
        for finding in findings
    ]


def to_sarif(findings: Sequence[Finding]) -> dict[str, Any]:
    codes = sorted({finding.code for finding in findings})
    rules = [{"id": code, "shortDescription": {"text": code.replace("-", " ")}} for code in codes]
    run = {
        "tool": {"driver": {"name": "ort-policy", "version": VERSION, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": [_sarif_result(finding, codes.index(finding.code)) for finding in findings],
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def to_github(finding: Finding) -> str:
    span = _place(finding)
    properties = {"file": span.file, "line": span.line, "col": span.column}
    properties |= {"endColumn": span.column + span.length, "title": finding.code}
    written = ",".join(f"{key}={str(value).translate(_GITHUB_PROPERTY)}" for key, value in properties.items())
    level = "notice" if finding.severity == "note" else finding.severity
    return f"::{level} {written}::{_whole_text(finding).translate(_GITHUB_TEXT)}"


def _sarif_result(finding: Finding, rule: int) -> dict[str, Any]:
    span, path = _place(finding), Path(_place(finding).file)
    location = {
        "artifactLocation": {"uri": path.as_uri() if path.is_absolute() else quote(path.as_posix())},
        "region": {
            "startLine": span.line,
            "startColumn": span.column,
            "endColumn": span.column + span.length,
        },
    }
    return {
        "ruleId": finding.code,
        "ruleIndex": rule,
        "level": finding.severity,
        "message": {"text": _whole_text(finding).translate(_SARIF_TEXT)},
        "locations": [{"physicalLocation": location}],
    }


def _whole_text(finding: Finding) -> str:
    example = None if finding.example is None else json.dumps(facts_to_json(finding.example))
    parts = [finding.message, finding.help and f"help: {finding.help}", example and f"example: {example}"]
    return "\n".join(filter(None, parts))


def _place(finding: Finding) -> Span:
    assert finding.span is not None
    return finding.span
