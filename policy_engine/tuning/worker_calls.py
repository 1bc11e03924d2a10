"""What a worker does with its one session."""

import math
import os
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from policy_engine.facts import usage
from policy_engine.facts.usage import ALL_THREADS, THIS_THREAD, cpu_time_of_all, waited
from policy_engine.model.generation import Decoder, Text
from policy_engine.model.inspection import all_nodes, parse
from policy_engine.model.perturbation import Perturbation, perturb_weights
from policy_engine.model.watched_files import WatchedFile, read_unchanged
from policy_engine.model.workload import Feed
from policy_engine.registry.plugins import load_registry
from policy_engine.runtime import compiled
from policy_engine.runtime.heap import return_freed_memory
from policy_engine.runtime.options import CPU_ORT_NAME, SessionSpec, free_device_memory
from policy_engine.runtime.ort import import_ort
from policy_engine.runtime.session import open_session, outputs_of, with_data_of
from policy_engine.tuning.accuracy import Outputs
from policy_engine.tuning.placement import Placement, logged_by, logged_placement, recorded_placement
from policy_engine.tuning.stats import Block
from policy_engine.types.declarations import Provider


class Opening(NamedTuple):
    """What a worker needs to open a session."""

    model: str | bytes
    spec: SessionSpec
    plugins: Collection[str]  # the entry points that it has to load
    files: Sequence[WatchedFile] = ()  # the model's, as they were hashed


class Opened(NamedTuple):
    """How long a session took to open, what it tells about its model, and where its nodes went."""

    seconds: float
    signature: compiled.Signature
    placement: Placement | None = None


class DeviceMemory(NamedTuple):
    """The bytes of GPU memory that a session took, and those that are left."""

    used: int
    free: int


class _State:
    session: Any
    feeds: Sequence[Feed]
    read_free: Callable[[], int | None]  # of the GPU's memory
    free_before: int | None


_state = _State()


def load_providers(plugins: Collection[str]) -> Mapping[str, Provider]:
    import_ort()  # here, so that it is not timed as part of opening
    return load_registry(only=plugins).vocabulary.providers


def get_ready(plugins: Collection[str]) -> None:
    load_providers(plugins)


def open_model(opening: Opening) -> Opened:
    """Open the session that later calls use."""
    model, providers = opening.model, load_providers(opening.plugins)
    _state.read_free = partial(free_device_memory, opening.spec, providers)
    _state.free_before = _state.read_free()
    spec = opening.spec.adding(config={"session.record_ep_graph_assignment_info": "1"})
    opened = _open(opening, partial(open_session, model, spec, providers))
    own_name = providers[spec.candidate.provider].ort_name
    placement = recorded_placement(_state.session, own_name)
    if not (placement.taken or placement.left or own_name == CPU_ORT_NAME):
        close_session()
        log = logged_by(
            partial(open_session, model, spec.adding(session={"log_severity_level": 0}), providers)
        )
        placement = logged_placement(log, [node.op_type for node in all_nodes(parse(model))], own_name)
        _open(opening, partial(open_session, model, spec, providers))
    return opened._replace(placement=placement)


def open_perturbed(opening: Opening, by: Perturbation) -> Opened:
    model, providers = opening.model, load_providers(opening.plugins)
    spec = with_data_of(model, opening.spec)
    return _open(opening, lambda: open_session(perturb_weights(model, by), spec, providers))


def open_and_compile(opening: Opening, folder: str) -> Opened:
    providers = load_providers(opening.plugins)
    spare_the_disk(folder)
    return _open(opening, partial(compiled.open_and_save, opening.model, opening.spec, providers, folder))


def open_compiled(opening: Opening, folder: str) -> Opened:
    providers = load_providers(opening.plugins)
    return _open(opening, partial(compiled.open_compiled, opening.model, opening.spec, providers, folder))


def adopt(session: Any, feeds: Sequence[Any]) -> float:
    """Take something with a `run` as the session to time, and return the seconds of its first pass."""
    _state.session, _state.feeds = session, feeds
    return sum(_run_until(feeds, 0)[0])


def close_session() -> None:
    _state.session = None


def warm_up(feeds: Sequence[Feed]) -> tuple[list[dict[str, Any]], list[float]]:
    """Keep the feeds for timing, and run each once. Return the outputs and the seconds of each."""
    _state.feeds = feeds
    runs = [_timed(partial(answer, feed)) for feed in feeds]
    return [outputs for outputs, _ in runs], [seconds for _, seconds in runs]


def answer_again() -> list[dict[str, Any]]:
    return [answer(feed) for feed in _state.feeds]


def answer(feed: Feed) -> dict[str, Any]:
    return outputs_of(_state.session, feed)


def write_texts(decoder: Decoder, samples: Mapping[int, Feed], seconds: float) -> list[tuple[Text, Outputs]]:
    return decoder.write_texts(answer, samples, seconds)


def follow_texts(decoder: Decoder, texts: Sequence[Text]) -> list[Outputs]:
    return [decoder.follow(answer, text) for text in texts]


def try_answer(feed: Feed) -> dict[str, Any] | None:
    """Return the outputs, or None where the model does not take the feed."""
    try:
        return answer(feed)
    except Exception:
        return None


def time_block(timed: Sequence[int], seconds: float, concurrency: int, wake: bool) -> Block:
    feeds = [_state.feeds[index] for index in timed]
    if wake:  # the first run after a pause finds cold caches and sleeping threads
        _state.session.run(None, feeds[0])
    waited_before, used_before = waited(ALL_THREADS), cpu_time_of_all()
    cpu_before, started = time.process_time(), time.perf_counter()
    if concurrency == 1:
        passes = _run_until(feeds, started + seconds)
    else:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(concurrency) as pool:
            parts = pool.map(partial(_run_until, feeds), [started + seconds] * concurrency)
            passes = [times for part in parts for times in part]
    wall, cpu = time.perf_counter() - started, time.process_time() - cpu_before
    others = math.inf if used_before is None else (cpu_time_of_all() or 0) - used_before - cpu
    return Block(passes, wall, cpu, max(0.0, waited(ALL_THREADS) - waited_before), others)


def device_memory() -> DeviceMemory | None:
    """Return the fall in free memory since before the session: in a container, no GPU knows our pid."""
    before, now = _state.free_before, _state.read_free()
    return None if before is None or now is None else DeviceMemory(max(0, before - now), now)


def peak_memory() -> int:
    # getrusage would report the parent's peak on Linux, where it survives exec.
    peak = usage.peak_memory(os.getpid())
    if sys.platform != "win32" and not peak:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return peak or 0


def spare_the_disk(folder: str) -> None:
    """Make a write fail before it fills the folder's disk. A model may grow as ORT folds its constants."""
    if sys.platform != "win32":
        import resource

        from policy_engine.cache.staging import spare_disk

        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        limit = spare_disk(folder) if hard == resource.RLIM_INFINITY else min(hard, spare_disk(folder))
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, hard))


def _open(opening: Opening, open_it: Callable[[], Any]) -> Opened:
    _state.session, seconds = read_unchanged(opening.files, partial(_timed, open_it))
    return_freed_memory()  # about a copy of the weights, while the next session opens
    return Opened(seconds, compiled.signature_of(_state.session))


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result, and the seconds that it took without the wait for a CPU."""
    waited_before, started = waited(THIS_THREAD), time.perf_counter()
    result = call()
    seconds = time.perf_counter() - started
    return result, max(seconds / 100, seconds - (waited(THIS_THREAD) - waited_before))


def _run_until(feeds: Sequence[Feed], end: float) -> list[tuple[float, ...]]:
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
