"""Policies and plans for other runtimes."""

import json
from pathlib import Path

from policy_engine.plugin import Export, Exporter, hookimpl

_PLAN_FORMAT = 1


@hookimpl
def ort_policy_exporters() -> list[Exporter]:
    from ..mobile import java
    from . import perf_test

    return [
        Exporter("json", _export_plan),
        Exporter("perf-test", perf_test.export),
        Exporter("gradle", java.export, settings=("package", "facts", "ort")),
        Exporter("java", java.export, settings=("package", "facts")),
        Exporter("java-rules", java.export_rules, settings=("package", "facts")),
        Exporter("model", _export_model),
    ]


def _export_plan(request: Export) -> dict[str, str]:
    """One device's plan, for any runtime."""
    document = {"version": _PLAN_FORMAT, **request.plan().to_dict()}
    if request.model:
        document["estimates"] = request.estimates()
    document["facts"] = dict(sorted(request.device().items()))
    return {"plan.json": json.dumps(document, indent=2, default=sorted) + "\n"}


def _export_model(request: Export) -> dict[str, bytes]:
    """The model to ship in an app."""
    path = Path(str(request.for_shipping().model))
    return {path.name: path.read_bytes()}
