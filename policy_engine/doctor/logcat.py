"""Reads what ONNX Runtime logged about partitions, from logcat or from stderr."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from policy_engine.errors import PolicyEngineError
from policy_engine.registry.hooks import Finding
from policy_engine.types.plan import Require
from policy_engine.wording import plural

_SUMMARY = re.compile(
    r"[Nn]umber of partitions supported by (\w+)(?: EP)?: (\d{1,9}),? "
    r"number of nodes in the graph: (\d{1,9}),? number of nodes supported by \w+: (\d{1,9})"
)
_REFUSED = re.compile(
    r"Node supported: \[0\] Operator type: \[(\w+)\]|Operator type: \[(\w+)\].* supported: \[0\]"
)
_PROCESS = re.compile(r"[\d:.]{12}\s+(\d+)[ -]|\(\s*(\d+)\):")
_KNOWN_LINES = {
    "All ops will fallback to CPU EP": Finding(
        "provider-ran-nothing",
        "the provider is listed, and takes no node at this API level",
        "match android.api_level, and prefer another provider below it",
        "error",
    ),
    "cannot run using the current set of target devices": Finding(
        "driver-lacks-operator",
        "the accelerator's driver lacks an operator of a partition, and CPU_DISABLED leaves nothing else",
        "keep cpu in `prefer`, or keep that operator off the provider with its stop operators",
        "error",
    ),
}
_GOOD_COVERAGE, _FEW_PARTITIONS = 0.75, 2  # as ORT's mobile usability checker


class Partitioning(NamedTuple):
    provider: str
    partitions: int
    nodes: int
    taken: int
    line: int

    @property
    def coverage(self) -> float:
        return self.taken / max(1, self.nodes)


def read_log(path: str) -> tuple[list[Partitioning], list[Finding]]:
    try:
        with open(path, "rb") as start:
            encoding = json.detect_encoding(start.read(4))
        with open(path, encoding=encoding, errors="replace") as lines:
            return scan(lines)
    except OSError as error:
        raise PolicyEngineError(f"cannot read {path}: {error.strerror}") from None


def scan(lines: Iterable[str]) -> tuple[list[Partitioning], list[Finding]]:
    found: list[Partitioning] = []
    first_passes: dict[tuple[object, str], int] = {}
    refused: Counter[str] = Counter()
    known: dict[str, Finding] = {}
    for number, line in enumerate(lines, 1):
        if summary := _SUMMARY.search(line):
            partitions, nodes, taken = map(int, summary.groups()[1:])
            entry, process = Partitioning(summary[1], partitions, nodes, taken, number), _PROCESS.search(line)
            earlier = first_passes.pop(key := (process and process.groups(), entry.provider), None)
            if earlier is not None and _is_second_pass(found[earlier], entry):
                found[earlier] = entry
            else:
                first_passes[key] = len(found)
                found.append(entry)
        elif "supported: [0]" in line and (node := _REFUSED.search(line)):
            refused[node[1] or node[2]] += 1
        else:
            known |= {text: finding for text, finding in _KNOWN_LINES.items() if text in line}
    return found, [*known.values(), *_findings(found, refused, bool(known))]


def _is_second_pass(first: Partitioning, second: Partitioning) -> bool:
    """A provider may be asked twice about one model, before and after its layout changes."""
    is_of_a_size = first.nodes / 1.5 <= second.nodes <= first.nodes * 1.5
    return is_of_a_size and abs(first.coverage - second.coverage) <= 0.15


def _findings(found: list[Partitioning], refused: Counter[str], has_cause: bool) -> Iterator[Finding]:
    for entry in {entry[:-1]: entry for entry in found}.values():
        message = (
            f"{entry.provider} took {entry.taken} of {plural(entry.nodes, 'node')} ({entry.coverage:.0%}) "
            f"in {plural(entry.partitions, 'partition')}, on line {entry.line}"
        )
        if entry.coverage > _GOOD_COVERAGE and entry.partitions <= _FEW_PARTITIONS:
            yield Finding("partitions", message, None, "note")
            continue
        yield Finding(
            "low-coverage",
            f"{message}\nits flags act only on those nodes, and every partition costs copies",
            "the usual causes are a float16 model, a dynamic dimension and a missing operator; "
            "`explain --model M --facts F` tells which",
            "error" if entry.coverage < Require().min_coverage else "warning",
        )
    if refused:
        listed = ", ".join(f"{operator} ({count})" for operator, count in refused.most_common(8))
        yield Finding("refused-operators", f"the most refused operators: {listed}", None, "note")
    if not found and not has_cause:
        help = "one partition or none is logged only at INFO: set log_severity_level to 1"
        yield Finding("no-partition-lines", "the log has no partition line of ONNX Runtime", help)
