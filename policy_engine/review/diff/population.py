"""Counts the hosts behind each change between two policies, one host at a time. Pure."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from cachetools import LRUCache

from policy_engine.policy.matcher import matches
from policy_engine.policy.planner import make_plan, plan_for, rule_for
from policy_engine.policy.types import Policy
from policy_engine.policy.usage import facts_used
from policy_engine.review.diff.comparison import Cause, Change, uses
from policy_engine.review.diff.differences import measures_again, treatment
from policy_engine.review.hosts import KINDS_REMEMBERED, Host
from policy_engine.types.declarations import CPU, Facts, Vocabulary
from policy_engine.types.plan import Plan


class Census(NamedTuple):
    hosts: int
    changed: int
    measure_again: int
    untold: Mapping[str, int]  # for each fact of a model that the policies match on, the hosts that lack it


def count_hosts(
    old: Policy, new: Policy, vocabulary: Vocabulary, hosts: Iterable[Host], changes: dict[Cause, Change]
) -> Census:
    """Fills in the counts of the changes, and adds any that the analysis left undecided.

    A host counts once, however many of its models are treated differently.
    """
    used = sorted(facts_used(old, vocabulary) | facts_used(new, vocabulary))
    known: LRUCache[tuple[object, ...], tuple[list[Cause], bool]] = LRUCache(KINDS_REMEMBERED)

    def effect(facts: Facts) -> tuple[list[Cause], bool]:
        if (kind := tuple(map(facts.get, used))) not in known:
            before, after = make_plan(old, facts, vocabulary), make_plan(new, facts, vocabulary)
            known[kind] = (
                list(_causes(old, before, new, after, facts, vocabulary)),
                measures_again(before, after),
            )
            for cause in known[kind][0]:
                changes.setdefault(cause, Change(cause, facts, before, after))
        return known[kind]

    for change in changes.values():
        change.hosts = change.measure_again = 0
    total = changed = again = 0
    untold: Counter[str] = Counter()
    for host in hosts:
        untold.update(host.untold(used))
        effects = list(map(effect, host.facts_by_model(used)))
        causes = {cause for found, _ in effects for cause in found}
        total, changed = total + 1, changed + bool(causes)
        again += any(measures for _, measures in effects)
        for cause in causes:
            change = changes[cause]
            change.hosts = (change.hosts or 0) + 1
            measures = any(measures for found, measures in effects if cause in found)
            change.measure_again = (change.measure_again or 0) + measures
    return Census(total, changed, again, untold)


def _causes(
    old: Policy, before: Plan, new: Policy, after: Plan, facts: Facts, vocabulary: Vocabulary
) -> Iterator[Cause]:
    if treatment(before) == treatment(after):
        return
    under_new_denies = plan_for(old._replace(denies=new.denies), rule_for(old, facts), facts, vocabulary)
    apart_from_cpu = before._replace(cpu_denied=after.cpu_denied)
    if treatment(after) not in (treatment(under_new_denies), treatment(apart_from_cpu)):
        yield Cause("rule", before.rule, after.rule)
    yield from (Cause("deny", None, name) for name in _denies_against(new, before, facts))
    yield from (Cause("deny", name, None) for name in _denies_against(old, after, facts))


def _denies_against(policy: Policy, plan: Plan, facts: Facts) -> Iterator[str]:
    for deny in policy.denies:
        names = {provider.text for provider in deny.providers}
        hits = (CPU in names and plan.cpu_denied is None) or any(
            uses(each, names) for each in plan.candidates
        )
        if hits and matches(deny.match, facts):
            yield deny.id
