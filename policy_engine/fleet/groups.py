"""Adds up what the hosts of one hardware class did under one release. Pure."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from policy_engine.cache.traffic_stats import Histogram, percentile
from policy_engine.fleet.reports import ERROR_SHARES, Outcome, Served

REFUSING = "refuse it"
PERCENTILES = {99: 400, 95: 80, 90: 40}  # with the runs that leave four beyond each

Subject = tuple[str, str]  # a model's name, and a digest of the work; only like work is compared


class Tails:
    """The high percentiles of hosts' run times. Hosts with too few runs for one are merged."""

    def __init__(self) -> None:
        self.milliseconds: dict[int, list[float]] = {percent: [] for percent in PERCENTILES}
        self._merged = {percent: Counter[str]() for percent in PERCENTILES}

    def add(self, histogram: Histogram) -> None:
        for percent, merged in self._merged.items():
            merged.update(histogram)
            if merged.total() >= PERCENTILES[percent]:
                self.milliseconds[percent].append(1000 * percentile(merged, percent))
                merged.clear()


@dataclass
class Group:
    """What the services of one hardware class did under one release."""

    hosts: int = 0
    faults: Counter[str] = field(default_factory=Counter)  # hosts, by what goes wrong with which model
    causes: Counter[str] = field(default_factory=Counter)  # of refusals
    started: Counter[str] = field(default_factory=Counter)  # hosts, by the model that a service opened
    timed: Counter[str] = field(default_factory=Counter)  # hosts, by the model whose traffic has a latency
    # Hosts, by model and by the way that it runs.
    ways: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    # The way and the latency of each measurement, however many hosts share it.
    trials: dict[Subject, dict[object, tuple[str | None, float]]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    traffic: dict[Subject, list[float]] = field(default_factory=lambda: defaultdict(list))  # each host's
    tails: dict[Subject, Tails] = field(default_factory=lambda: defaultdict(Tails))

    def add(self, decisions: Sequence[Outcome], traffic: Sequence[Served], has_died: bool = False) -> None:
        """Add a host, unless it has nothing to tell."""
        self.hosts += bool(decisions or traffic or has_died)
        self.add_trials(decisions)
        for outcome in decisions:
            self.started[outcome.model] += outcome.by_service
            if outcome.status == "failed":
                self.faults[f"fail on {outcome.model}"] += 1
            if outcome.status == "passed":
                self.ways[outcome.model][outcome.settings or outcome.candidate or ""] += 1
            else:  # with the failures, so that a fallback in place of one is no regression
                self.faults[f"fall back or fail on {outcome.model}"] += 1
        self.timed.update({served.model for served in traffic if served.latency_ms})
        faults = set()  # each counts once, though a model may have several versions
        for served in traffic:
            exceeded = (share for share in ERROR_SHARES if served.error_share >= share)
            faults |= {f"fail over {share:.0%} of the runs of {served.model}" for share in exceeded}
            for size, latency in served.latency_ms.items():
                self.traffic[served.model, f"{served.model_id}/{size}"].append(latency)
            for size, histogram in served.histograms.items():
                self.tails[served.model, f"{served.model_id}/{size}"].add(histogram)
        self.faults.update(faults)

    def add_trials(self, decisions: Sequence[Outcome]) -> None:
        for outcome in decisions:
            if outcome.status == "passed" and outcome.latency_ms:
                held = self.trials[outcome.model, outcome.workload]
                held[outcome.measurement or len(held)] = outcome.settings, outcome.latency_ms

    def add_refusal(self, cause: str | None) -> None:
        self.hosts += 1
        self.faults[REFUSING] += 1
        self.causes[cause or "no cause given"] += 1

    def usual_way(self, model: str) -> str | None:
        """Return the way that most of its hosts run a model, if there is one."""
        ways = self.ways.get(model, Counter())
        return next((way for way, hosts in ways.items() if 2 * hosts > ways.total()), None)
