"""What a live session needs to know of its policy: the newest release, and what it denies."""

import contextlib
import weakref
from typing import Any

from policy_engine import log
from policy_engine.cache.digests import file_stat
from policy_engine.errors import ModelError, NoCandidateError, PolicyEngineError
from policy_engine.facts.gather import model_facts
from policy_engine.live.session_args import SessionArgs
from policy_engine.model.identity import identify, stem_of
from policy_engine.policy import sources
from policy_engine.resolver.resolver import Resolver
from policy_engine.runtime.options import CPU_ORT_NAME
from policy_engine.types.declarations import Facts
from policy_engine.types.plan import Plan
from policy_engine.types.trial import Status

# By resolver: the version of its policy that was last seen, and the resolver that was made for a newer one.
_seen: "weakref.WeakKeyDictionary[Resolver, tuple[object, Resolver | None]]" = weakref.WeakKeyDictionary()


def newest_resolver(resolver: Resolver) -> Resolver:
    """Return the resolver for the release that its policy's path leads to now, unless that is broken."""
    while True:
        seen, successor = _seen.get(resolver, ((resolver.planner.root, None), None))
        if successor is None:
            break
        resolver = successor
    root = sources.locate(resolver.options.policy)
    version: tuple[str, object] = root, None
    with contextlib.suppress(OSError):
        version = root, file_stat(root)
    if version == seen or root.startswith(sources.BUILTIN):
        return resolver
    try:
        if root != resolver.planner.root or sources.read_source(root) != resolver.planner.texts[root]:
            successor = Resolver(resolver.options)
            log.info(f"following the new policy {root}")
    except PolicyEngineError as error:
        log.caution(f"the policy in force stays, since the new one is broken: {error}")
    _seen[resolver] = version, successor
    return successor or resolver


def plan_before_inspection(resolver: Resolver, name: str) -> Plan:
    """Return the plan as far as it shows without parsing the model."""
    return resolver.planner.plan({**resolver.host().facts, **resolver.options.labels, "model.name": name})


def may_forbid_the_cpu(resolver: Resolver, name: str) -> bool:
    """Return whether the policy or the operator forbids it, or may once the model is parsed."""
    is_denied = plan_before_inspection(resolver, name).cpu_denied is not None
    return is_denied or resolver.planner.denies_cpu_by_model or bool(resolver.options.force)


def denied_providers(resolver: Resolver, asked: SessionArgs, serving: Any = None) -> set[str]:
    """Return ORT's names of the accelerators, asked for or serving now, that the policy denies."""
    wanted = {*asked.accelerators, *(serving.get_providers() if serving else ())} - {CPU_ORT_NAME}
    named = [
        provider
        for provider in resolver.registry.vocabulary.providers.values()
        if provider.ort_name in wanted
    ]
    facts = _facts(resolver, asked) if named else {}
    return {
        provider.ort_name
        for provider in named
        for exclusion in resolver.planner.forced(provider.name, facts).excluded
        if exclusion.status == Status.DENIED
    }


def refuse_forbidden(resolver: Resolver, asked: SessionArgs, session: Any, obstacle: str) -> None:
    """Raise NoCandidateError if a session that the engine has to leave alone runs where it may not."""
    if not may_forbid_the_cpu(resolver, stem_of(asked.model)):
        return
    facts, force, first = _facts(resolver, asked), resolver.options.force, session.get_providers()[0]
    why_not_moved = f"the session cannot be moved, since {obstacle}"
    if force:
        providers, forced = resolver.registry.vocabulary.providers, resolver.planner.forced(force, facts)
        if first not in [providers[candidate.provider].ort_name for candidate in forced.candidates]:
            raise NoCandidateError(f"ORT_POLICY_FORCE cannot be obeyed: {why_not_moved}", "unset it")
    elif first == CPU_ORT_NAME and (reason := resolver.planner.plan(facts).cpu_denied) is not None:
        raise NoCandidateError(f"the CPU is denied: {reason}", why_not_moved)


def _facts(resolver: Resolver, asked: SessionArgs) -> Facts:
    about_model: Facts = {"model.name": stem_of(asked.model)}
    with contextlib.suppress(ModelError):  # ORT may get the weights in a way that the engine cannot see
        model = identify(asked.model, None, None, resolver.store)
        about_model = model_facts(resolver.registry, model.name, model.info).facts
    return {**resolver.host().facts, **about_model, **resolver.options.labels}
