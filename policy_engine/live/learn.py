"""Turns the captures of a command's sessions into decisions, and into inputs for `tune`."""

import itertools
import os
import pickle
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from policy_engine import log
from policy_engine.cache.digests import digest, short_id
from policy_engine.cache.keys import without_workload
from policy_engine.cache.records import Records
from policy_engine.errors import PolicyEngineError
from policy_engine.live.capture import Capture, Opened, software
from policy_engine.live.multi_model import is_worth_measuring, measure_together
from policy_engine.live.original import label_of
from policy_engine.live.sample_demand import first_samples, most_samples, samples_to_collect
from policy_engine.live.sampler import Samples
from policy_engine.live.under_load import with_speedup_under_load
from policy_engine.model.identity import in_real_folder
from policy_engine.model.watched_files import has_changed
from policy_engine.model.workload import Feed, read_workload, save_sample
from policy_engine.resolver.request import Request
from policy_engine.resolver.resolver import Resolution, Resolver
from policy_engine.runtime.context import STORE_BYTES, Context
from policy_engine.tuning.worker import WorkerError
from policy_engine.types.decision import Decision


class _Reopened(NamedTuple):
    resolver: Resolver
    request: Request
    context: Context


@dataclass
class Lesson:
    """The sessions that one decision serves, and what became of them."""

    opened: Opened
    model_id: str
    status: str  # tuned, failed, left_alone or never_ran
    reason: str | None = None
    reopened: _Reopened | None = None
    captures: list[Capture] = field(default_factory=list)
    resolution: Resolution | None = None
    feed: Feed = field(default_factory=dict)  # the most typical
    inputs: Path | None = None  # where they were saved
    tune_command: list[str] | None = None

    @property
    def label(self) -> str:
        """The model's name, as `status` and the log have it."""
        return label_of(self.opened.path) if self.opened.path else self.opened.name

    @property
    def decision(self) -> Decision | None:
        return self.resolution.decision if self.resolution else None

    @property
    def runs(self) -> int:
        return sum(capture.traffic.total() for capture in self.captures)


def gather(captures: Sequence[Capture], models: Mapping[str, bytes]) -> list[Lesson]:
    """Return a lesson for each model with each set of settings, whichever processes opened it."""
    lessons: dict[object, Lesson] = {}
    for capture in captures:
        lesson = _lesson_of(capture.opened, capture.noted("left_alone"), models)
        key: object = (lesson.opened.path, lesson.model_id, lesson.reason)
        if reopened := lesson.reopened:
            key = (digest(without_workload(reopened.context.key)), reopened.context.store.folders)
        lessons.setdefault(key, lesson).captures.append(capture)
    return list(lessons.values())


def learn(lesson: Lesson, progress: Callable[[str], None], save_in: Path | None, refresh: bool) -> None:
    """Tune on the lesson's samples, and note the outcome in it."""
    if lesson.reopened is None or not lesson.runs:
        return
    resolver, request, context = lesson.reopened
    samples = Samples(lesson.opened.name, most_samples(context.plan))
    for capture in lesson.captures:
        capture.replay(samples)
    if not samples:
        lesson.status, lesson.reason = "left_alone", "its feeds are too large to sample"
        return
    feeds, weights = samples.pick(first_samples(context.plan))
    try:
        if save_in:
            _save(lesson, lesson.reopened, samples, save_in)
        request = request._replace(inputs=feeds, weights=weights, refresh=refresh)
        lesson.resolution = resolver.resolve(request, progress)
        while len(feeds) < len(samples) and (
            needed := samples_to_collect(lesson.resolution.selection.record)
        ):
            feeds, weights = samples.pick(max(needed, 2 * len(feeds)))
            request = request._replace(inputs=feeds, weights=weights)
            lesson.resolution = resolver.resolve(request, progress)
        if lesson.resolution.selection.record.rejected is not None:  # or `run` would not take it
            lesson.resolution = resolver.resolve(request._replace(refresh=True), progress)
    except PolicyEngineError as error:
        lesson.status, lesson.reason = "failed", error.message
        return
    if (decision := lesson.resolution.decision).source == "fallback":
        causes = (f"{trial.candidate} is {trial.status} ({trial.reason})" for trial in decision.trials)
        lesson.status, lesson.reason = "failed", "; ".join(["no candidate passed", *causes])
    else:
        lesson.status, lesson.reason, lesson.feed = "tuned", None, feeds[0]
        lesson.resolution = _with_findings(lesson, lesson.resolution, progress)


def learn_together(lessons: Sequence[Lesson], progress: Callable[[str], None]) -> None:
    """Find out whether the pools of the models that shared a process should stop spinning."""
    tuned = [lesson for lesson in lessons if lesson.status == "tuned"]
    for process in {capture.opened.process for lesson in tuned for capture in lesson.captures}:
        sharing = [
            lesson for lesson in tuned if any(own.opened.process == process for own in lesson.captures)
        ]
        tuned_here = [(own.resolution.selection, own.feed) for own in sharing if own.resolution]
        members = [(selection, feed) for selection, feed in tuned_here if selection.may_stop_spinning]
        if not is_worth_measuring([selection for selection, _ in members]):
            continue
        progress("measuring the models together")
        try:
            records = measure_together(members)
        except (WorkerError, PolicyEngineError) as error:
            log.caution(f"the models could not be measured together: {error}")
            continue
        for lesson, record in itertools.product(sharing, records):
            if (old := lesson.resolution) and old.selection.record.key == record.key:
                lesson.resolution = old.resolver.select(old.selection.request, old.selection.context, record)


def _with_findings(lesson: Lesson, resolution: Resolution, progress: Callable[[str], None]) -> Resolution:
    """Add what only the program could show: that spinning slows it, and how many workers it has."""
    (request, context, record, *_), resolver = resolution.selection, resolution.resolver
    is_slowed = any(capture.noted("stops_spinning") for capture in lesson.captures)
    found: dict[str, Any] = {"stops_spinning": is_slowed or record.stops_spinning}
    if record.source == "measured":
        found["path"] = lesson.opened.path  # a copy may have been measured in its place
    if record.trials and record._replace(**found) != record:
        resolution = resolver.select(request, context, Records(context.store).amend(record, **found))
    seen = max(capture.noted("workers") or 1 for capture in lesson.captures)
    workers = resolver.options.workers if resolver.options.workers > 1 else seen
    return with_speedup_under_load(resolution, lesson.feed, workers, progress)


def _lesson_of(opened: Opened, why_left_alone: str | None, models: Mapping[str, bytes]) -> Lesson:
    if why_left_alone or opened.request is None:
        return Lesson(opened, opened.model_id, "left_alone", why_left_alone)
    if opened.software != software():
        reason = f"it ran on {opened.software}: start `learn` from the command's own environment"
        return Lesson(opened, opened.model_id, "failed", reason)
    copy = os.fsdecode(opened.request.model)
    model: str | bytes = models[copy] if opened.path is None else _own_or(copy, opened)
    if isinstance(model, str) and not os.path.exists(model):
        return Lesson(opened, opened.model_id, "failed", "its file has changed, or is gone")
    request = opened.request._replace(model=model, name=opened.name)
    try:
        resolver: Resolver = pickle.loads(opened.resolver)
        resolver.options = resolver.options._replace(cached_only=False)
        context = resolver.context(request)
    except PolicyEngineError as error:
        return Lesson(opened, opened.model_id, "failed", error.message)
    reason = "it was opened, and no run of it succeeded"
    return Lesson(
        opened, short_id(context.model.digest), "never_ran", reason, _Reopened(resolver, request, context)
    )


def _own_or(copy: str, opened: Opened) -> str:
    """Return the model's own path, as long as that leads to the files that the program opened."""
    if has_changed(opened.files):
        return copy
    return (
        opened.path
        if opened.path and in_real_folder(opened.path) == opened.files[0].path
        else opened.files[0].path
    )


def _save(lesson: Lesson, reopened: _Reopened, samples: Samples, parent: Path) -> None:
    """Write all the samples into a new folder, with the model if its own file cannot serve."""
    context = reopened.context
    feeds = read_workload(context.model.info, samples.pick(len(samples))[0], None, None).feeds or []
    if not all(isinstance(value, np.ndarray) for feed in feeds for value in feed.values()):
        return
    stem = f"{lesson.opened.name}-{lesson.model_id}"
    names = itertools.chain([stem], (f"{stem}-{count}" for count in itertools.count(2)))
    folder = next(parent / name for name in names if not (parent / name).exists())
    folder.mkdir(mode=0o700)
    digits = max(2, len(str(len(feeds))))
    for index, feed in enumerate(feeds):
        save_sample(folder / f"{index:0{digits}}.npz", feed)
    model = context.model.given
    if isinstance(model, bytes):
        path = folder / f"{lesson.opened.name}.onnx"
        if context.may_store_model:
            path.write_bytes(model)
        else:
            log.caution(
                f"{path} is not written, since it was given as bytes: put it there, or set {STORE_BYTES}=1"
            )
        model = str(path)
    elif model != lesson.opened.path:
        model = str(shutil.copyfile(model, folder / (lesson.opened.name + Path(model).suffix)))
    lesson.inputs = folder
    lesson.tune_command = ["ort-policy", "tune", model, "--inputs", str(folder), *_options(reopened)]


def _options(reopened: _Reopened) -> list[str]:
    """Return the options that give `tune` the same policy and settings."""
    options, overrides = reopened.resolver.options, reopened.request.overrides or {}
    pairs = [
        *([("policy", options.policy)] if options.policy != "builtin:default" else []),
        *([("workers", options.workers)] if options.workers > 1 else []),
        *([("device", options.device)] if options.device else []),
        *(("label", f"{name.removeprefix('label.')}={value}") for name, value in options.labels.items()),
        *((kind, f"{key}={value}") for kind in overrides for key, value in overrides[kind].items()),
        *(("custom-ops", library) for library in reopened.context.custom_ops),
    ]
    return [word for option, value in pairs for word in (f"--{option}", str(value))]
