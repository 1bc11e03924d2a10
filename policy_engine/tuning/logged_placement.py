"""Node placement for an `.ort` model, which ONNX Runtime writes only to its verbose log."""

import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence

from policy_engine.runtime.options import CPU_ORT_NAME
from policy_engine.tuning.stats import Placement

_GROUP = r"(All nodes|Node\(s\)) placed on \[(\w+)\]\. Number of nodes: (\d+)"


def logged_by(call: Callable[[], object]) -> str:
    """What native code writes to stderr meanwhile. Only a trial process may take the stream so."""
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


def read_placement(log: str, operators: Sequence[str], own_name: str) -> Placement:
    """A provider's nodes are logged after fusing, so it took whatever the CPU was not left with."""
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
