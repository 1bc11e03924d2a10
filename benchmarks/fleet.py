"""What a pull costs a store, how fair buckets are, and how `status` and `check` scale and judge."""

import subprocess
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from statistics import median

from benchmarks.commands import ORT_POLICY, in_turn
from benchmarks.interleave import paired
from benchmarks.report import ForDevelopers, Targets, figures
from benchmarks.tooling import host_facts
from policy_engine.fleet import reports
from policy_engine.fleet.manifest import bucket
from tests.support.fleet_simulation import (
    CRASH_LOOP,
    SLOWER,
    TAIL,
    UNTESTED,
    outcome,
    report,
    rollout,
    traffic,
)

HOSTS, SIMULATIONS = 100_000, 200


def requests_of_an_unchanged_pull(fleet, scratch):
    seen = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            seen.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=scratch / "store")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for _ in range(2):
            seen.clear()
            fleet(
                "pull",
                "--store",
                f"http://127.0.0.1:{server.server_port}",
                "--trust",
                "k.pub",
                "--to",
                "host",
            )
        server.shutdown()
    return len(seen)


def write_reports(folder, count):
    random = Random(0)
    folder.mkdir()
    for host in map(str, range(count)):
        release = "r2" if bucket(host, "r2") < 0.05 else "r1"
        latency = random.lognormvariate(2, 0.2)
        served = traffic(latency, runs={latency * 1.2**step: 2**12 >> step for step in range(12)})
        written = report("", release, outcome(latency), facts=host_facts(random), traffic=served)
        (folder / reports.file_name(host)).write_bytes(reports.to_bytes(written))
    return folder


def run(scratch):
    def fleet(*arguments):
        subprocess.run([ORT_POLICY, "fleet", *arguments], cwd=scratch, check=True, capture_output=True)

    fleet("keygen", "--out", "k")
    for flags in ((), ("--canary", "5%")):
        fleet("publish", "builtin:default", "--store", "store", "--key", "k.key", *flags)
    errors = [
        abs(sum(each < share for each in buckets) / HOSTS - share) * 100
        for buckets in ([bucket(f"host-{n}", "r2") for n in range(HOSTS)],)
        for share in (0.01, 0.05, 0.25, 0.5)
    ]
    rows = [
        ("Requests of a pull that finds no change", requests_of_an_unchanged_pull(fleet, scratch), 1),
        ("Canary share over 100,000 hosts, points from 1, 5, 25 or 50%, worst", max(errors), 0.3),
    ]
    folders = [write_reports(scratch / f"reports-{count}", count) for count in (HOSTS // 10, HOSTS)]
    for name in ("status", "check"):
        command = [ORT_POLICY, "fleet", name, "--store", scratch / "store", "--trust", scratch / "k.pub"]
        (few, many), (_, memory) = in_turn(
            [[*command, "--reports", each] for each in folders], statuses=(0, 1, 3)
        )
        rows.append((f"`{name}`, 100,000 reports ({median(many):.0f} s) / 10,000", paired(many, few), 10))
        rows.append((f"`{name}`, 100,000 reports, peak MB", round(memory), 500))
    outcomes = rollouts()
    return [Targets(rows + outcomes), figures(outcomes), ForDevelopers(figures(rows))]


def rollouts():
    def simulate(fault, ticks=6):
        with ProcessPoolExecutor() as pool:
            return list(pool.map(partial(rollout, fault=fault, ticks=ticks), range(SIMULATIONS)))

    def promoted(ends):
        return sum(move.action == "promote" for move, _ in ends)

    slower = simulate(SLOWER)
    late = sum(move.action != "withdraw" or share == 0.5 for move, share in slower)
    unchanged = [move.action for move, _ in simulate(None)]
    return [
        ("30% regressions in one class not withdrawn before the last step, of 200", late, 10),
        ("30% regressions in one class promoted, of 200", promoted(slower), 0),
        ("Tail regressions in one class promoted, of 200", promoted(simulate(TAIL)), 10),
        ("Crash loops in one class promoted, of 200", promoted(simulate(CRASH_LOOP)), 0),
        *(
            (f"Promoted with one class untested ({fault}), of 200", promoted(simulate(fault, ticks=2)), 0)
            for fault in UNTESTED
        ),
        ("Unchanged releases withdrawn, of 200", unchanged.count("withdraw"), 10),
        ("Unchanged releases left waiting, of 200", unchanged.count("wait"), 10),
    ]
