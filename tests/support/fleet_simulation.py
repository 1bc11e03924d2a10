"""Made-up reports and rollouts, for the tests and the benchmark."""

import math
import time
from collections import Counter
from datetime import UTC, datetime
from functools import cache
from random import Random
from statistics import NormalDist

from msgspec.structs import replace

from policy_engine.cache.traffic_stats import bin_of
from policy_engine.fleet.judgement import Terms, judge, next_move
from policy_engine.fleet.manifest import Canary, Manifest, Release
from policy_engine.fleet.reports import Outcome, Processes, Report, Served, Unreadable
from policy_engine.fleet.survey import take_survey

MANIFEST = Manifest(2, datetime.now(UTC), Release("r1", {}), Canary(Release("r2", {}), 0.05))
DAY = 86400
# What goes wrong in the class `chip0`.
SLOWER, TAIL, CRASH_LOOP = "slower", "tail", "crash loop"
OFFLINE, WRONG_CLOCK, UNREADABLE = UNTESTED = "offline", "wrong clock", "unreadable"


def outcome(latency=10.0, status="passed", candidate="cpu", **more):
    return (Outcome("model", "workload", status, candidate, "cpu", latency, **more),)


def traffic(latency=10.0, errors=0, size="9", runs=()):
    """`runs` maps milliseconds to the number of runs that took them."""
    histogram = Counter()
    for milliseconds, count in dict(runs).items():
        histogram[bin_of(milliseconds / 1000)] += count
    return (Served("model", "id", 1000, errors, {size: latency}, {size: dict(histogram)} if runs else {}),)


def report(chip, release, decisions, **more):
    return replace(Report(time.time(), {"soc.model": chip}, release, decisions), **more)


def surveyed(reports, manifest=MANIFEST):
    return take_survey((("file", each) for each in reports), manifest, (), time.time(), 3 * DAY)


def judged(reports, manifest=MANIFEST, **terms):
    return judge(surveyed(reports, manifest), Terms(**terms))


@cache
def _usual_runs(count):
    """Log-normal times around 1, with 15% of spread, by the number of runs."""
    edges = [NormalDist(0, 0.15).cdf(step / 10 + 0.05) for step in range(-6, 6)]
    counts = {
        math.exp(step / 10): round(count * (edges[step + 6] - edges[step + 5])) for step in range(-5, 6)
    }
    return {ratio: runs for ratio, runs in counts.items() if runs}


def rollout(seed, fault=None, classes=10, ticks=6):
    """Return the last move, and the share that it was made at.

    A class has 200 hosts, so 20 are canaries at the second step. They share one cache, and so one trial
    for each release. That trial, each host under each release, and each tick's traffic all have 20% noise.
    A host has 500 runs in a tick. Up to 3% of them stall, for a time of its own with 50% noise. Under each
    release, one host in 50 has its service killed once, and one in 1,000 twice. One host in 100 is gone.
    """
    random, steps = Random(seed), (0.01, 0.1, 0.5)
    noise = random.gauss
    places = [(chip, release) for chip in range(classes) for release in ("r1", "r2")]
    trials = {
        (chip, release): outcome(math.exp(noise(0, 0.2)), settings=release, measurement=f"{chip}{release}")
        for chip, release in places
    }
    hosts = {(*place, host): _Host(random) for place in places for host in range(200)}
    gone = {(chip, host) for chip in range(classes) for host in range(200) if random.random() < 0.01}
    dying = random.uniform(0.1, 1)  # the share of the canaries that a crash loop hits
    tail, slowed = random.uniform(5, 20), random.uniform(0.0125, 0.05)  # how much longer how many runs take
    skew = random.choice((-1, 1)) * random.uniform(4, 400) * DAY

    def report_of(chip, host, share):
        release = "r2" if host < 200 * share and (chip, host) not in gone else "r1"
        state, own_fault = hosts[chip, release, host], chip == 0 and fault
        state.total, state.ticks = state.total + state.pace + noise(0, 0.2), state.ticks + 1
        hurt = release == "r2" and own_fault
        latency = 10 * math.exp(state.total / state.ticks) * (1.3 if hurt == SLOWER else 1)
        count = 500 * state.ticks
        runs = Counter({latency * ratio: runs for ratio, runs in _usual_runs(count).items()})
        runs[latency * state.stall] += round(count * state.stalling)
        runs[latency * tail] += round(count * slowed) if hurt == TAIL else 0
        ends = state.kills + (state.ticks if hurt == CRASH_LOOP and state.frailty < dying else 0)
        served = traffic(latency, runs=+runs)
        made = report(f"chip{chip}", release, trials[chip, release], traffic=served)
        made.processes = Processes(1 + ends, ends)
        made.time += (
            skew if own_fault == WRONG_CLOCK else -7 * DAY * (own_fault == OFFLINE or (chip, host) in gone)
        )
        return Unreadable() if own_fault == UNREADABLE else made

    for share in steps:
        for tick in range(2 * ticks):  # a rollout that still waits then is given up
            judgement = judged(report_of(chip, host, share) for chip in range(classes) for host in range(200))
            if (move := next_move(judgement, share, steps, ticks - 1 - tick)).action != "wait":
                break
        if move.action != "widen":
            break
    return move, share


class _Host:
    """One host's luck under one release."""

    def __init__(self, random):
        self.pace, self.total, self.ticks = random.gauss(0, 0.2), 0.0, 0
        self.stalling, self.stall = random.uniform(0, 0.03), 2 * math.exp(random.gauss(0, 0.5))
        self.kills = random.choices((0, 1, 2), (0.979, 0.02, 0.001))[0]
        self.frailty = random.random()
