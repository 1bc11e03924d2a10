"""Real processes that start and end under a release, and what their host reports of them."""

import shlex
import signal
import sys

import pytest

from policy_engine.cache.starts import count_ends
from tests.integration.fleet.test_services import check, pull, unmeasured
from tests.support.commands import start_python
from tests.support.processes import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses signals, forks and /proc")

SERVICE = """
import multiprocessing, os, sys, time, numpy as np
from policy_engine import Engine, InferenceSession
def open_and_run():
    session = InferenceSession(sys.argv[1], engine=Engine(sys.argv[2]))
    [given] = session.get_inputs()
    feed = {given.name: np.zeros([n if isinstance(n, int) else 1 for n in given.shape], "f4")}
    session.run(None, feed)
    return session, feed
"""
SERVE = "held = open_and_run(); print(flush=True); time.sleep(600)"
KILL = "held = open_and_run(); os.kill(os.getpid(), 9)"


@pytest.fixture
def start(fleet, conv_model):
    """Starts a service on a host that has just taken a canary."""
    started = []

    def start(code):
        started.append(start_python(SERVICE + code, conv_model, fleet.folder / "host"))
        return started[-1]

    fleet.publish("", text=unmeasured("a"))
    pull(fleet)
    fleet.publish("", "--canary", "100%", text=unmeasured("b"))
    pull(fleet)
    yield start
    for process in started:
        process.kill()
        process.communicate()


def processes(fleet, *flags):
    counts = pull(fleet, "host", *flags)["processes"]
    return counts["starts"], counts["abnormal_ends"], counts["is_down"]


def test_a_crash_loop_is_a_regression(fleet, start):
    assert [start(KILL).wait() for _ in range(5)] == [-signal.SIGKILL] * 5
    assert processes(fleet) == (5, 5, True)
    assert (check()["status"], "die 5 times" in check()["reason"]) == ("regressed", True)


@pytest.mark.slow
def test_another_try_after_a_failed_health_check_remembers_the_deaths(fleet, start):
    assert [start(KILL).wait() for _ in range(2)] == [-signal.SIGKILL] * 2
    assert pull(fleet, "host", "--health", "exit 1")["refused"] == "r2"
    fleet.sign("renew")
    assert processes(fleet) == (2, 2, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("open_and_run()", (1, 0, False)),
        ("open_and_run(); open_and_run(); sys.exit(0)", (1, 0, False)),
        ("open_and_run(); raise KeyboardInterrupt", (1, 0, False)),
        ("open_and_run(); raise RuntimeError", (1, 1, True)),
        ("held = open_and_run()\nif os.fork() == 0: os._exit(0)\nos.wait()", (1, 0, False)),
        (
            "held = open_and_run()\nif os.fork() == 0: sys.exit()\nos.wait(); os.kill(os.getpid(), 9)",
            (1, 1, True),
        ),
        (
            "p = multiprocessing.get_context('fork').Process(target=open_and_run); p.start(); p.join()",
            (1, 0, False),
        ),
    ],
    ids=["exit", "two sessions", "Ctrl-C", "exception", "a helper", "a child's exit", "a pool's worker"],
)
def test_only_a_death_is_an_abnormal_end(fleet, start, code, expected):
    start(code).wait()
    assert processes(fleet) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "then",
    ["", "if os.fork() == 0: sys.exit()\nos.wait()"],
    ids=["exit", "a child does not count it again"],
)
def test_a_session_that_is_freed_before_the_exit_reports_its_last_traffic(fleet, start, then):
    assert start(f"open_and_run(); open_and_run()\n{then}").wait() == 0
    assert [served["runs"] for served in pull(fleet)["traffic"]] == [2]


@pytest.mark.slow
def test_a_session_that_is_freed_reports_its_last_traffic_while_its_program_goes_on(fleet, start):
    start("open_and_run(); print(flush=True); time.sleep(600)").stdout.readline()
    eventually(lambda: [served["runs"] for served in pull(fleet)["traffic"]] == [1])


@pytest.mark.slow
def test_traffic_is_reported_where_each_session_is_replaced_before_its_first_look(fleet, start):
    code = """
from policy_engine.live import pacing
pacing.TICK = pacing.FIRST_WAIT = pacing.LONGEST_WAIT = 600
while True: held = open_and_run()"""
    start(code)
    eventually(lambda: pull(fleet)["traffic"])


@pytest.mark.slow
def test_a_tuned_session_can_be_freed_under_the_engines_own_lock(fleet, start):
    fleet.publish("", text="version: 1\nrules: [{id: measured, prefer: [cpu]}]")
    pull(fleet)
    code = """
from policy_engine.registry import plugins
Engine(sys.argv[2]).decide(sys.argv[1])
held = open_and_run()
with plugins._lock: del held"""
    assert start(code).wait(timeout=60) == 0


@pytest.mark.slow
def test_a_pools_worker_that_raises_has_ended(fleet, start):
    code = """
def work(): open_and_run(); raise RuntimeError
worker = multiprocessing.get_context("fork").Process(target=work); worker.start(); worker.join()"""
    start(code).wait()
    counts = pull(fleet)["processes"]
    assert counts["abnormal_ends"] + counts["exits"] == 1  # which one depends on Python's version


@pytest.mark.slow
def test_workers_that_are_forked_with_their_session_are_watched(fleet, start):
    code = """
session, feed = open_and_run()
for _ in range(2):
    if os.fork() == 0:
        session.run(None, feed)
        session._ort_policy.report(now=True)
        os.kill(os.getpid(), 9)
    os.wait()
print(flush=True); time.sleep(600)"""
    start(code).stdout.readline()
    assert processes(fleet) == (3, 2, False)


@pytest.mark.slow
def test_workers_that_are_killed_together_count_once(fleet, start):
    workers = [start(SERVE) for _ in range(2)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.terminate()
        worker.wait()
    start(SERVE).stdout.readline()
    assert processes(fleet) == (3, 1, False)


@pytest.mark.slow
def test_a_service_that_on_change_stops_has_not_died(fleet, start):
    (service := start(SERVE)).stdout.readline()
    fleet.publish("", text=unmeasured("c"))
    is_gone = f"[ $(grep -cE 'State:.Z|Threads:.1$' /proc/{service.pid}/status) = 2 ]"
    stop = f"kill {service.pid}; until {is_gone}; do sleep 0.05; done"
    report = pull(fleet, "host", "--on-change", stop)
    assert service.wait() == -signal.SIGTERM
    assert [report[key]["is_down"] for key in ("previous_processes", "processes")] == [False, False]


@pytest.mark.slow
def test_a_service_that_keeps_giving_up_holds_the_rollout(fleet, start):
    start(SERVE).stdout.readline()  # a worker that goes on
    assert [start("open_and_run(); sys.exit(1)").wait() for _ in range(5)] == [1] * 5
    assert pull(fleet)["processes"]["exits"] == 5
    assert (check()["status"], "exit 5 times" in check()["reason"]) == ("unsure", True)


@pytest.mark.slow
def test_a_health_check_that_opens_the_model_is_no_exit(fleet, start, conv_model):
    script = [sys.executable, "-c", SERVICE + "open_and_run()", str(conv_model), str(fleet.folder / "host")]
    pull(fleet, "host", "--health", shlex.join(script))
    counts = pull(fleet)["processes"]
    assert (counts["starts"], counts["exits"]) == (1, 0)


def test_only_the_ends_within_a_span_count():
    assert count_ends([(0, 10), (11, 20), (21, 30)], 15, 25) == 1
