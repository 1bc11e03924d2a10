"""Plans from a policy that is read once, and parsed only when its text or the facts are new."""

import os
from functools import cached_property
from importlib import resources
from typing import TYPE_CHECKING, Any

from policy_engine import log
from policy_engine.cache.digests import digest, digest_bytes
from policy_engine.cache.store import Store
from policy_engine.errors import PolicyError
from policy_engine.policy import sources
from policy_engine.types.declarations import Facts, Vocabulary
from policy_engine.types.plan import Plan
from policy_engine.version import VERSION

if TYPE_CHECKING:
    from policy_engine.policy.types import Policy

# Raise it when the same text and facts come to give another plan or warning, though the schema is the same.
_READER_REVISION = 1


class Planner:
    """Gives one policy's plan for a device. Making it raises PolicyError if the policy has a mistake."""

    def __init__(self, root: str, vocabulary: Vocabulary, store: Store, texts: dict[str, bytes]) -> None:
        self.root = root
        self.release = sources.release_of(self.root)
        self._vocabulary = vocabulary
        self._store = store
        self.texts = texts  # of the files read so far
        key = "policy-" + digest(digest_bytes(self._read(self.root)), _reader_digest(vocabulary))
        memo = store.recall(key)
        if memo is None or memo["texts"] != self._digest_texts(memo["includes"]):
            memo = self._summarise()
            store.remember(key, memo)
        self._identity = digest(key, memo["texts"])
        self._facts_used = frozenset(memo["facts"])
        for warning in memo["warnings"]:
            log.warn(warning)

    def plan(self, facts: Facts) -> Plan:
        # Only the facts that can matter, so that one memo serves hosts that differ in the others.
        key = "plan-" + digest(self._identity, {name: facts.get(name) for name in self._facts_used})
        if memo := self._store.recall(key):
            return Plan.from_dict(memo)
        from policy_engine.policy.planner import make_plan

        plan = make_plan(self._loaded[0], facts, self._vocabulary)
        self._store.remember(key, plan.to_dict())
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
        # Without their folders, since the memo of these serves other machines too.
        places = [problem.span._replace(file=os.path.basename(problem.span.file)) for problem in problems]
        return policy, [
            str(each._replace(span=place).to_error()) for each, place in zip(problems, places, strict=True)
        ]

    def _summarise(self) -> dict[str, Any]:
        from policy_engine.policy.usage import facts_used

        policy, warnings = self._loaded
        names, includes = [self.root], []
        for including, written in policy.sources:
            includes.append([names.index(including), written])
            names.append(sources.resolve_include(including, written))
        return {
            "includes": includes,
            "texts": self._digest_texts(includes),
            "facts": sorted(facts_used(policy, self._vocabulary)),
            "warnings": warnings,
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
    """A digest of what decides how a text is read: the grammar, a plan's defaults and the declarations."""
    grammar = resources.files("policy_engine_schemas").joinpath("policy.schema.json").read_bytes()
    reader = VERSION, _READER_REVISION, digest_bytes(grammar), Plan(None, ()).to_dict()
    facts = [(fact.name, fact.type, fact.size) for fact in vocabulary.facts.values()]
    providers = [
        (
            (each.name, each.install, each.needs, repr(each.requires), list(each.flags)),
            (each.conflicts, dict(each.session)),
            [(name, option.type, option.choices) for name, option in each.options.items()],
        )
        for each in vocabulary.providers.values()
    ]
    return digest(
        reader, facts, providers, [(each.name, each.exact) for each in vocabulary.transforms.values()]
    )
