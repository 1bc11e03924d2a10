"""Policies and plans for other runtimes."""

from policy_engine.plugin import Exporter, hookimpl


@hookimpl
def ort_policy_exporters() -> list[Exporter]:
    from . import java, perf_test, plan

    return [
        Exporter("json", plan.export),
        Exporter("perf-test", perf_test.export),
        Exporter("java", java.export, settings=("package", "facts")),
    ]
