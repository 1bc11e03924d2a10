"""A problem: everything that one decision depends on, gathered and checked before anything is measured."""

import os
import pickle
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from policy_engine import log
from policy_engine.cache.digests import digest, digest_bytes, digest_file
from policy_engine.cache.keys import Key, decision_key
from policy_engine.cache.records import Record
from policy_engine.cache.store import Store
from policy_engine.errors import ModelError
from policy_engine.facts.gather import Gathered, model_facts
from policy_engine.model.identity import Model, identify
from policy_engine.model.pin import Pin, pin_for
from policy_engine.model.workload import Workload, read_workload
from policy_engine.policy.config_support import ignored_keys
from policy_engine.registry.installed import distributions
from policy_engine.registry.plugins import Registry
from policy_engine.resolver.options import Config
from policy_engine.resolver.planner import Planner
from policy_engine.resolver.request import Request
from policy_engine.runtime.options import DATA_FOLDER
from policy_engine.runtime.settings import Environment
from policy_engine.types.declarations import Facts, Settings
from policy_engine.types.plan import Plan
from policy_engine.types.trial import Status, Trial


class Problem(NamedTuple):
    """One model, on one workload, under one plan, on this machine."""

    request: Request  # with its paths resolved and its files read, so that it can be posed again anywhere
    model: Model
    workload: Workload
    plan: Plan
    key: Key
    environment: Environment
    config: Config
    store: Store
    release: str | None  # the folder of the fleet release that the policy came in
    failed_probes: tuple[str, ...]
    siblings: Mapping[str, Model | str]  # by candidate: the file that it names, or why that cannot be had

    @property
    def models(self) -> list[Model]:
        return [self.model, *(each for each in self.siblings.values() if isinstance(each, Model))]

    def pin(self) -> Pin | None:
        """Return how to fix the model's open sizes, where the caller promises to send one shape."""
        if not self.request.fixed_shapes:
            return None
        if self.workload.guessed:
            raise ModelError(
                f"fixed_shapes needs the sizes of {', '.join(map(repr, self.workload.guessed))}",
                "pass `inputs` or `shapes`",
            )
        pin = pin_for(self.model.info, self.workload.shapes[0])
        if pin and self.model.info.ort_format:
            raise ModelError(
                "an .ort model cannot be pinned", "fix its shapes before converting it, or drop fixed_shapes"
            )
        return pin

    def record(self, trials: Sequence[Trial] = (), **fields: Any) -> Record:
        """Return a new record for this problem."""
        return Record(self.key, self.model.name, time.time(), tuple(trials), self.workload.rank, **fields)

    def by_rules(self, *warnings: str) -> Record:
        """Return the record of a decision that needs no trial."""
        source = "forced" if self.config.force else "rules"
        return self.record(source=source, warnings=warnings, pinned=self.pin() is not None)

    def untried(self, reason: str, *notes: str) -> Record:
        """Return the record of a decision that needs trials, and got none."""
        trials = [Trial.untried(candidate, Status.SKIPPED, reason) for candidate in self.plan.candidates]
        return self.record(trials, notes=notes, source="measured")


def pose(
    request: Request,
    config: Config,
    registry: Registry,
    planner: Planner,
    store: Store,
    host: Gathered,
    may_inspect: bool = True,
) -> Problem:
    """Return the problem that a request sets. Raises ModelError where the request is wrong."""
    written = _read_overrides(request, registry)
    overrides = written
    if DATA_FOLDER in written.config:
        folder = {DATA_FOLDER: os.path.abspath(written.config[DATA_FOLDER])}
        overrides = replace(written, config={**written.config, **folder})
        request = request._replace(overrides={"session": overrides.session, "config": overrides.config})
    model = identify(request.model, request.name, overrides.config.get(DATA_FOLDER), store, may_inspect)
    workload = read_workload(model.info, request.inputs, request.shapes, request.expected, request.weights)
    if request.fixed_shapes and any(each != workload.shapes[0] for each in workload.shapes):
        raise ModelError("fixed_shapes promises one shape, and `inputs` has several")
    about_model = model_facts(registry, model.name, model.info)
    facts = host.facts | about_model.facts | config.labels
    plan = planner.forced(config.force, facts) if config.force else planner.plan(facts)
    config_keys = {*overrides.config, *(key for candidate in plan.candidates for key in candidate.config)}
    for ignored in ignored_keys(config_keys, str(facts["ort.version"])) if "ort.version" in facts else ():
        log.warn(ignored)
    custom_ops, threads = _custom_ops(request.custom_ops), _threads(config, facts)
    siblings = {each.name: _sibling(model, each.model, store) for each in plan.candidates if each.model}
    key = decision_key(
        model=model.digest,
        plan=plan,
        shapes=workload.shapes,
        weights=workload.weights,
        expected=digest([_digest_outputs(each) for each in workload.expected]) if workload.expected else None,
        fixed_shapes=bool(request.fixed_shapes),
        threads=threads,
        overrides=written,
        custom_ops=[digest_file(library, store) for library in custom_ops],
        siblings={name: each.digest if isinstance(each, Model) else None for name, each in siblings.items()},
        versions=_provider_versions(registry, plan) | _transform_versions(registry, plan),
        facts=facts,
        declared=registry.vocabulary.facts,
    )
    resolved = request._replace(
        model=model.given, inputs=workload.feeds, expected=workload.expected, custom_ops=custom_ops
    )
    environment = Environment(
        registry.vocabulary.providers, facts, threads, config.device, plan.measure, overrides, custom_ops
    )
    failed = host.failed + about_model.failed
    return Problem(
        resolved, model, workload, plan, key, environment, config, store, planner.release, failed, siblings
    )


def _sibling(original: Model, pattern: str, store: Store) -> Model | str:
    if isinstance(original.given, bytes):
        return "the original is bytes, so it has no folder"
    folder, file = os.path.split(original.given)
    name = pattern.replace("\\", "/").replace("{stem}", os.path.splitext(file)[0])
    if not os.path.exists(os.path.join(folder, name)):
        return f"there is no {name} beside the model"
    try:
        return identify(os.path.join(folder, name), None, None, store)
    except ModelError as error:
        return error.message.replace(os.path.realpath(folder) + os.sep, "")


def _threads(config: Config, facts: Facts) -> int:
    """Return this process's share of the CPU."""
    usable = facts.get("cpu.usable", 1)
    share = max(1, usable // config.workers) if isinstance(usable, int) else 1
    return min(share, config.most_threads or share)


def _read_overrides(request: Request, registry: Registry) -> Settings:
    if not request.overrides:
        return Settings()
    from policy_engine.policy.parser.session_settings import CONFIG_KEYS, read_overrides

    overrides = read_overrides(request.overrides, registry.vocabulary.providers.values())
    for key in sorted(overrides.config.keys() - CONFIG_KEYS.keys()):
        log.warn(f"overrides: unknown config key {key!r}; ONNX Runtime ignores keys that it does not know")
    return overrides


def _custom_ops(given: Any) -> tuple[str, ...]:
    listed: Sequence[Any] = [given] if isinstance(given, str | os.PathLike) else given or ()
    for library in listed:
        if not (os.path.isfile(library) and os.access(library, os.R_OK)):
            raise ModelError(f"cannot read the operator library {library}")
    return tuple(map(os.path.abspath, listed))


def _digest_outputs(outputs: dict[str, Any]) -> dict[str, Any]:
    return {
        name: [value.shape, digest_bytes(value.tobytes())]
        if hasattr(value, "dtype") and value.dtype.kind != "O"
        else digest_bytes(pickle.dumps(value, 5))
        for name, value in outputs.items()
    }


def _provider_versions(registry: Registry, plan: Plan) -> dict[str, str]:
    """Return the version of each provider's wheel and libraries, and of a plugin that is not built in."""
    versions = {}
    for name in sorted(plan.providers):
        wheel, plugin = registry.vocabulary.providers[name].wheel, registry.plugin_of[name]
        parts = [
            distributions().get(wheel.distribution) if wheel else None,
            None if plugin in registry.built_in else registry.versions[plugin],
        ]
        versions[name] = "/".join(filter(None, parts)) or "built in"
        if libraries := registry.vocabulary.providers[name].libraries:
            try:
                versions |= {library: version or "none" for library, version in libraries().items()}
            except Exception as error:
                log.warn(f"provider {name} could not list its libraries: {error!r}")
    return versions


def _transform_versions(registry: Registry, plan: Plan) -> dict[str, str]:
    """Return the version of each plugin whose transform may run, unless that is built in."""
    named = {candidate.transform for candidate in plan.candidates}
    return {
        f"transform {name}": registry.versions[plugin]
        for name, plugin in registry.plugin_of_transform.items()
        if plugin not in registry.built_in
        and (name in named or (plan.measure.rewrite and registry.vocabulary.transforms[name].exact))
    }
