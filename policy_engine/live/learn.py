"""Turns the journals of a command's sessions into decisions, and into inputs for `tune`."""

import itertools
import os
import pickle
import shutil
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from policy_engine import log
from policy_engine.api import Engine
from policy_engine.cache.digests import digest, short_id
from policy_engine.cache.keys import WORKLOAD
from policy_engine.errors import PolicyEngineError
from policy_engine.live.capture import Journal, Opened, software
from policy_engine.live.multi_model import company_of, measure_together, without_spinning
from policy_engine.live.sampler import Samples
from policy_engine.model.watched_files import has_changed
from policy_engine.model.workload import Feed, read_workload
from policy_engine.resolver.context import Problem
from policy_engine.tuning.worker import TrialFault
from policy_engine.types.decision import Decision


@dataclass
class Lesson:
    """The sessions that one decision serves, and what became of them."""

    opened: Opened
    model_id: str
    status: str  # tuned, failed, left_alone or never_ran
    reason: str | None = None
    posed: tuple[Engine, Problem] | None = None
    journals: list[Journal] = field(default_factory=list)
    decision: Decision | None = None
    feed: Feed = field(default_factory=dict)  # the most typical
    inputs: Path | None = None  # where they were saved
    tune_command: list[str] | None = None

    @property
    def runs(self) -> int:
        return sum(journal.traffic.total() for journal in self.journals)


def gather(journals: Sequence[Journal]) -> list[Lesson]:
    """Return a lesson for each model with each set of settings, whichever processes opened it."""
    lessons: dict[object, Lesson] = {}
    for journal in journals:
        lesson = _lesson_of(journal.opened, journal.why_fixed)
        key: object = (lesson.opened.path, lesson.model_id, lesson.reason)
        if lesson.posed:
            parts = {part: value for part, value in lesson.posed[1].key.items() if part not in WORKLOAD}
            key = (digest(parts), lesson.posed[0]._config.cache_dirs)
        lessons.setdefault(key, lesson).journals.append(journal)
    return list(lessons.values())


def learn(lesson: Lesson, progress: Callable[[str], None], save_in: Path | None, refresh: bool) -> None:
    """Tune on the lesson's samples, and note the outcome in it."""
    if lesson.posed is None or not lesson.runs:
        return
    (engine, problem), samples = lesson.posed, Samples(lesson.opened.name)
    for journal in lesson.journals:
        journal.replay(samples)
    if not samples:
        lesson.status, lesson.reason = "left_alone", "its feeds are too large to sample"
        return
    feeds, weights = samples.pick(everything=any(each.is_lossy for each in problem.plan.candidates))
    try:
        if save_in:
            _save(lesson, engine, problem, samples, save_in)
        request = problem.request._replace(inputs=feeds, weights=weights, refresh=refresh)
        lesson.decision = engine._decide(request, progress)
        if lesson.decision._record.rejected is not None:  # or `run` would not take it
            lesson.decision = engine._decide(request._replace(refresh=True), progress)
    except PolicyEngineError as error:
        lesson.status, lesson.reason = "failed", error.message
        return
    if lesson.decision.source == "fallback":
        causes = (f"{each.candidate} is {each.status} ({each.reason})" for each in lesson.decision.trials)
        lesson.status, lesson.reason = "failed", "; ".join(["no candidate passed", *causes])
    else:
        lesson.status, lesson.reason, lesson.feed = "tuned", None, feeds[0]


def learn_together(lessons: Sequence[Lesson], progress: Callable[[str], None]) -> None:
    """Find out whether the pools of the models that shared a process should stop spinning."""
    by_process: dict[int, dict[int, Lesson]] = {}
    for lesson in lessons:
        for journal in lesson.journals if lesson.status == "tuned" else ():
            by_process.setdefault(journal.opened.process, {})[id(lesson)] = lesson
    for members in by_process.values():
        if not (company := company_of([(each.decision, each.feed) for each in members.values()])):
            continue
        progress("measuring the models together")
        try:
            records = measure_together(*company, background=False)
        except (TrialFault, PolicyEngineError) as error:
            log.caution(f"the models could not be measured together: {error}")
            continue
        for old, record in zip(company[0], records, strict=False):  # a disturbed race has none
            lesson = next(each for each in members.values() if each.decision is old)
            old._record = record
            lesson.decision = without_spinning(old) if record.stops_spinning else old


def _lesson_of(opened: Opened, why_fixed: str | None) -> Lesson:
    if why_fixed or opened.request is None:
        return Lesson(opened, opened.model_id, "left_alone", why_fixed)
    if opened.software != software():
        reason = f"it ran on {opened.software}: start `learn` from the command's own environment"
        return Lesson(opened, opened.model_id, "failed", reason)
    copy = os.fspath(opened.request.model)
    model: str | bytes = opened.path if opened.path and not has_changed(opened.files) else copy
    if not os.path.exists(model):
        return Lesson(opened, opened.model_id, "failed", "its file has changed, or is gone")
    if opened.path is None:
        model = Path(os.fsdecode(copy)).read_bytes()
    try:
        engine: Engine = pickle.loads(opened.engine)
        engine._config = engine._config._replace(cached_only=False)
        problem = engine._pose(opened.request._replace(model=model, name=opened.name))
    except PolicyEngineError as error:
        return Lesson(opened, opened.model_id, "failed", error.message)
    reason = "it was opened, and no run of it succeeded"
    return Lesson(opened, short_id(problem.model.digest), "never_ran", reason, (engine, problem))


def _save(lesson: Lesson, engine: Engine, problem: Problem, samples: Samples, parent: Path) -> None:
    """Write all the samples into a new folder, with the model if its own file cannot serve."""
    feeds = read_workload(problem.model.info, samples.pick(everything=True)[0], None, None).feeds or []
    if not all(isinstance(value, np.ndarray) for feed in feeds for value in feed.values()):
        return
    stem = f"{lesson.opened.name}-{lesson.model_id}"
    names = itertools.chain([stem], (f"{stem}-{count}" for count in itertools.count(2)))
    folder = next(parent / name for name in names if not (parent / name).exists())
    folder.mkdir(mode=0o700)
    for index, feed in enumerate(feeds):
        with zipfile.ZipFile(folder / f"{index:02}.npz", "w") as archive:  # savez reserves some names
            for name, value in feed.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, value.astype(str) if value.dtype == object else value)
    model = lesson.opened.path
    if model is None or model != problem.model.given:
        assert lesson.opened.request is not None
        copy = Path(os.fsdecode(lesson.opened.request.model))
        model = str(shutil.copyfile(copy, folder / (lesson.opened.name + copy.suffix)))
    lesson.inputs = folder
    lesson.tune_command = ["ort-policy", "tune", model, "--inputs", str(folder), *_options(engine, problem)]


def _options(engine: Engine, problem: Problem) -> list[str]:
    """Return the options that give `tune` the same policy and settings."""
    config, overrides = engine._config, problem.request.overrides or {}
    pairs = [
        *([("policy", config.policy)] if config.policy != "builtin:default" else []),
        *([("workers", config.workers)] if config.workers > 1 else []),
        *([("device", config.device)] if config.device else []),
        *(("label", f"{name.removeprefix('label.')}={value}") for name, value in config.labels.items()),
        *((kind, f"{key}={value}") for kind in overrides for key, value in overrides[kind].items()),
        *(("custom-ops", library) for library in problem.environment.custom_ops),
    ]
    return [word for option, value in pairs for word in (f"--{option}", str(value))]
