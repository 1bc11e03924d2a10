"""What a live session needs to know of its policy: the newest release, and what it denies."""

import contextlib
import weakref
from typing import Any

from policy_engine import log
from policy_engine.api import Engine
from policy_engine.cache.digests import stamp
from policy_engine.errors import PolicyEngineError
from policy_engine.facts.gather import model_facts
from policy_engine.live.session_args import Asked
from policy_engine.model.identity import identify
from policy_engine.policy import sources
from policy_engine.runtime.options import CPU_ORT_NAME
from policy_engine.types.declarations import Facts
from policy_engine.types.plan import Plan
from policy_engine.types.trial import Status

# By engine: the version of its policy that was last seen, and the engine that was made for a newer one.
_seen: "weakref.WeakKeyDictionary[Engine, tuple[object, Engine | None]]" = weakref.WeakKeyDictionary()


def newest_engine(engine: Engine) -> Engine:
    """Return the engine for the release that its policy's path leads to now. A broken one is passed over."""
    while True:
        seen, successor = _seen.get(engine, ((engine._planner.root, None), None))
        if successor is None:
            break
        engine = successor
    root = sources.locate(engine._config.policy)
    version: tuple[str, object] = root, None
    with contextlib.suppress(OSError):
        version = root, stamp(root)
    if version == seen or root.startswith(sources.BUILTIN):
        return engine
    try:
        if root != engine._planner.root or sources.read_source(root) != engine._planner.texts[root]:
            successor = engine._reread()
            log.info(f"following the new policy {root}")
    except PolicyEngineError as error:
        log.caution(f"the policy in force stays, since the new one is broken: {error}")
    _seen[engine] = version, successor
    return successor or engine


def plan_before_inspection(engine: Engine, name: str) -> Plan:
    """Return the plan as far as it shows without parsing the model."""
    return engine._planner.plan({**_host_facts(engine), "model.name": name})


def denied_providers(engine: Engine, asked: Asked, serving: Any = None) -> set[str]:
    """Return ORT's names of the accelerators, asked for or serving now, that the policy denies."""
    wanted = {*asked.accelerators, *(serving.get_providers() if serving else ())}
    providers = engine._registry.vocabulary.providers.values()
    if not (
        named := [each for each in providers if each.ort_name in wanted and each.ort_name != CPU_ORT_NAME]
    ):
        return set()
    model = identify(asked.model, None, None, engine._store)
    facts = {**_host_facts(engine), **model_facts(engine._registry, model.name, model.info).facts}
    return {
        provider.ort_name
        for provider in named
        for exclusion in engine._planner.forced(provider.name, facts).excluded
        if exclusion.status == Status.DENIED
    }


def _host_facts(engine: Engine) -> Facts:
    return engine._host().facts | engine._config.labels
