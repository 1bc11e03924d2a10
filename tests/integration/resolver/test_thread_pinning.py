"""Threads that do not spin get a core each, as on plain ORT, wherever ORT's own count is the right one."""

import os
import sys

import pytest

from policy_engine import Engine
from policy_engine.facts.hosts import LocalHost
from policy_engine.runtime.settings import NO_SPINNING, THREADS, THREADS_VARIABLE
from policy_engine_plugins.probes.host import read_host
from tests.support.processes import eventually


@pytest.fixture
def engine(policy_of):
    return Engine(policy_of(["cpu"], measure=False))


@pytest.fixture
def cores():
    facts = read_host(LocalHost())
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < os.cpu_count():
        pytest.skip("needs all of a Linux machine")
    if not 1 < facts["cpu.usable"] == facts["cpu.cores"]:
        pytest.skip("needs several cores, and no quota")
    return facts["cpu.cores"]


@pytest.fixture
def threads_with(engine, conv_model):
    return lambda **given: engine.decide(conv_model, overrides=given).session_options().intra_op_num_threads


def pinned_threads():
    return {
        task
        for task in os.listdir("/proc/self/task")
        if os.sched_getaffinity(int(task)) != os.sched_getaffinity(0)
    }


def test_threads_that_do_not_spin_are_pinned(engine, cores, conv_model):
    before = pinned_threads()
    session = engine.create_session(conv_model, overrides={"config": NO_SPINNING})
    assert eventually(lambda: len(pinned_threads() - before) == cores - 1)
    assert session.decision.to_dict()["settings"]["session"][THREADS] == cores


def test_a_count_that_the_caller_set_stays(threads_with, cores):
    assert threads_with(config=NO_SPINNING, session={THREADS: cores}) == cores


def test_a_process_without_every_cpu_keeps_its_count(threads_with, cores, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: len(os.sched_getaffinity(0)) + 1)
    assert threads_with(config=NO_SPINNING) == cores


def test_orts_variable_cannot_raise_the_count(threads_with, cores, monkeypatch):
    monkeypatch.setenv(THREADS_VARIABLE, str(cores + 1))
    assert threads_with(config=NO_SPINNING) == cores


def test_the_callers_own_affinities_keep_the_count_that_they_need(threads_with, cores):
    affinities = {"session.intra_op_thread_affinities": ";".join("1" * (cores - 1))}
    assert threads_with(config=NO_SPINNING | affinities) == cores
