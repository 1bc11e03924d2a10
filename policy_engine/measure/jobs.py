"""What a trial process does with its one session."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from policy_engine.measure.figures import Block, Placement
from policy_engine.measure.logged_placement import logged_by, read_placement
from policy_engine.policy.declarations import Provider
from policy_engine.probing.inspection import all_nodes, parse
from policy_engine.probing.registry import load_registry
from policy_engine.runtime import compiled
from policy_engine.runtime.options import CPU_ORT_NAME, Launch
from policy_engine.runtime.ort import import_ort
from policy_engine.runtime.session import open_session

_COPIES = ("MemcpyFromHost", "MemcpyToHost")  # ORT's own, at the borders between providers


class Opened(NamedTuple):
    seconds: float
    placement: Placement


class _State:
    session: Any
    feeds: Sequence[dict[str, Any]]


_state = _State()


def get_ready(plugins: Collection[str]) -> None:
    _providers(plugins)


def open_model(model: str | bytes, launch: Launch, plugins: Collection[str]) -> Opened:
    providers = _providers(plugins)
    launch = launch.adding(config={"session.record_ep_graph_assignment_info": "1"})
    started = time.perf_counter()
    _state.session = open_session(model, launch, providers)
    seconds = time.perf_counter() - started
    own_name = providers[launch.candidate.provider].ort_name
    placement = _placement(own_name)
    if not (placement.taken or placement.left or own_name == CPU_ORT_NAME):
        del _state.session
        verbose = launch.adding(session={"log_severity_level": 0})
        log = logged_by(lambda: open_session(model, verbose, providers))
        placement = read_placement(log, [node.op_type for node in all_nodes(parse(model))], own_name)
        _state.session = open_session(model, launch, providers)
    return Opened(seconds, placement)


def compile_model(
    model: str | bytes, launch: Launch, plugins: Collection[str], folder: str
) -> compiled.Signature:
    _state.session = compiled.open_and_save(model, launch, _providers(plugins), folder)
    return compiled.signature_of(_state.session)


def open_stand_in(
    model: str | bytes, launch: Launch, plugins: Collection[str], folder: str
) -> tuple[float, compiled.Signature]:
    providers = _providers(plugins)
    started = time.perf_counter()
    _state.session = compiled.open_compiled(model, launch, providers, folder)
    return time.perf_counter() - started, compiled.signature_of(_state.session)


def runnable(feeds: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those of the feeds that the model takes."""
    taken = []
    for feed in feeds:
        with contextlib.suppress(Exception):
            _state.session.run(None, feed)
            taken.append(feed)
    return taken


def answer(feeds: Sequence[dict[str, Any]]) -> tuple[list[dict[str, Any]], list[float]]:
    """Run each feed once, and keep them for timing. Returns the outputs and the seconds of each."""
    _state.feeds = feeds
    names = [output.name for output in _state.session.get_outputs()]
    answers, seconds = [], []
    for feed in feeds:
        started = time.perf_counter()
        outputs = _state.session.run(None, feed)
        seconds.append(time.perf_counter() - started)
        answers.append(dict(zip(names, outputs, strict=True)))
    return answers, seconds


def time_block(seconds: float, concurrency: int, wake: bool) -> Block:
    if wake:  # the first run after a pause finds cold caches and sleeping threads
        _state.session.run(None, _state.feeds[0])
    cpu_before, started = time.process_time(), time.perf_counter()
    if concurrency == 1:
        passes = _run_until(started + seconds)
    else:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(concurrency) as pool:
            passes = [
                each for part in pool.map(_run_until, [started + seconds] * concurrency) for each in part
            ]
    return Block(passes, time.perf_counter() - started, time.process_time() - cpu_before)


def peak_memory() -> int:
    # getrusage would report the parent's peak on Linux, where it survives exec.
    with contextlib.suppress(OSError), open("/proc/self/status") as status:
        for line in status:
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    if sys.platform == "win32":
        import ctypes

        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS: two DWORDs, then the peak
        ctypes.windll.kernel32.K32GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
        return int(counters[1])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _providers(plugins: Collection[str]) -> Mapping[str, Provider]:
    import_ort()  # here, so that it is not timed as part of opening
    return load_registry(only=plugins).vocabulary.providers


def _run_until(end: float) -> list[tuple[float, ...]]:
    run, clock = _state.session.run, time.perf_counter
    passes = []
    while True:
        times = []
        for feed in _state.feeds:
            started = clock()
            run(None, feed)
            times.append(clock() - started)
        passes.append(tuple(times))
        if clock() >= end:
            return passes


def _placement(own_name: str) -> Placement:
    taken: Counter[str] = Counter()
    left: Counter[str] = Counter()
    by_name: dict[str, bool] = {}
    own = pieces = 0
    for entry in _state.session.get_provider_graph_assignment_info():
        nodes = [node for node in entry.get_nodes() if node.op_type not in _COPIES]
        off_cpu = entry.ep_name != CPU_ORT_NAME
        (taken if off_cpu else left).update(node.op_type for node in nodes)
        by_name |= {node.name: off_cpu for node in nodes if node.name}
        own += len(nodes) if entry.ep_name == own_name else 0
        pieces += off_cpu and bool(nodes)
    one_by_one = pieces == taken.total()
    return Placement(dict(taken), dict(left), own, pieces, by_name if one_by_one else None)
