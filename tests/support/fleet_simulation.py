"""Made-up reports and rollouts, for the tests and the benchmark."""

import math
import time
from datetime import UTC, datetime
from random import Random

from msgspec.structs import replace

from policy_engine.fleet.judgement import Terms, judge, next_move
from policy_engine.fleet.manifest import Canary, Manifest, Release
from policy_engine.fleet.reports import Outcome, Report, Served
from policy_engine.fleet.survey import take_survey

MANIFEST = Manifest(2, datetime.now(UTC), Release("r1", {}), Canary(Release("r2", {}), 0.05))


def outcome(latency=10.0, status="passed", candidate="cpu", **more):
    return (Outcome("model", "workload", status, candidate, "cpu", latency, **more),)


def traffic(latency=10.0, errors=0, size="9"):
    return (Served("model", "id", 1000, errors, {size: latency}),)


def report(chip, release, decisions, **more):
    return replace(Report(time.time(), {"soc.model": chip}, release, decisions), **more)


def judged(reports, **terms):
    return judge(take_survey(reports, MANIFEST, (), time.time(), 3600), Terms(**terms))


def rollout(seed, slowdown, classes=10, ticks=6):
    """Return the last move, and the share that it was made at. `chip0` slows down on real traffic.

    A class has 200 hosts, so 20 are canaries at the second step. They share one cache, and so one trial
    for each release. That trial, each host under each release, and each tick's traffic all have 20% noise.
    """
    noise, steps = Random(seed).gauss, (0.01, 0.1, 0.5)
    places = [(chip, release) for chip in range(classes) for release in ("r1", "r2")]
    trials = {
        (chip, release): outcome(math.exp(noise(0, 0.2)), settings=release, measurement=f"{chip}{release}")
        for chip, release in places
    }
    hosts = {(*place, host): [noise(0, 0.2), 0.0, 0] for place in places for host in range(200)}

    def report_of(chip, host, share):
        release = "r2" if host < 200 * share else "r1"
        state = hosts[chip, release, host]
        state[1:] = state[1] + state[0] + noise(0, 0.2), state[2] + 1
        latency = math.exp(state[1] / state[2]) * (slowdown if (chip, release) == (0, "r2") else 1)
        return report(f"chip{chip}", release, trials[chip, release], traffic=traffic(latency))

    for share in steps:
        for tick in range(5 * ticks):  # a rollout that still waits then is given up
            judgement = judged(report_of(chip, host, share) for chip in range(classes) for host in range(200))
            if (move := next_move(judgement, share, steps, ticks - 1 - tick)).action != "wait":
                break
        if move.action != "widen":
            break
    return move, share
