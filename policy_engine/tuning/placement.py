"""Placement: which provider ONNX Runtime gave each node to."""

import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from policy_engine.model.inspection import count_segments
from policy_engine.runtime.options import CPU_ORT_NAME

_GROUP = r"(All nodes|Node\(s\)) placed on \[(\w+)\]\. Number of nodes: (\d+)"
_COPIES = ("MemcpyFromHost", "MemcpyToHost")  # ORT's own, at the borders between providers


class Placement(NamedTuple):
    """How many nodes left the CPU provider, and in how many pieces."""

    taken: dict[str, int]  # nodes off the CPU provider, by operator
    left: dict[str, int]
    own: int  # nodes on the candidate's first provider
    pieces: int  # ORT's entries off the CPU: partitions, or single nodes where the provider compiles nothing
    by_name: dict[str, bool] | None  # in the second case, whether each node left the CPU

    @property
    def coverage(self) -> float:
        taken = sum(self.taken.values())
        return taken / max(1, taken + sum(self.left.values()))

    def by_operator(self) -> dict[str, list[int]]:
        return {op: [self.taken.get(op, 0), self.left.get(op, 0)] for op in sorted({*self.taken, *self.left})}

    def partitions(self, model: str | bytes) -> int:
        """Return the partitions, or an estimate for a provider that takes nodes one by one."""
        if self.by_name is None or self.pieces <= 1:
            return self.pieces
        if not self.left:
            return 1
        by_op = {op: op in self.taken for op in self.taken.keys() ^ self.left.keys()}
        return count_segments(model, self.by_name, by_op)


def recorded_placement(session: Any, own_name: str) -> Placement:
    """Return what ORT recorded, which is nothing for an `.ort` model."""
    taken: Counter[str] = Counter()
    left: Counter[str] = Counter()
    by_name: dict[str, bool] = {}
    own = pieces = 0
    for entry in session.get_provider_graph_assignment_info():
        nodes = [node for node in entry.get_nodes() if node.op_type not in _COPIES]
        off_cpu = entry.ep_name != CPU_ORT_NAME
        (taken if off_cpu else left).update(node.op_type for node in nodes)
        by_name |= {node.name: off_cpu for node in nodes if node.name}
        own += len(nodes) if entry.ep_name == own_name else 0
        pieces += off_cpu and bool(nodes)
    one_by_one = pieces == taken.total()
    return Placement(dict(taken), dict(left), own, pieces, by_name if one_by_one else None)


def logged_by(call: Callable[[], object]) -> str:
    """Return what native code writes to stderr meanwhile. Only a worker may take the stream so."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        sys.stderr.flush()
        original = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            call()
        finally:
            os.dup2(original, 2)
            os.close(original)
        log.seek(0)
        return log.read().replace("\0", "")  # Windows writes it as UTF-16


def logged_placement(log: str, operators: Sequence[str], own_name: str) -> Placement:
    """Return what a verbose log shows. It lists fused nodes, so a provider took what the CPU did not get."""
    left: Counter[str] = Counter()
    pieces: Counter[str] = Counter()
    parts = re.split(_GROUP, log)[1:]
    for extent, provider, count, listing in zip(*(parts[start::4] for start in range(4)), strict=True):
        if provider != CPU_ORT_NAME:
            pieces[provider] += int(count)
        elif extent == "All nodes":
            left.update(operators)
        else:
            left.update(re.findall(r"\] +(\w+) \(", listing)[: int(count)])
    taken = Counter(operators) - left if pieces else Counter[str]()
    return Placement(dict(taken), dict(left), taken.total() if pieces[own_name] else 0, pieces.total(), None)
