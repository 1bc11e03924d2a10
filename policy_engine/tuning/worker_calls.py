"""What a trial process does with its one session."""

import contextlib
import copy
import glob
import os
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from policy_engine.errors import PolicyEngineError
from policy_engine.model.onnx_files import drop_unused_weights, load_whole, save_whole
from policy_engine.model.perturbation import Nudge, nudge_weights
from policy_engine.model.watched_files import Watched, read_unchanged
from policy_engine.registry.plugins import load_registry
from policy_engine.runtime import compiled
from policy_engine.runtime.options import CPU_ORT_NAME, Launch, free_device_memory
from policy_engine.runtime.ort import import_ort
from policy_engine.runtime.session import open_session, with_data_of
from policy_engine.tuning.logged_placement import logged_by, read_placement
from policy_engine.tuning.stats import Block, Placement
from policy_engine.types.declarations import Provider

_THIS_THREAD, _ALL_THREADS = "thread-self", "self/task/*"
_LEVEL = "graph_optimization_level"
_COPIES = ("MemcpyFromHost", "MemcpyToHost")  # ORT's own, at the borders between providers


class Opened(NamedTuple):
    """How long a session took to open, where its nodes went, and what it tells about its model."""

    seconds: float
    placement: Placement
    signature: compiled.Signature


class DeviceMemory(NamedTuple):
    """The bytes of GPU memory that a session took, and those that are left."""

    used: int
    free: int


class _State:
    session: Any
    feeds: Sequence[dict[str, Any]]
    read_free: Callable[[], int | None]  # of the GPU's memory
    free_before: int | None
    loaded: Any  # the model that transforms start from
    transformed: Any


_state = _State()


def get_ready(plugins: Collection[str]) -> None:
    _providers(plugins)


def open_model(
    model: str | bytes, launch: Launch, plugins: Collection[str], files: Sequence[Watched] = ()
) -> Opened:
    """Open the session that later jobs use. `files` are the model's, as they were hashed."""
    providers = _providers(plugins)
    _state.read_free = partial(free_device_memory, launch, providers)
    _state.free_before = _state.read_free()
    launch = launch.adding(config={"session.record_ep_graph_assignment_info": "1"})
    seconds = _open(files, partial(open_session, model, launch, providers))
    own_name = providers[launch.candidate.provider].ort_name
    placement = _placement(own_name)
    if not (placement.taken or placement.left or own_name == CPU_ORT_NAME):
        from policy_engine.model.inspection import all_nodes, parse

        del _state.session
        verbose = launch.adding(session={"log_severity_level": 0})
        log = logged_by(lambda: open_session(model, verbose, providers))
        placement = read_placement(log, [node.op_type for node in all_nodes(parse(model))], own_name)
        _open(files, partial(open_session, model, launch, providers))
    return Opened(seconds, placement, compiled.signature_of(_state.session))


def open_nudged(
    model: str | bytes, launch: Launch, plugins: Collection[str], files: Sequence[Watched], by: Nudge
) -> None:
    providers = _providers(plugins)
    _open(files, lambda: open_session(nudge_weights(model, by), with_data_of(model, launch), providers))


def load_for_transforms(
    model: str | bytes, launch: Launch, plugins: Collection[str], files: Sequence[Watched], folder: str
) -> None:
    """Load the model after ORT's basic optimization, so that a transform meets each pattern in one form."""
    level = "disable" if launch.candidate.session.get(_LEVEL) == "disable" else "basic"
    launch = compiled.saving_graph(launch, folder).adding(session={_LEVEL: level, "intra_op_num_threads": 1})
    _open(files, partial(open_session, model, launch, _providers(plugins)))
    del _state.session
    _state.loaded = load_whole(folder)
    tempfile.tempdir = folder  # which the parent removes, also after a kill


def begin_transforms() -> None:
    _state.transformed = copy.deepcopy(_state.loaded)


def apply_transform(plugin: str, name: str, samples: Sequence[dict[str, Any]]) -> bool:
    """Return whether it changed the model."""
    transform = load_registry(only={plugin}).vocabulary.transforms[name]
    try:
        result = transform.apply(_state.transformed, *[list(samples)] * transform.calibrates)
    except PolicyEngineError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
        raise RuntimeError(f"{type(error).__name__} at {place}: {error}") from None
    if result is not None:
        if not isinstance(result, type(_state.loaded)):
            raise TypeError(f"it returned {type(result).__name__}, not a model or None")
        _state.transformed = result
    return result is not None


def save_transformed(folder: str) -> None:
    drop_unused_weights(_state.transformed.graph)
    save_whole(_state.transformed, folder)
    del _state.transformed


def compile_model(
    model: str | bytes, launch: Launch, plugins: Collection[str], files: Sequence[Watched], folder: str
) -> float:
    return _open(files, partial(compiled.open_and_save, model, launch, _providers(plugins), folder))


def open_compiled(
    model: str | bytes, launch: Launch, plugins: Collection[str], files: Sequence[Watched], folder: str
) -> tuple[float, compiled.Signature]:
    seconds = _open(files, partial(compiled.open_compiled, model, launch, _providers(plugins), folder))
    return seconds, compiled.signature_of(_state.session)


def adopt(session: Any, feeds: Sequence[Any]) -> float:
    """Take something with a `run` as the session to time, and return the seconds of its first pass."""
    _state.session, _state.feeds = session, feeds
    return sum(_run_until(feeds, 0)[0])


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
        outputs, taken = _timed(partial(_state.session.run, None, feed))
        seconds.append(taken)
        answers.append(dict(zip(names, outputs, strict=True)))
    return answers, seconds


def time_block(timed: Sequence[int], seconds: float, concurrency: int, wake: bool) -> Block:
    feeds = [_state.feeds[index] for index in timed]
    if wake:  # the first run after a pause finds cold caches and sleeping threads
        _state.session.run(None, feeds[0])
    waited_before = _waited(_ALL_THREADS)
    cpu_before, started = time.process_time(), time.perf_counter()
    if concurrency == 1:
        passes = _run_until(feeds, started + seconds)
    else:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(concurrency) as pool:
            passes = [
                each
                for part in pool.map(partial(_run_until, feeds), [started + seconds] * concurrency)
                for each in part
            ]
    wall, cpu = time.perf_counter() - started, time.process_time() - cpu_before
    return Block(passes, wall, cpu, max(0.0, _waited(_ALL_THREADS) - waited_before))


def close_session() -> None:
    _state.session = None


def device_memory() -> DeviceMemory | None:
    """Return the fall in free memory since before the session: in a container, no GPU knows our pid."""
    before, now = _state.free_before, _state.read_free()
    return None if before is None or now is None else DeviceMemory(max(0, before - now), now)


def peak_memory() -> int:
    # getrusage would report the parent's peak on Linux, where it survives exec.
    with contextlib.suppress(OSError), open("/proc/self/status") as status:
        for line in status:
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _open(files: Sequence[Watched], open_it: Callable[[], Any]) -> float:
    _state.session, seconds = read_unchanged(files, partial(_timed, open_it))
    return seconds


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result, and the seconds that it took without the wait for a CPU."""
    waited_before, started = _waited(_THIS_THREAD), time.perf_counter()
    result = call()
    seconds = time.perf_counter() - started
    return result, max(seconds / 100, seconds - (_waited(_THIS_THREAD) - waited_before))


def _waited(threads: str) -> float:
    """Return how long these threads have been ready to run without a CPU. Only Linux tells."""
    nanoseconds = 0
    for path in glob.glob(f"/proc/{threads}/schedstat"):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            nanoseconds += int(file.read().split()[1])
    return nanoseconds / 1e9


def _providers(plugins: Collection[str]) -> Mapping[str, Provider]:
    import_ort()  # here, so that it is not timed as part of opening
    return load_registry(only=plugins).vocabulary.providers


def _run_until(feeds: Sequence[dict[str, Any]], end: float) -> list[tuple[float, ...]]:
    run, clock = _state.session.run, time.perf_counter
    passes = []
    while True:
        times = []
        for feed in feeds:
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
