"""Builds the context of a request: all that its decision depends on, checked before anything is measured."""

import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from policy_engine import log
from policy_engine.cache.digests import digest, digest_bytes, digest_file
from policy_engine.cache.keys import Key
from policy_engine.cache.records import Rank, Record
from policy_engine.cache.store import Store
from policy_engine.errors import ModelError
from policy_engine.facts.gather import Gathered, model_facts
from policy_engine.model.identity import Model, identify
from policy_engine.model.pin import pin_for
from policy_engine.model.workload import read_workload
from policy_engine.policy.config_support import ignored_keys
from policy_engine.registry.installed import installed_version
from policy_engine.registry.plugins import Registry, load_registry
from policy_engine.resolver.options import Options
from policy_engine.resolver.planner import Planner
from policy_engine.resolver.request import Request
from policy_engine.runtime.context import Context
from policy_engine.runtime.options import DATA_FOLDER
from policy_engine.types.declarations import Facts, Settings
from policy_engine.types.plan import Plan


def build_context(
    request: Request,
    options: Options,
    planner: Planner,
    store: Store,
    host: Gathered,
    may_inspect: bool = True,
) -> Context:
    """Return a request's context. Raises ModelError where the request is wrong."""
    registry = load_registry()
    overrides = written = _read_overrides(request, registry)
    if DATA_FOLDER in written.config:
        overrides = replace(
            written, config={**written.config, DATA_FOLDER: os.path.abspath(written.config[DATA_FOLDER])}
        )
    model = identify(request.model, request.name, overrides.config.get(DATA_FOLDER), store, may_inspect)
    workload = read_workload(model.info, request.inputs, request.shapes, request.expected, request.weights)
    if request.fixed_shapes and any(shapes != workload.shapes[0] for shapes in workload.shapes):
        raise ModelError("fixed_shapes promises one shape, and `inputs` has several")
    about_model = model_facts(registry, model.name, model.info)
    facts = host.facts | about_model.facts | options.labels
    plan = planner.forced(options.force, facts) if options.force else planner.plan(facts)
    config_keys = {*overrides.config, *(key for candidate in plan.candidates for key in candidate.config)}
    for ignored in ignored_keys(config_keys, str(facts["ort.version"])) if "ort.version" in facts else ():
        log.warn(ignored)
    context = Context(
        model=model,
        siblings={own.name: _sibling(model, own.model, store) for own in plan.candidates if own.model},
        workload=workload,
        plan=plan,
        key={},
        facts=facts,
        failed_probes=host.failed + about_model.failed,
        threads=thread_budget(options, facts),
        device=options.device,
        overrides=overrides,
        custom_ops=_custom_ops(request.custom_ops),
        transforms=_transform_versions(registry, plan, model),
        store=store,
        may_store_model=options.store_bytes or not isinstance(model.given, bytes),
        pin=None,
    )
    return context._replace(key=_key(context, bool(request.fixed_shapes), written, registry))


def pinned(context: Context) -> Context:
    """Return the context with the model's open sizes fixed, where the caller promises to send one shape."""
    if not context.key["fixed_shapes"]:
        return context
    if guessed := ", ".join(map(repr, context.workload.guessed)):
        raise ModelError(f"fixed_shapes needs the sizes of {guessed}", "pass `inputs` or `shapes`")
    pin = pin_for(context.model.info, context.workload.shapes[0])
    if pin and context.model.info.ort_format:
        raise ModelError(
            "an .ort model cannot be pinned", "fix its shapes before converting it, or drop fixed_shapes"
        )
    return context._replace(pin=pin)


def on_shapes_of(record: Record, context: Context) -> Context:
    """Return the context of a call without samples, with the shapes that a record was measured on."""
    shapes = record.key["input shapes"]
    if shapes == context.key["input shapes"] and record.rank == Rank.GUESSED:
        return context
    workload = context.workload._replace(shapes=shapes[:1], guessed=())
    return context._replace(workload=workload, key={**context.key, "input shapes": shapes[:1]})


def without_samples(request: Request, context: Context) -> tuple[Request, Context]:
    """Return both as a decision keeps them: with no sample, and with paths that hold in any folder."""
    workload, overrides = context.workload, context.overrides
    request = request._replace(model=context.model.given, custom_ops=context.custom_ops, refresh=False)
    if DATA_FOLDER in overrides.config:
        request = request._replace(overrides={"session": overrides.session, "config": overrides.config})
    if workload.feeds:
        sizes = {
            tensor.name: workload.shapes[0].get(tensor.name, ())
            for tensor in context.model.info.inputs
            if tensor.is_open
        }
        request = request._replace(
            inputs=None, expected=None, weights=None, shapes=sizes if request.fixed_shapes else None
        )
    return request, context._replace(workload=workload._replace(feeds=None, expected=None))


def _key(context: Context, fixed_shapes: bool, overrides: Settings, registry: Registry) -> Key:
    """Return the key. It has no path or host name, so it serves identical machines."""
    workload, facts = context.workload, context.facts
    key: dict[str, Any] = {
        "model": context.model.digest,
        "plan": digest(context.plan.work()),
        "input shapes": [{name: list(shape) for name, shape in feed.items()} for feed in workload.shapes],
        "expected outputs": digest(list(map(_digest_outputs, workload.expected)))
        if workload.expected
        else None,
        "fixed_shapes": fixed_shapes,
        "CPU budget": context.threads,
        "overrides": digest(asdict(overrides)),
        "custom_ops": [digest_file(library, context.store) for library in context.custom_ops],
    }
    if workload.weights:
        key["weights"] = list(workload.weights)
    for name, sibling in context.siblings.items():
        key[f"model of {name}"] = sibling.digest if isinstance(sibling, Model) else None
    for name, version in _provider_versions(registry, context.plan).items():
        key[f"version of {name}"] = version
    for metric in registry.metrics_in(context.plan.bounds):
        key[f"version of metric {metric.name}"] = registry.versions[registry.plugin_of_metric[metric.name]]
    for name, fact in registry.vocabulary.facts.items():
        if fact.keyed:
            key[name] = digest(facts[name]) if isinstance(facts.get(name), frozenset) else facts.get(name)
    return key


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


def thread_budget(options: Options, facts: Facts) -> int:
    """Return this process's share of the CPU."""
    usable = facts.get("cpu.usable", 1)
    share = max(1, usable // options.workers) if isinstance(usable, int) else 1
    return min(share, options.most_threads or share)


def _read_overrides(request: Request, registry: Registry) -> Settings:
    if not request.overrides:
        return Settings()
    from policy_engine.policy.parser.session_settings import doubts_about, read_overrides

    overrides = read_overrides(request.overrides, registry.vocabulary.providers.values())
    for doubt in doubts_about(overrides.config):
        log.warn(f"overrides: {doubt}")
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
            installed_version(wheel.distribution) if wheel else None,
            None if plugin in registry.built_in else registry.versions[plugin],
        ]
        versions[name] = "/".join(filter(None, parts)) or "built in"
        if libraries := registry.vocabulary.providers[name].libraries:
            try:
                versions |= {library: version or "none" for library, version in libraries().items()}
            except Exception as error:
                log.warn(f"provider {name} could not list its libraries: {error!r}")
    return versions


def _transform_versions(registry: Registry, plan: Plan, model: Model) -> Mapping[str, str]:
    """Return the version of each transform that may run. That of a third party's includes its package's."""
    named = {candidate.transform for candidate in plan.candidates}
    # ORT seeds a random node by its index in the graph, which a rewrite changes.
    may_rewrite = plan.measure.rewrite and not model.info.is_random
    versions = {}
    for name, transform in registry.vocabulary.transforms.items():
        plugin = registry.plugin_of_transform[name]
        if name in named or (may_rewrite and transform.exact):
            package = "" if plugin in registry.built_in else f"/{registry.versions[plugin]}"
            versions[name] = f"{transform.version}{package}"
    return versions
