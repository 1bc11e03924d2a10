import os
import signal
import subprocess
import sys
import textwrap

import pytest

from policy_engine.tuning.detached import Detached
from tests.support.commands import run_python, start_python
from tests.support.processes import eventually, parent_and_state

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

STARTER = """
import ctypes, json, os, signal, sys, threading
from policy_engine.tuning.detached import Detached

def finish(code="raise SystemExit(7)", given=b""):
    process = Detached([sys.executable, "-S", "-c", code], {})
    process.stdin.write(given)
    process.stdin.close()
    output = process.stdout.read().decode()
    process.wait(60)
    return output or process.returncode

def has_children():
    try:
        return bool(os.waitpid(-1, os.WNOHANG | 0x40000000))
    except ChildProcessError:
        return False
"""


def in_a_starter(code):
    return run_python(STARTER + textwrap.dedent(code))


@pytest.fixture
def start():
    started = []

    def start(code, *arguments, **variables):
        started.append(Detached([sys.executable, "-S", "-c", code, *arguments], variables))
        return started[-1]

    yield start
    for process in started:
        if process.returncode is None:
            process.kill()
            process.wait(60)
        process.__exit__()


def test_it_gets_its_streams_arguments_and_variables_and_tells_its_status(start):
    odd = 'it\'s $HOME `a` "b"\nü'
    code = "import os, sys; print(input(), sys.argv[1], end=os.environ['V']); os.write(2, b'oh'); sys.exit(7)"
    process = start(code, odd, V=odd)
    process.stdin.write(b"in\n")
    process.stdin.flush()
    process.wait(60)
    found = process.stdout.read().decode(), process.stderr.read(), process.returncode
    assert found == (f"in {odd}{odd}", b"oh", 7)


def test_a_wait_times_out_and_a_kill_shows_as_its_signal(start):
    process = start("input()")
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.01)
    assert os.getpgid(process.pid) == process.pid
    process.kill()
    process.wait(60)
    assert process.returncode == -signal.SIGKILL


def test_it_inherits_no_descriptor(start):
    with open(os.devnull) as file:
        os.set_inheritable(file.fileno(), True)
        process = start("print(flush=True); input()")
    process.stdout.readline()
    assert sorted(os.listdir(f"/proc/{process.pid}/fd")) == ["0", "1", "2"]
    eventually(lambda: os.listdir(f"/proc/{process._parent}/fd") == ["3"])


def test_a_command_that_cannot_start_raises_and_leaks_no_descriptor(tmp_path):
    with pytest.raises(OSError, match="started nothing"):
        Detached([str(tmp_path / "absent")], {})
    code = """
        before = os.listdir("/proc/self/fd")
        try:
            Detached(["/absent"], {})
        except OSError:
            print(json.dumps(os.listdir("/proc/self/fd") == before))
    """
    assert in_a_starter(code)


def test_its_starter_gets_no_sigchld_and_has_no_child():
    code = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        print(json.dumps([finish(), list(signal.sigpending()), has_children()]))
    """
    assert in_a_starter(code) == [7, [], False]


def test_a_thread_that_waits_for_any_child_gets_only_its_own():
    code = """
        if not (own := os.fork()):
            signal.alarm(60)
            signal.pause()
        got = []
        (waiter := threading.Thread(target=lambda: got.append(os.wait()[0]))).start()
        status = finish()
        os.kill(own, signal.SIGKILL)
        waiter.join()
        print(json.dumps([status, got == [own]]))
    """
    assert in_a_starter(code) == [7, True]


def test_under_a_subreaper_no_zombie_is_left():
    code = """
        assert ctypes.CDLL(None).prctl(36, 1, 0, 0, 0) == 0  # PR_SET_CHILD_SUBREAPER
        print(json.dumps([finish(), has_children()]))
    """
    assert in_a_starter(code) == [7, False]


def test_its_status_is_known_to_a_starter_that_ignores_sigchld():
    assert in_a_starter("signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(finish())") == 7


def test_its_streams_work_for_a_starter_that_has_closed_its_own():
    code = """
        os.close(0)
        print(json.dumps(finish("import sys; print('got', sys.stdin.read(), end='')", b"it")))
    """
    assert in_a_starter(code) == "got it"


@pytest.mark.slow
def test_a_detached_worker_dies_with_its_starter():
    code = """
        import os, time
        from policy_engine.tuning.worker import Deadline, Worker
        worker = Worker(detached=True)
        worker.send(os.getppid)
        parent = worker.receive(Deadline(time.monotonic() + 60))
        worker.send(time.sleep, 120)
        print(worker.pid, parent, flush=True)
        time.sleep(120)
    """
    with start_python(code) as starter:
        try:
            pids = [*map(int, starter.stdout.readline().split())]
        finally:
            starter.kill()
    assert len(pids) == 2 and starter.pid not in pids
    eventually(lambda: all(parent_and_state(pid)[1] in (None, "Z") for pid in pids), 30)
