"""Takes a live session through its steps at a test's own pace."""

import contextlib
import os
import textwrap

import onnxruntime
import pytest

from policy_engine import Engine
from policy_engine.live import scheduler, session_list
from tests.support.commands import run_python

LEAN = {"lean": {"provider": "cpu", "session": {"enable_cpu_mem_arena": False}}}
PRELUDE = """
import json, os, sys, threading, time
import numpy as np, onnxruntime
from policy_engine import Engine, InferenceSession
from policy_engine.live import background, controller, neighbours, pacing, sampler, scheduler, switcher
from tests.support.processes import eventually
background._lower_priority = lambda pid: None
switcher.holds_gil_while_opening = lambda: False
pacing.TICK = pacing.FIRST_WAIT = pacing.LONGEST_WAIT = scheduler.LONGEST_WAIT = 0.02
model, policy, *arguments = sys.argv[1:]

def answer(session):
    return session.run(None, {"x": np.float32([[1, 2, 3]])})[0].tolist()

def look(session):
    with scheduler.attending(session._ort_policy):
        session._ort_policy.tick()

def in_a_child(function):
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            os.write(writing, json.dumps(function()).encode())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(pid, 0)
    return json.loads(os.read(reading, 2**16))

def before_each(method, hook):
    real = getattr(onnxruntime.InferenceSession, method)
    setattr(onnxruntime.InferenceSession, method, lambda *all, **named: hook(*all) or real(*all, **named))

openings = []
before_each("_create_inference_session", lambda *_: openings.append(os.getpid()))
"""


@pytest.fixture(autouse=True)
def any_release_switches(monkeypatch):
    """On an older ORT, a switch would depend on how long a busy machine took to open the model."""
    monkeypatch.setattr("policy_engine.live.switcher.holds_gil_while_opening", lambda: False)


def in_a_service(code, model, policy, *arguments):
    return run_python(PRELUDE + textwrap.dedent(code), model, policy, *arguments)


def look(session):
    """Do now what the background would, and return the session."""
    with scheduler.attending(session._ort_policy):
        session._ort_policy.tick()
    return session


def cached_only(policy_of, workers=1024):
    """An engine that takes up the decision of `tuned`, and starts no process."""
    return Engine(policy_of(["cpu"]), workers=workers, cached_only=True)


@contextlib.contextmanager
def cold(cache_dir):
    """The cache is empty meanwhile, as if another worker's decision came at the end."""
    aside = cache_dir.rename(cache_dir.with_name("aside"))
    yield
    with contextlib.suppress(FileNotFoundError):
        cache_dir.rename(cache_dir.with_name("meanwhile"))
    aside.rename(cache_dir)


@contextlib.contextmanager
def neighbour(session, **changes):
    """Another worker is listed meanwhile, which is like this one but for the changes."""
    file = session_list._File(os.environ[session_list.FOLDER])
    file.sessions[0] = listed(session)._replace(pid=1, **changes)
    file.write()
    try:
        yield
    finally:
        file.remove()


def listed(session):
    return session._ort_policy_dispatcher.entry.listed


def serving(session):
    """ORT's session that answers now."""
    return session._ort_policy_dispatcher.backend.session


def pool_of(session):
    """Its number of threads, which is 0 for ORT's default, and whether they spin."""
    options = serving(session).get_session_options()
    with contextlib.suppress(RuntimeError):
        spins = options.get_session_config_entry("session.intra_op.allow_spinning") != "0"
        return options.intra_op_num_threads, spins
    return options.intra_op_num_threads, True


def count_openings(monkeypatch):
    """Return a list that grows with each session that ORT opens in this process."""
    openings, real = [], onnxruntime.InferenceSession._create_inference_session

    def create(*arguments, **keywords):
        openings.append(None)
        return real(*arguments, **keywords)

    monkeypatch.setattr(onnxruntime.InferenceSession, "_create_inference_session", create)
    return openings


def have_two_cores(monkeypatch):
    monkeypatch.setattr("policy_engine.live.neighbours.thread_budget", lambda *_: 2)
