"""A pre-fork server that opens its model once: gunicorn with `--preload`, alone and under `run`."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import models
from tests.support.commands import COMMAND
from tests.support.processes import TAG, eventually, tagged

pytestmark = pytest.mark.external

WORKERS, WIDTH = 3, 2048
RUN = [*COMMAND, "run", "--"]
APP = f"""
import json, os
import numpy as np
import onnxruntime as ort

options = ort.SessionOptions()
options.intra_op_num_threads = int(os.environ["APP_THREADS"])
session = ort.InferenceSession("m.onnx", options)

def app(environ, start_response):
    x = np.linspace(-1, 1, {WIDTH}, dtype=np.float32)[None]
    y = session.run(None, {{"x": x}})[0]
    start_response("200 OK", [("Content-Type", "application/json")])
    reply = {{"pid": os.getpid(), "y": y[0, :32].tolist(), "is_live": hasattr(session, "decision")}}
    return [json.dumps(reply).encode()]
"""
# A worker that frees a session with threads crashes or hangs in plain ORT, since only its master has them.
LEAVE_AT_ONCE = """
import os

def worker_exit(server, worker):
    if os.getpid() == worker.pid:
        os._exit(0)
"""


class Server:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder

    def ask(self):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(30)
            connection.connect(str(self.folder / "socket"))
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            with connection.makefile("rb") as stream:
                head, _, body = stream.read().partition(b"\r\n\r\n")
        assert b" 200 " in head, head
        return json.loads(body)

    def ask_every_worker(self, but=None):
        """The last reply of each worker, by its process id."""
        replies = {}

        def have_all_replied():
            reply = self.ask()
            replies[reply["pid"]] = reply
            return len(replies.keys() - {but}) == WORKERS

        eventually(have_all_replied)
        return replies

    def serve(self, seconds):
        replies, end = [], time.monotonic() + seconds
        while time.monotonic() < end:
            replies.append(self.ask())
        return replies

    def processes(self):
        return tagged(str(self.folder))


def total_pss(pids):
    """In KiB."""
    return sum(int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) for pid in pids)


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """Two models of 100 MB, with different weights."""
    folder = tmp_path_factory.mktemp("models")
    yield [models.dense(folder / f"{seed}.onnx", layers=6, width=WIDTH, seed=seed) for seed in range(2)]
    shutil.rmtree(folder)


@pytest.fixture(scope="module", params=[1, 0], ids=["one thread", "default options"])
def threads(request):
    return request.param


@pytest.fixture(scope="module")
def gunicorn(versions, threads, tmp_path_factory):
    @contextlib.contextmanager
    def start(launcher):
        folder = tmp_path_factory.mktemp("g")  # a socket's path must be short
        os.link(versions[0], folder / "m.onnx")
        (folder / "app.py").write_text(APP)
        (folder / "gunicorn.conf.py").write_text("" if threads == 1 else LEAVE_AT_ONCE)
        (folder / "policy.yaml").write_text("version: 1\nrules: [{id: all, prefer: [cpu]}]\n")
        environment = {name: value for name, value in os.environ.items() if not name.startswith("ORT_POLICY")}
        environment |= {
            TAG: str(folder),
            "APP_THREADS": str(threads),
            # Otherwise glibc keeps some freed copies of the weights, and how many is a matter of chance.
            "MALLOC_MMAP_THRESHOLD_": str(2**17),
            "XDG_RUNTIME_DIR": str(folder),  # for gunicorn's control socket
            "ORT_POLICY": str(folder / "policy.yaml"),
            "ORT_POLICY_CACHE_DIR": str(folder / "cache"),
            "_ORT_POLICY_SESSIONS": str(folder / "sessions"),
        }
        arguments = ["--preload", f"--workers={WORKERS}", "--bind=unix:socket", "app:app"]
        command = [*launcher, sys.executable, "-m", "gunicorn", *arguments]
        with subprocess.Popen(command, cwd=folder, env=environment) as process:
            server = Server(process, folder)
            try:
                replies = server.ask_every_worker()
                assert all(reply["is_live"] == bool(launcher) for reply in replies.values())
                yield server
            finally:
                process.kill()
                for pid in server.processes():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                (folder / "m.onnx").unlink()

    return start


@pytest.fixture(scope="module")
def plain(gunicorn):
    with gunicorn([]) as server:
        replies = server.ask_every_worker()
        return SimpleNamespace(answer=server.ask()["y"], pss=total_pss([server.process.pid, *replies]))


@pytest.fixture
def server(gunicorn, plain):
    """Under `run`. It starts after the plain one has ended, so that they share no pages."""
    with gunicorn(RUN) as server:
        yield server


def test_every_worker_answers_as_on_plain_ort(server, plain):
    for reply in [*server.serve(5), *server.ask_every_worker().values()]:
        np.testing.assert_allclose(reply["y"], plain.answer, atol=1e-5)


def test_the_workers_share_the_weights_as_on_plain_ort(server, plain):
    """A tuning process is not counted: it lasts a short while, and takes only spare memory."""
    server.serve(5)
    assert total_pss([server.process.pid, *server.ask_every_worker()]) <= 1.3 * plain.pss


def test_a_respawned_worker_serves_the_model_that_was_opened(server, plain, versions):
    os.link(versions[1], server.folder / "next.onnx")
    (server.folder / "next.onnx").replace(server.folder / "m.onnx")
    killed = server.ask()["pid"]
    os.kill(killed, signal.SIGKILL)
    eventually(lambda: killed not in server.processes())
    for reply in [*server.ask_every_worker(but=killed).values(), *server.serve(1)]:
        np.testing.assert_allclose(reply["y"], plain.answer, atol=1e-5)


def test_sigterm_ends_it_promptly_and_leaves_no_process(server):
    server.serve(4)  # by now a worker has started to tune
    server.process.terminate()
    assert server.process.wait(5) == 0
    assert eventually(lambda: not server.processes(), 3)
