"""Every way in which two policies treat some device differently, and the hosts behind it. Pure."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import combinations
from typing import Any, NamedTuple

from policy_engine.policy.matcher import matches
from policy_engine.policy.planner import facts_used, make_plan, plan_for, preferred, rule_for, terms_of
from policy_engine.policy.types import Deny, Policy
from policy_engine.review.analysis.formulas import Formula, all_of, any_of, differ, negate
from policy_engine.review.analysis.index import bits, mask_of
from policy_engine.review.analysis.logic import Logic, space_of
from policy_engine.review.analysis.solver import Undecided
from policy_engine.review.analysis.space import Space
from policy_engine.review.hosts import Host, cached_by_facts
from policy_engine.types.declarations import CPU, Facts, Vocabulary, facts_to_json
from policy_engine.types.plan import Accuracy, Candidate, Plan
from policy_engine.wording import describe_bound

_SECONDS = ("timeout", "budget", "max_latency", "max_p95", "max_startup")
_SHARES = ("tolerance", "min_coverage")


class Cause(NamedTuple):
    """Why some devices are treated differently."""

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
    """A cause, with a device that shows it."""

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
    """The changes between two policies, and the questions that the solver could not settle."""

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
    """Compare two policies on all possible devices."""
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
    wanted = next(terms for terms in side.plans if terms.rule == plan.rule).candidates
    return plan._replace(
        candidates=tuple(
            candidate for candidate in wanted if candidate in plan.candidates + found.usable_elsewhere
        )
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
    changed = [(candidate, old) for candidate in one.candidates if candidate not in other.candidates]
    changed += [(candidate, new) for candidate in other.candidates if candidate not in one.candidates]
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
    shared = [candidate for candidate in one if candidate in other]
    ways = [old.usable(candidate) for candidate in one if candidate not in other]
    ways += [new.usable(candidate) for candidate in other if candidate not in one]
    ways += [differ(old.usable(candidate), new.usable(candidate)) for candidate in shared]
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
        counted_on = [candidate for candidate in lenient.plans[position].candidates if uses(candidate, names)]
        if counted_on:
            device = lenient.find(position, any_of(map(lenient.usable, counted_on)), formula).device
            if device is not None:
                return _Found(device)
    return None


def uses(candidate: Candidate, providers: set[str]) -> bool:
    return any(link.provider in providers for link in candidate.chain)


def treatment(plan: Plan) -> object:
    """What a device gets, without the names of rules and the wording of reasons."""
    return plan.candidates, plan.measure, plan.require, plan.on_failure, plan.cpu_denied is None


def measures_again(old: Plan, new: Plan) -> bool:
    return new.measure.enabled and bool(new.candidates) and old.work() != new.work()


def describe_differences(old: Plan, new: Plan) -> list[str]:
    before, after = ({candidate.name: candidate for candidate in plan.candidates} for plan in (old, new))
    lines = list(_changed({"candidates": list(before)}, {"candidates": list(after)}))
    for name in filter(after.__contains__, before):
        lines += (f"{name}: {line}" for line in _changed(_settings(before[name]), _settings(after[name])))
    return lines + list(_changed(_terms(old), _terms(new)))


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for key in {**old, **new}:
        if old.get(key) != new.get(key):
            yield f"{key}: {show_value(key, old.get(key))} -> {show_value(key, new.get(key))}"


def _settings(candidate: Candidate) -> dict[str, Any]:
    settings = {
        "provider": candidate.provider,
        "transform": candidate.transform,
        "model": candidate.model,
        "flags": list(candidate.flags),
        "accuracy": candidate.accuracy,
        "then": [link.name for link in candidate.then],
    }
    for section in ("options", "session", "config"):
        settings |= {f"{section}.{key}": value for key, value in getattr(candidate, section).items()}
    for link in candidate.then:
        settings |= {f"{link.name}.{key}": value for key, value in _settings(link).items() if value != []}
    return settings


def _terms(plan: Plan) -> dict[str, Any]:
    terms = {
        f"measure.{key}".removesuffix(".enabled"): value for key, value in plan.measure._asdict().items()
    }
    terms |= {f"require.{key}": value for key, value in plan.require._asdict().items()}
    return terms | {"on_failure": plan.on_failure, "the CPU is denied": plan.cpu_denied is not None}


def show_value(key: str, value: Any) -> str:
    name = key.rpartition(".")[2]
    if value is None:
        return "unset"
    if isinstance(value, Accuracy):
        return describe_bound(value._asdict())
    if isinstance(value, list):
        return f"[{', '.join(value)}]"
    if name in _SECONDS:
        return f"{value * 1e3:g}ms" if value < 1 else f"{value:g}s"
    if name in _SHARES:
        return f"{value * 100:g}%"
    if name == "max_memory":
        return f"{value}B" if value % 2**20 else f"{value // 2**20}MiB"
    return str(value).lower() if isinstance(value, bool) else str(value)


class Census(NamedTuple):
    """How many of a fleet's hosts a new policy affects."""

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

    @cached_by_facts(used)
    def effect(facts: Facts) -> tuple[list[Cause], bool]:
        before, after = make_plan(old, facts, vocabulary), make_plan(new, facts, vocabulary)
        causes = list(_causes(old, before, new, after, facts, vocabulary))
        for cause in causes:
            changes.setdefault(cause, Change(cause, facts, before, after))
        return causes, measures_again(before, after)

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
            uses(candidate, names) for candidate in plan.candidates
        )
        if hits and matches(deny.match, facts):
            yield deny.id
