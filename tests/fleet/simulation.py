"""Made-up reports, for the tests and the benchmark of `check`."""

import time
from datetime import UTC, datetime
from random import Random

from policy_engine.fleet.judging import Terms, judge
from policy_engine.fleet.manifest import Canary, Manifest, Release
from policy_engine.fleet.reports import Outcome, Report
from policy_engine.fleet.survey import take_survey

MANIFEST = Manifest(2, datetime.now(UTC), Release("r1", {}), Canary(Release("r2", {}), 0.05))


def outcome(latency=10.0, status="passed", candidate="cpu"):
    return (Outcome("model", "workload", status, candidate, "cpu", latency),)


def report(chip, release, decisions, **more):
    return Report(time.time(), {"soc.model": chip}, release, decisions)._replace(**more)


def judged(reports, **terms):
    return judge(take_survey(reports, MANIFEST, (), time.time(), 3600), Terms(**terms))


def simulated(seed, slowdown, stable=380):
    """Ten classes of 20 canaries, whose own earlier figures are not known. `chip0` slows down."""
    noise = Random(seed).lognormvariate
    return judged(
        report(f"chip{chip}", release, outcome((chip + 1) * factor * noise(0, 0.2)))
        for chip in range(10)
        for release, count, factor in (("r1", stable, 1), ("r2", 20, 1 if chip else slowdown))
        for _ in range(count)
    )
