"""Every way in which two policies treat some device differently. Pure."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import combinations
from typing import Any, NamedTuple

from policy_engine.policy.planner import make_plan, preferred, terms_of
from policy_engine.policy.types import Deny, Policy
from policy_engine.policy.values import facts_to_json
from policy_engine.review.analysis.formulas import Formula, all_of, any_of, differ, negate
from policy_engine.review.analysis.index import bits, mask_of
from policy_engine.review.analysis.logic import Logic, space_of
from policy_engine.review.analysis.solver import Undecided
from policy_engine.review.analysis.space import Space
from policy_engine.review.diff.differences import describe_differences
from policy_engine.types.declarations import CPU, Facts, Vocabulary
from policy_engine.types.plan import Candidate, Plan


class Cause(NamedTuple):
    kind: str  # "rule": devices go from one rule to another; "deny": one begins or ceases to apply
    old: str | None
    new: str | None

    def __str__(self) -> str:
        if self.kind == "deny":
            return f"deny {self.new or self.old} applies to {'more' if self.new else 'fewer'} devices"
        old, new = (f"rule {name}" if name else "no rule" for name in (self.old, self.new))
        return f"{old} changed" if old == new else f"{old} -> {new}"


@dataclass
class Change:
    cause: Cause
    example: Facts
    old: Plan  # the example's plans, and any changed candidate that only other devices can use
    new: Plan
    hosts: int | None = None
    measure_again: int | None = None

    def to_dict(self) -> dict[str, Any]:
        counts = {} if self.hosts is None else {"hosts": self.hosts, "measure_again": self.measure_again}
        return {
            **self.cause._asdict(),
            "message": str(self.cause),
            "differences": describe_differences(self.old, self.new),
            "example": facts_to_json(self.example),
            **counts,
        }


class Diff(NamedTuple):
    changes: dict[Cause, Change]
    undecided: list[str]


class _Found(NamedTuple):
    device: Facts
    usable_elsewhere: tuple[Candidate, ...] = ()


class _Side(Logic):
    def __init__(self, policy: Policy, vocabulary: Vocabulary, space: Space) -> None:
        super().__init__(policy, vocabulary, space)
        # What each rule would plan where every provider is available.
        self.plans = [
            terms_of(rule)._replace(candidates=tuple(preferred(policy, rule, vocabulary)))
            for rule in self.rules
        ]


def diff(old_policy: Policy, new_policy: Policy, vocabulary: Vocabulary) -> Diff:
    space = space_of([old_policy, new_policy], vocabulary)
    old, new = _Side(old_policy, vocabulary, space), _Side(new_policy, vocabulary, space)
    questions: list[tuple[Cause, Callable[[], _Found | None]]] = []
    for before, after in _meetings(old, new):
        cause = Cause("rule", old.plans[before].rule, new.plans[after].rule)
        questions.append((cause, partial(_moved, old, before, new, after)))
    for deny, formula in new.denies:
        questions.append((Cause("deny", None, deny.id), partial(_newly_denied, deny, formula, old)))
    for deny, formula in old.denies:
        questions.append((Cause("deny", deny.id, None), partial(_newly_denied, deny, formula, new)))
    result = Diff({}, [])
    for cause, ask in questions:
        try:
            if found := ask():
                was, becomes = (_plan(side, found, vocabulary) for side in (old, new))
                result.changes[cause] = Change(cause, found.device, was, becomes)
        except Undecided as error:
            result.undecided.append(f"{cause}: {error}")
    return result


def _plan(side: _Side, found: _Found, vocabulary: Vocabulary) -> Plan:
    plan = make_plan(side.policy, found.device, vocabulary)
    wanted = next(each for each in side.plans if each.rule == plan.rule).candidates
    return plan._replace(
        candidates=tuple(each for each in wanted if each in plan.candidates + found.usable_elsewhere)
    )


def _meetings(old: _Side, new: _Side) -> Iterator[tuple[int, int]]:
    """The pairs of unlike rules that one device may get."""
    by_match: dict[Formula, list[int]] = defaultdict(list)
    by_terms: dict[str, list[int]] = defaultdict(list)
    for position, (formula, plan) in enumerate(zip(new.matches.formulas, new.plans, strict=True)):
        by_match[formula].append(position)
        by_terms[_terms_key(plan)].append(position)
    alike = lru_cache(256)(lambda terms: mask_of(by_terms[terms]))  # all at once would be quadratic
    passed = 0  # new rules with the match of an earlier old one, which no device that gets this far meets
    for position, (formula, plan) in enumerate(zip(old.matches.formulas, old.plans, strict=True)):
        twins = mask_of(by_match[formula])
        up_to_twin = ((twins & -twins) << 1) - 1  # all of them, where it has none
        possible = new.matches.may_overlap(formula) & up_to_twin & ~passed & ~alike(_terms_key(plan))
        yield from ((position, other) for other in sorted(bits(possible)))
        passed |= twins


def _terms_key(plan: Plan) -> str:
    return repr(plan[1:])


def _moved(old: _Side, before: int, new: _Side, after: int) -> _Found | None:
    one, other = old.plans[before], new.plans[after]
    goals = [old.matches.formulas[before], new.matches.formulas[after]]
    if one._replace(rule=None, candidates=()) == other._replace(rule=None, candidates=()):
        goals.append(_lists_differ(one.candidates, old, other.candidates, new))
        # Where the denies alone make the difference, it is theirs to report.
        goals.append(_lists_differ(one.candidates, new, other.candidates, new))

    def find(*more: Formula) -> Facts | None:
        return new.space.find([*goals, *more], (old.matches, before), (new.matches, after)).device

    if (device := find()) is None:
        return None
    # The example should show as many of the changed candidates as one device can.
    changed = [(each, old) for each in one.candidates if each not in other.candidates]
    changed += [(each, new) for each in other.candidates if each not in one.candidates]
    shown: list[Formula] = []
    elsewhere = []
    for candidate, side in changed:
        if (better := find(*shown, usable := side.usable(candidate))) is not None:
            device, shown = better, [*shown, usable]
        elif shown and find(usable) is not None:
            elsewhere.append(candidate)
    return _Found(device, tuple(elsewhere))


def _lists_differ(
    one: tuple[Candidate, ...], old: Logic, other: tuple[Candidate, ...], new: Logic
) -> Formula:
    shared = [each for each in one if each in other]
    ways = [old.usable(each) for each in one if each not in other]
    ways += [new.usable(each) for each in other if each not in one]
    ways += [differ(old.usable(each), new.usable(each)) for each in shared]
    ways += [
        all_of([new.usable(first), new.usable(second)])
        for first, second in combinations(shared, 2)
        if other.index(first) > other.index(second)
    ]
    return any_of(ways)


def _newly_denied(deny: Deny, formula: Formula, lenient: _Side) -> _Found | None:
    """A device that matches the deny, and whose plan under the other policy counts on what it denies."""
    names = {provider.text for provider in deny.providers}
    for other, its_formula in lenient.denies:
        if its_formula == formula:
            names -= {provider.text for provider in other.providers}
    falls_back = negate(lenient.denied(CPU))  # every rule counts on the CPU
    if CPU in names and (device := lenient.space.find([formula, falls_back]).device) is not None:
        return _Found(device)
    for position in sorted(bits(lenient.matches.may_overlap(formula))) if names else ():
        counted_on = [each for each in lenient.plans[position].candidates if uses(each, names)]
        if counted_on:
            device = lenient.find(position, any_of(map(lenient.usable, counted_on)), formula).device
            if device is not None:
                return _Found(device)
    return None


def uses(candidate: Candidate, providers: set[str]) -> bool:
    return any(link.provider in providers for link in candidate.chain)
