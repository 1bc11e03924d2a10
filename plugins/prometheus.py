"""Prometheus metrics of decisions and of live sessions' traffic, in the application's default registry."""

import _thread
import os
import sys
import threading
import weakref
from functools import cache
from typing import TYPE_CHECKING

from policy_engine.plugin import Traffic, declared_providers, hookimpl

if TYPE_CHECKING:
    from prometheus_client import Gauge

    from policy_engine import Decision

_FAILURES = ("unavailable", "failed", "crashed", "timed_out", "wrong_output", "low_coverage", "over_limit")
_MODEL = ("model", "model_id")
_RUN_BUCKETS = [step / 10**power for power in range(4, -2, -1) for step in (1, 2, 5)]  # 0.1 ms to 50 s
_lock = threading.Lock()


@hookimpl
def ort_policy_on_decision(decision: "Decision") -> None:
    if is_listening():
        with _lock:
            _metrics().count_decision(decision)


@hookimpl
def ort_policy_on_traffic(traffic: Traffic) -> None:
    if is_listening():
        with _lock:
            _metrics().count_traffic(traffic)


def is_listening() -> bool:
    """Importing the client would slow the start of every program that merely has it installed."""
    return "prometheus_client" in sys.modules or "PROMETHEUS_MULTIPROC_DIR" in os.environ


@cache
def _metrics() -> "_Metrics":
    return _Metrics()


class _Metrics:
    def __init__(self) -> None:
        from prometheus_client import Counter, Gauge, Histogram

        # Programs read series by their exact labels, so a released metric never gains one.
        self._chosen = Gauge(
            "ort_policy_chosen",
            "1 for the newest choice under each model name",
            ["model", "candidate", "provider", "source", "gpu_host"],
            multiprocess_mode="livemostrecent",  # a worker's choice replaces its parent's
        )
        self._by_id = Gauge(
            "ort_policy_model_choice",
            "1 for each model's newest choice",
            [*_MODEL, "candidate", "provider", "source"],
            multiprocess_mode="livemostrecent",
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
        self._newest: dict[str, Gauge] = {}
        served = [*_MODEL, "candidate", "release"]
        self._runs = Histogram("ort_policy_run_seconds", "Runs that succeeded", served, buckets=_RUN_BUCKETS)
        self._errors = Counter("ort_policy_run_errors", "Runs that raised", served)
        # By name, then by id with the newest last: the series that is 1, and the decisions that still exist.
        self._current: dict[str, dict[str, tuple[Gauge, weakref.WeakSet[Decision]]]] = {}

    def count_decision(self, decision: "Decision") -> None:
        model, choice = decision.model, (decision.candidate, decision.provider, decision.source)
        if model in self._newest:
            self._newest[model].set(0)
        self._newest[model] = self._chosen.labels(model, *choice, str(_is_gpu_host(decision)).lower())
        self._newest[model].set(1)
        self._mark_by_id(decision, self._by_id.labels(model, decision.model_id, *choice))
        self._decisions.labels(model, decision.provider, decision.source).inc()
        self._fallbacks.labels(model).inc(decision.source == "fallback")
        self._seconds.labels(model).observe(decision.seconds)
        for trial in decision.trials:
            if trial.status in _FAILURES:
                self._failures.labels(model, trial.provider, trial.status).inc()

    def count_traffic(self, traffic: Traffic) -> None:
        labels = traffic.model, traffic.model_id, traffic.candidate or "", traffic.release or ""
        self._errors.labels(*labels).inc(traffic.errors)
        runs = self._runs.labels(*labels)
        for seconds in traffic.seconds:
            runs.observe(seconds)

    def _mark_by_id(self, decision: "Decision", series: "Gauge") -> None:
        namesakes = self._current.setdefault(decision.model, {})
        earlier, living = namesakes.pop(decision.model_id, (series, weakref.WeakSet()))
        earlier.set(0)
        series.set(1)
        living.add(decision)
        namesakes[decision.model_id] = series, living
        weakref.finalize(decision, self._on_freed, decision.model).atexit = False
        self._unmark_replaced(decision.model)

    def _unmark_replaced(self, name: str) -> None:
        """A model was replaced if a newer one has its name, and nothing holds a decision for it."""
        namesakes = self._current[name]
        for model_id, (series, living) in list(namesakes.items())[:-1]:
            if not list(living):
                series.set(0)
                del namesakes[model_id]

    def _on_freed(self, name: str) -> None:
        def unmark() -> None:
            with _lock:
                self._unmark_replaced(name)

        # The garbage collector may call this on a thread that holds any lock, so take none here.
        if len(self._current[name]) > 1:
            _thread.start_new_thread(unmark, ())


def _is_gpu_host(decision: "Decision") -> bool:
    """A dead driver takes the GPU's facts with it, so what was installed or asked for counts too."""
    providers = declared_providers()
    asked = any(
        providers[trial.provider].device_option for trial in decision.trials if trial.status != "denied"
    )
    return asked or "ort.cuda" in decision.facts or decision.facts.get("gpu.vendor") in ("nvidia", "amd")


def _renew_lock() -> None:
    """The thread that held the lock does not exist in a forked child."""
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
