"""Prometheus metrics of decisions, in the application's default registry."""

import os
import sys
import threading
from typing import TYPE_CHECKING

from policy_engine.plugin import hookimpl
from policy_engine.probing.registry import load_registry

if TYPE_CHECKING:
    from policy_engine import Decision

_FAILURES = ("unavailable", "failed", "crashed", "timed_out", "wrong_output", "low_coverage", "over_limit")
_lock = threading.Lock()
_metrics: list["_Metrics"] = []


@hookimpl
def ort_policy_on_decision(decision: "Decision") -> None:
    # Importing the client would slow the start of every program that merely has it installed.
    if "prometheus_client" in sys.modules or "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        with _lock:
            if not _metrics:
                _metrics.append(_Metrics())
            _metrics[0].observe(decision)


class _Metrics:
    def __init__(self) -> None:
        from prometheus_client import Counter, Gauge, Histogram

        self._chosen = Gauge(
            "ort_policy_chosen",
            "1 for each model's newest choice",
            ["model", "candidate", "provider", "source", "gpu_host"],
            multiprocess_mode="livemostrecent",  # a worker's choice replaces its parent's
        )
        self._decisions = Counter("ort_policy_decisions", "Decisions", ["model", "provider", "source"])
        self._fallbacks = Counter("ort_policy_fallbacks", "Decisions in which no candidate passed", ["model"])
        self._failures = Counter(
            "ort_policy_trial_failures",
            "Failed trials in decisions, cached too",
            ["model", "provider", "status"],
        )
        self._seconds = Histogram(
            "ort_policy_decision_seconds",
            "Time to decide",
            ["model"],
            buckets=(0.01, 0.1, 1, 10, 60, 300, 1800),
        )
        self._current: dict[str, Gauge] = {}

    def observe(self, decision: "Decision") -> None:
        model, gpu_host = decision.model, str(_is_gpu_host(decision)).lower()
        if model in self._current:
            self._current[model].set(0)
        self._current[model] = self._chosen.labels(
            model, decision.candidate, decision.provider, decision.source, gpu_host
        )
        self._current[model].set(1)
        self._decisions.labels(model, decision.provider, decision.source).inc()
        self._fallbacks.labels(model).inc(decision.source == "fallback")
        self._seconds.labels(model).observe(decision.seconds)
        for trial in decision.trials:
            if trial.status in _FAILURES:
                self._failures.labels(model, trial.provider, trial.status).inc()


def _is_gpu_host(decision: "Decision") -> bool:
    """A dead driver takes the GPU's facts with it, so what was installed or asked for counts too."""
    providers = load_registry().vocabulary.providers
    asked = any(
        providers[trial.provider].device_option for trial in decision.trials if trial.status != "denied"
    )
    return asked or "ort.cuda" in decision.facts or decision.facts.get("gpu.vendor") in ("nvidia", "amd")
