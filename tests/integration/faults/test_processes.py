import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from policy_engine import Engine
from tests.support.commands import cli
from tests.support.processes import eventually, parent_and_state, tagged

pytestmark = pytest.mark.slow
SLOW = {"prefer": ["cpu", "slow"], "standins": {"slow": {"sleep_ms": 150}}}
LATER = "import time; now = time.time; time.time = lambda: now() + %d"
CRASH = {"STANDIN_SERVING": "segfault"}


def parent_of_a_stopped_trial(service):
    return eventually(
        lambda: next(
            (parent for parent, state in map(parent_and_state, tagged(service.tag)) if state == "T"), None
        )
    )


def test_sixteen_processes_start_at_once_and_one_measures(service):
    results = list(map(service.finish, [service.launch() for _ in range(16)]))
    assert Counter(result["source"] for result in results) == {"measured": 1, "cache": 15}


def test_the_measuring_process_is_killed_and_another_takes_over(service, policy_of):
    policy_of(**SLOW)
    processes = {process.pid: process for process in (service.launch() for _ in range(4))}
    with processes.pop(parent_of_a_stopped_trial(service)) as measuring:
        measuring.kill()
    assert Counter(service.finish(each)["source"] for each in processes.values()) == {
        "measured": 1,
        "cache": 2,
    }


def test_a_providers_helper_dies_with_the_measuring_process(service, policy_of):
    policy_of(["busy"], {"busy": {"on_open": "helper"}})
    with service.launch() as process:
        eventually(
            lambda: any(Path(f"/proc/{pid}/comm").read_text() == "sleep\n" for pid in tagged(service.tag))
        )
        process.kill()
    assert eventually(lambda: not tagged(service.tag), 10)


def test_ctrl_c_leaves_nothing_behind(service, policy_of, cache_dir):
    policy_of(**SLOW)
    before = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with service.launch(before, stderr=subprocess.DEVNULL) as process:
        parent_of_a_stopped_trial(service)
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == -signal.SIGINT
    assert [path.name for path in cache_dir.rglob("*") if path.is_file() and path.suffix != ".lock"] == []


@pytest.mark.parametrize("measure", [{"tolerance": "9000%"}, False])
def test_a_winner_that_crashes_the_service_is_passed_over_and_retried_with_growing_waits(
    service, policy_of, measure
):
    policy_of(["standin", "cpu"], measure=measure)
    assert service.dies(env=CRASH)
    result = service.start(env=CRASH)
    assert (result["candidate"], result["provisional"], "died" in result["warnings"]) == ("cpu", True, True)
    assert service.dies(LATER % 301, env=CRASH)
    assert service.start(LATER % 301, env=CRASH)["candidate"] == "cpu"
    assert service.start(LATER % 1000, env=CRASH)["candidate"] == "cpu"
    assert service.start(LATER % 2000)["candidate"] == "standin"
    assert service.start()["provisional"] is False


def test_a_respawned_worker_does_not_loop_on_its_parents_decision(service, policy_of):
    policy_of(["standin", "cpu"], measure=False)
    before = """
        from policy_engine import Engine
        decision = Engine(sys.argv[2]).decide(sys.argv[1])
        if not os.fork():
            decision.create_session()
        assert os.wait()[1]
        session = decision.create_session()
    """
    call = "{'output': session.run(None, feeds())[0].tolist(), 'candidate': session.decision.candidate}"
    assert service.start(before, call, env=CRASH) == {"candidate": "cpu"}


def test_a_parents_decision_returns_to_the_winner_after_the_wait(service, policy_of):
    policy_of(["standin", "cpu"], measure=False)
    assert service.dies(env=CRASH)
    before = f"""
        from policy_engine import Engine
        decision = Engine(sys.argv[2], workers=1024).decide(sys.argv[1])
        assert decision.candidate == "cpu"
        {LATER % 301}
        session = decision.create_session()
    """
    call = "{'output': session.run(None, feeds())[0].tolist(), 'candidate': session.decision.candidate}"
    assert service.start(before, call) == {"candidate": "standin"}


def test_starts_that_overlap_and_are_killed_count_once(service, policy_of, model, cache_dir):
    policy_of(["standin"], measure=False, on_failure="error")
    stuck = [service.launch(env={"STANDIN_SERVING": "hang"}) for _ in range(2)]
    eventually(lambda: sum(bool(each.stat().st_size) for each in cache_dir.rglob("*.opening")) == 2)
    for process in stuck:
        with process:
            process.terminate()
        assert Engine(service.policy, workers=1024).decide(model).candidate == "standin"


def test_refresh_forgets_deaths_in_every_folder(service, policy_of, model, tmp_path, cache_dir):
    policy_of(["standin"], measure=False, on_failure="error")
    assert service.dies(env=CRASH) and service.dies(env=CRASH)
    tune = ("tune", model, "--policy", service.policy, "--workers", 1024)
    assert "within 20 minutes" in " ".join(cli(*tune).stderr.split())
    cli(*tune, "--refresh", "--cache-dir", tmp_path / "first", "--cache-dir", cache_dir)
    assert service.start()["candidate"] == "standin"


def test_one_death_never_makes_a_start_raise_and_a_second_does(service, policy_of):
    policy_of(["standin"], measure=False, on_failure="error")
    assert service.dies(env=CRASH)
    assert service.start()["candidate"] == "standin"
    assert service.dies(env=CRASH) and service.dies(env=CRASH)
    assert b"NoCandidateError" in service.launch(env=CRASH, stderr=subprocess.PIPE).communicate()[1]


def test_a_compiled_model_that_crashes_the_service_gives_way_to_the_original(service):
    before = "from policy_engine.runtime import compiled; compiled.open_compiled = lambda *_: os.abort()"
    assert service.dies(before)
    assert service.start(before)["compiled"] is False


def test_many_threads_call_at_once(service):
    before = "from concurrent.futures import ThreadPoolExecutor"
    results = service.start(
        before, "list(ThreadPoolExecutor(8).map(lambda _: start(*sys.argv[1:]), range(8)))"
    )
    assert Counter(result["source"] for result in results) == {"measured": 1, "cache": 7}


def test_a_running_event_loop_calls(service):
    before = "import asyncio\nasync def main(): return start(*sys.argv[1:])"
    assert service.start(before, "asyncio.run(main())")["source"] == "measured"


def test_a_daemonic_worker_calls(service):
    call = "multiprocessing.get_context('fork').Pool(1).apply(start, sys.argv[1:])"
    assert service.start("import multiprocessing", call)["source"] == "measured"


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        ("sys.frozen = True", "no Python interpreter"),
        (
            "import _posixsubprocess, subprocess; subprocess._fork_exec = lambda *_: os.close(-1)",
            "No trial process",
        ),
    ],
)
def test_without_a_way_to_start_trials_the_rules_decide_and_say_so(service, before, cause):
    result = service.start(before)
    assert (result["source"], cause in result["warnings"], cause in result["notes"][0]) == (
        "rules",
        True,
        True,
    )


def test_a_session_used_after_a_fork_points_to_decide(service):
    before = """
        from policy_engine import PolicyEngineError, create_session
        session = create_session(sys.argv[1], sys.argv[2], overrides={"session": {"intra_op_num_threads": 2}})
        if not os.fork():
            try:
                session.run(None, feeds())
            except PolicyEngineError as error:
                session.decision.create_session().run(None, feeds())
                del session
                sys.exit(7 * ("decide()" in str(error)))
    """
    call = (
        "{'child': os.waitstatus_to_exitcode(os.wait()[1]), 'output': session.run(None, feeds())[0].tolist()}"
    )
    assert service.start(before, call) == {"child": 7}


def test_with_too_little_memory_for_two_sessions_one_is_loaded_at_a_time(service, policy_of):
    policy_of(["cpu", "standin", "tunable"])
    before = """
        from policy_engine.tuning import pool
        from policy_engine.tuning.worker import Worker
        pool.available_memory = lambda host: 2**20
        call, opened = Worker.call, []
        def watched(self, deadline, job, *arguments):
            if job.__name__.startswith("open"):
                assert all(each._process.poll() is not None for each in opened)
                opened.append(self)
            return call(self, deadline, job, *arguments)
        Worker.call = watched
    """
    assert "one at a time" in service.start(before)["notes"][0]


@pytest.mark.parametrize(
    "source",
    [
        "import absent_module",
        "def ort_policy_on_decision(decision): 1 / 0",
        "def ort_policy_probes(): time.sleep(600)",
    ],
    ids=["fails to import", "raises", "hangs"],
)
def test_a_broken_plugin_costs_a_warning(service, install_plugin, source):
    install_plugin(
        "acme",
        "import time\nfrom policy_engine.plugin import hookimpl\n" + source.replace("def", "@hookimpl\ndef"),
    )
    result = service.start("from policy_engine.registry import plugins; plugins.PLUGIN_TIME_LIMIT = 1")
    assert (result["source"], "plugin 'acme'" in result["warnings"]) == ("measured", True)


def test_a_plugin_that_hangs_is_waited_for_once(service, install_plugin):
    hooks = ("providers()", "probes()", "on_decision(decision)")
    source = "".join(f"@hookimpl\ndef ort_policy_{hook}: time.sleep(600)\n" for hook in hooks)
    install_plugin("acme", f"import time\nfrom policy_engine.plugin import hookimpl\n{source}")
    result = service.start("from policy_engine.registry import plugins; plugins.PLUGIN_TIME_LIMIT = 1")
    assert result["warnings"].count("did not finish") == 1


def test_a_provider_that_floods_stdout_leaves_the_services_own_clean(service, policy_of):
    policy_of(["loud"], {"loud": {"on_open": "flood"}})
    assert service.start()["candidate"] == "loud"
