"""A comparison for people and for CI: its table, Markdown and JUnit. Pure."""

import re
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

from policy_engine.comparing.checks import FAILED, INCONCLUSIVE, PASSED, SKIPPED
from policy_engine.review.cases import xml_text
from policy_engine.wording import Data, format_duration, format_size

CHECKS = ("answers", "latency")
HEADLINES = {PASSED: "The change may ship", FAILED: "The change must not ship", INCONCLUSIVE: "Cannot tell"}
MARKDOWN_MARK = "<!-- ort-policy compare -->"
JUNIT_MARK = '<testsuites name="ort-policy compare"'
_ROWS: tuple[tuple[str, str, Callable[[Any], str]], ...] = (
    ("model", "model", str),
    ("ONNX Runtime", "ort", str),
    ("latency", "latency_ms", format_duration),
    ("peak memory", "memory_bytes", format_size),
    ("time to open", "open_ms", format_duration),
)
_JUNIT_ELEMENTS = {FAILED: "failure", INCONCLUSIVE: "error", SKIPPED: "skipped"}


def rows_of(result: Data) -> list[tuple[str, str, str, str]]:
    """Return what is known of both sides: a name, the old, the new, and the change."""
    rows = []
    for name, key, show in _ROWS:
        old, new = result["old"][key], result["new"][key]
        if old and new:
            rows.append((name, show(old), show(new), "" if show is str else f"{new / old - 1:+.0%}"))
    return rows


def to_markdown(result: Data) -> str:
    lines = [MARKDOWN_MARK, f"### {HEADLINES[result['status']]}", ""]
    lines += (f"- **{name}: {result[name]['status']}.** {_code(result[name]['reason'])}" for name in CHECKS)
    lines += ("", "| | old | new | change |", "|---|---|---|--:|")
    for name, old, new, change in rows_of(result):
        cells = (cell if change else _code(cell).replace("|", "\\|") for cell in (old, new))
        lines.append(f"| {name} | {' | '.join(cells)} | {change} |")
    return "".join(f"{line}\n" for line in lines)


def to_junit(result: Data) -> str:
    """A check that cannot tell is an error, so that no reader of the file takes it for a pass."""
    statuses, model = [result[name]["status"] for name in CHECKS], xml_text(result["new"]["model"])
    counts = {"tests": len(CHECKS), "failures": statuses.count(FAILED)}
    counts |= {"errors": statuses.count(INCONCLUSIVE), "skipped": statuses.count(SKIPPED)}
    root = ElementTree.Element("testsuites", name="ort-policy compare")
    suite = ElementTree.SubElement(
        root, "testsuite", {key: str(count) for key, count in counts.items()}, name=model
    )
    for name, status in zip(CHECKS, statuses, strict=True):
        case, reason = (
            ElementTree.SubElement(suite, "testcase", classname=model, name=name),
            xml_text(result[name]["reason"]),
        )
        if status in _JUNIT_ELEMENTS:
            ElementTree.SubElement(case, _JUNIT_ELEMENTS[status], message=reason)
        ElementTree.SubElement(case, "system-out").text = reason
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


def _code(text: str) -> str:
    """Return a code span, in which a model's names can neither link, nor mention anyone, nor end a line."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(text.split())} {fence}"
