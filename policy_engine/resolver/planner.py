"""Plans from a policy that is read once, and parsed only when its text or the facts are new."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from policy_engine import log
from policy_engine.cache.digests import digest, digest_bytes
from policy_engine.cache.store import Store
from policy_engine.errors import PolicyError
from policy_engine.policy import sources
from policy_engine.types.declarations import CPU, Facts, Vocabulary
from policy_engine.types.plan import Plan
from policy_engine.version import VERSION

if TYPE_CHECKING:
    from policy_engine.policy.types import Policy

# Raise it when the same text and facts come to give another plan or warning, though the schema is the same.
_READER_REVISION = 2


class Planner:
    """Gives one policy's plan for a device. Making it raises PolicyError if the policy has a mistake."""

    def __init__(self, root: str, vocabulary: Vocabulary, store: Store, texts: dict[str, bytes]) -> None:
        self.root = root
        self.release = sources.release_of(self.root)
        self._vocabulary = vocabulary
        self._store = store
        self.texts = texts  # of the files read so far
        key = "policy-" + digest(digest_bytes(self._read(self.root)), _reader_digest(vocabulary))
        entry = store.get(key)
        if entry is None or entry["texts"] != self._digest_texts(entry["includes"]):
            entry = self._summarise()
            store.put(key, entry)
        self._identity = digest(key, entry["texts"])
        self._facts_used = frozenset(entry["facts"])
        self.denies_cpu_by_model: bool = entry["denies_cpu_by_model"]
        for warning in entry["warnings"]:
            log.warn(warning)

    def plan(self, facts: Facts) -> Plan:
        # Only the facts that can matter, so that one entry serves hosts that differ in the others.
        key = "plan-" + digest(self._identity, {name: facts.get(name) for name in self._facts_used})
        if entry := self._store.get(key):
            return Plan.from_dict(entry)
        from policy_engine.policy.planner import make_plan

        plan = make_plan(self._loaded[0], facts, self._vocabulary)
        self._store.put(key, plan.to_dict())
        return plan

    def forced(self, candidate: str, facts: Facts) -> Plan:
        from policy_engine.policy.planner import forced_plan

        return forced_plan(self._loaded[0], candidate, facts, self._vocabulary)

    @cached_property
    def _loaded(self) -> tuple["Policy", list[str]]:
        from policy_engine.policy.parser.loader import read_policy

        policy, problems = read_policy(self.root, self._vocabulary, self._read)
        for problem in problems:
            if problem.severity == "error":
                raise problem.to_error()
        # Without their folders, since the cache entry serves other machines too.
        places = [problem.span._replace(file=os.path.basename(problem.span.file)) for problem in problems]
        return policy, [
            str(problem._replace(span=place).to_error())
            for problem, place in zip(problems, places, strict=True)
        ]

    def _summarise(self) -> dict[str, Any]:
        from policy_engine.policy.planner import facts_used
        from policy_engine.policy.types import tests_in

        policy, warnings = self._loaded
        names, includes = [self.root], []
        for including, written in policy.sources:
            includes.append([names.index(including), written])
            names.append(sources.resolve_include(including, written))
        denies_of_cpu = (deny for deny in policy.denies if CPU in [name.text for name in deny.providers])
        about_cpu = (test for deny in denies_of_cpu for test in tests_in(deny.match))
        return {
            "includes": includes,
            "texts": self._digest_texts(includes),
            "facts": sorted(facts_used(policy, self._vocabulary)),
            "warnings": warnings,
            "denies_cpu_by_model": any(test.fact.name.startswith("model.") for test in about_cpu),
        }

    def _digest_texts(self, includes: list[Any]) -> str | None:
        names = [self.root]
        for including, written in includes:
            names.append(sources.resolve_include(names[including], written))
        try:
            return digest([digest_bytes(self._read(name)) for name in names])
        except PolicyError:
            return None  # the loader reports it, with the line of the include

    def _read(self, name: str) -> bytes:
        if name not in self.texts:
            self.texts[name] = sources.read_source(name)
        return self.texts[name]


def _reader_digest(vocabulary: Vocabulary) -> str:
    """Return a digest of what decides how a text is read: the grammar, the defaults and the declarations."""
    import policy_engine_schemas

    grammar = Path(policy_engine_schemas.__path__[0], "policy.schema.json").read_bytes()
    reader = VERSION, _READER_REVISION, digest_bytes(grammar), Plan(None, ()).to_dict()
    facts = [(fact.name, fact.type, fact.size) for fact in vocabulary.facts.values()]
    providers = [
        (
            (provider.name, provider.install, provider.needs, repr(provider.requires), list(provider.flags)),
            (provider.conflicts, dict(provider.session)),
            [(name, option.type, option.choices) for name, option in provider.options.items()],
        )
        for provider in vocabulary.providers.values()
    ]
    return digest(
        reader,
        facts,
        providers,
        [(transform.name, transform.exact) for transform in vocabulary.transforms.values()],
    )
