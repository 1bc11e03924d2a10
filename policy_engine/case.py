"""Everything that one decision depends on, gathered and checked before anything is measured."""

import os
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

from policy_engine import log
from policy_engine.cache.digests import digest, digest_bytes, digest_file
from policy_engine.cache.keys import Key, decision_key
from policy_engine.cache.models import Model, identify
from policy_engine.cache.plans import Planner
from policy_engine.cache.store import Store
from policy_engine.config import Config
from policy_engine.errors import ModelError
from policy_engine.measure.feeds import Workload, read_workload
from policy_engine.policy.config_support import ignored_keys
from policy_engine.policy.declarations import Settings
from policy_engine.policy.plan import Plan
from policy_engine.probing.gather import Gathered, model_facts
from policy_engine.probing.installed import distributions
from policy_engine.probing.registry import Registry
from policy_engine.request import Request
from policy_engine.runtime.options import DATA_FOLDER
from policy_engine.runtime.pinning import Pin, pin_for
from policy_engine.runtime.settings import Environment


class Site(NamedTuple):
    """What an engine knows before it sees a model."""

    config: Config
    registry: Registry
    store: Store
    planner: Planner


class Case(NamedTuple):
    site: Site
    request: Request
    model: Model
    workload: Workload
    plan: Plan
    environment: Environment
    failed_probes: tuple[str, ...]
    key: Key

    def pin(self) -> Pin | None:
        """To the one shape that the caller promises."""
        if not self.request.fixed_shapes:
            return None
        if self.workload.guessed:
            raise ModelError(
                f"fixed_shapes needs the sizes of {', '.join(map(repr, self.workload.guessed))}",
                "pass `inputs` or `shapes`: a guess is no promise",
            )
        pin = pin_for(self.model.info, self.workload.shapes[0])
        if pin and self.model.info.ort_format:
            raise ModelError(
                "an .ort model cannot be pinned", "fix its shapes before converting it, or drop fixed_shapes"
            )
        return pin


def prepare(site: Site, host: Gathered, request: Request) -> Case:
    config, vocabulary = site.config, site.registry.vocabulary
    overrides = _overrides(site, request)
    model = identify(request.model, request.name, overrides.config.get(DATA_FOLDER), site.store)
    workload = read_workload(model.info, request.inputs, request.shapes, request.expected)
    if request.fixed_shapes and any(each != workload.shapes[0] for each in workload.shapes):
        raise ModelError("fixed_shapes promises one shape, and `inputs` has several")
    about_model = model_facts(site.registry, model.name, model.info)
    facts = host.facts | about_model.facts | config.labels
    plan = site.planner.forced(config.force, facts) if config.force else site.planner.plan(facts)
    config_keys = {*overrides.config, *(key for candidate in plan.candidates for key in candidate.config)}
    for ignored in ignored_keys(config_keys, str(facts["ort.version"])) if "ort.version" in facts else ():
        log.warn(ignored)
    custom_ops = _custom_ops(request.custom_ops)
    usable = facts.get("cpu.usable", 1)
    threads = max(1, usable // config.workers) if isinstance(usable, int) else 1
    environment = Environment(
        vocabulary.providers, facts, threads, config.device, plan.measure, overrides, custom_ops
    )
    key = decision_key(
        model=model.digest,
        plan=plan,
        shapes=workload.shapes,
        expected=digest([_digest_outputs(each) for each in workload.expected]) if workload.expected else None,
        fixed_shapes=bool(request.fixed_shapes),
        threads=threads,
        overrides=overrides,
        custom_ops=[digest_file(library, site.store) for library in custom_ops],
        provider_versions=_provider_versions(site.registry, plan),
        facts=facts,
        declared=vocabulary.facts,
    )
    return Case(site, request, model, workload, plan, environment, host.failed + about_model.failed, key)


def _overrides(site: Site, request: Request) -> Settings:
    if not request.overrides:
        return Settings()
    from policy_engine.policy.session_settings import CONFIG_KEYS, read_overrides

    overrides = read_overrides(request.overrides, site.registry.vocabulary.providers.values())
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
    """Of each provider's wheel, and of its plugin unless that is one of ours: an upgrade keeps the cache."""
    versions = {}
    for name in sorted({link.provider for candidate in plan.candidates for link in candidate.chain}):
        wheel, plugin = registry.vocabulary.providers[name].wheel, registry.plugin_of[name]
        parts = [
            distributions().get(wheel.distribution) if wheel else None,
            None if plugin in registry.built_in else registry.versions[plugin],
        ]
        versions[name] = "/".join(filter(None, parts)) or "built in"
    return versions
