"""Findings that hold for all devices, or that come with a device. Pure."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from policy_engine.errors import Span
from policy_engine.policy.matcher import matches
from policy_engine.policy.parser.nodes import start_of
from policy_engine.policy.planner import make_plan, plan_for, preferred, unknown_names
from policy_engine.policy.sources import KNOWN_ISSUES
from policy_engine.policy.types import Condition, FactTest, Group, Policy, Rule
from policy_engine.registry.hooks import Finding
from policy_engine.review.analysis.formulas import NEVER, Formula, all_of, any_of, negate
from policy_engine.review.analysis.logic import Logic, space_of
from policy_engine.review.analysis.solver import Undecided
from policy_engine.types.declarations import CPU, Facts, Vocabulary
from policy_engine.types.plan import Candidate

API_LEVEL = "android.api_level"
_MOST_NAMED = 8


def prove(policy: Policy, vocabulary: Vocabulary) -> Iterator[Finding]:
    prover = _Prover(policy, vocabulary)
    # What could not be read might match any device, so no example after it can be trusted.
    has_examples = policy.complete and not any(deny.damaged for deny in policy.denies)
    for position, rule in enumerate(policy.rules):
        has_examples &= not rule.damaged
        if not rule.damaged:
            yield from _or_say_so(prover.rule(position, rule, has_examples), f"rule {rule.id}", rule.span)
    for deny, formula in prover.logic.denies:
        subject = f"deny {deny.id}"
        yield from _or_say_so(prover.impossible(subject, formula, deny.span), subject, deny.span)
    if policy.rules and has_examples:
        last = next(rule for rule in reversed(policy.rules) if rule.span.file == policy.rules[0].span.file)
        yield from _or_say_so(prover.uncovered(last.span), "which devices the rules cover", last.span)


def _or_say_so(findings: Iterator[Finding], subject: str, span: Span) -> Iterator[Finding]:
    try:
        yield from findings
    except Undecided as error:
        help = "check it with a test case, or simplify the matches to lists and prefix globs such as sm8*"
        yield Finding("undecided", f"lint could not check {subject}: {error}", help, "note", span)


class _Prover:
    def __init__(self, policy: Policy, vocabulary: Vocabulary) -> None:
        self._policy = policy
        self._vocabulary = vocabulary
        self._below = _level_tests(vocabulary)
        tests = [test for pair in self._below.values() for test in pair]
        self.logic = Logic(policy, vocabulary, space_of([policy], vocabulary, tests))
        # A known issue that denies the CPU would put a finding on every rule of every policy.
        self._cpu_works = [
            negate(formula)
            for deny, formula in self.logic.denies
            if deny.span.file == KNOWN_ISSUES and any(provider.text == CPU for provider in deny.providers)
        ]
        self._emptiness: dict[tuple[str, ...], tuple[Formula, Formula]] = {}

    def rule(self, position: int, rule: Rule, has_examples: bool) -> Iterator[Finding]:
        device, blockers = self.logic.find(position)
        if device is None:
            yield self._hidden(position, rule, blockers) if blockers else _never(f"rule {rule.id}", rule.span)
        elif rule.prefer and not unknown_names(self._policy, rule, self._vocabulary):
            candidates = preferred(self._policy, rule, self._vocabulary)
            for finding in chain(
                self._dead_driver(position, rule),
                self._low_levels(position, rule, candidates),
                self._no_candidate(position, rule, candidates, device),
            ):
                if has_examples:
                    yield finding
                elif finding.severity != "note":
                    message = (
                        f"rule {rule.id} may have the fault {finding.code}, but errors keep lint from telling"
                    )
                    yield Finding("undecided", message, "fix the errors, and lint again", "note", rule.span)

    def impossible(self, subject: str, formula: Formula, span: Span) -> Iterator[Finding]:
        if self.logic.space.find([formula]).device is None:
            yield _never(subject, span)

    def uncovered(self, span: Span) -> Iterator[Finding]:
        if (device := self.logic.find(len(self._policy.rules)).device) is not None:
            message = "some devices match no rule, so they get the CPU without a trial"
            help = "end with a rule that has no `match`"
            yield Finding("uncovered-devices", message, help, span=span, example=device)

    def _hidden(self, position: int, rule: Rule, blockers: list[int]) -> Finding:
        formulas, needed = self.logic.matches.formulas, sorted(blockers)
        with suppress(Undecided):
            for spared in sorted(blockers, reverse=True) if 1 < len(blockers) <= 4 * _MOST_NAMED else ():
                others = [blocker for blocker in needed if blocker != spared]
                goals = [formulas[position], *(negate(formulas[blocker]) for blocker in others)]
                if self.logic.space.find(goals).device is None:
                    needed = others
        names = [self._policy.rules[blocker].id for blocker in needed]
        listed = ", ".join(names[:_MOST_NAMED])
        listed += f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        cause = f"rule {listed} takes" if len(names) == 1 else f"rules {listed} together take"
        message = f"rule {rule.id} never wins: the earlier {cause} every device that it matches"
        return Finding("hidden-rule", message, "move it up, or remove it", span=rule.span)

    def _no_candidate(
        self, position: int, rule: Rule, candidates: list[Candidate], any_device: Facts
    ) -> Iterator[Finding]:
        names = tuple(name.text for name in rule.prefer)
        if names not in self._emptiness:
            self._emptiness[names] = (
                any_of(map(self.logic.usable, candidates)),
                all_of([*self._cpu_works, *map(self.logic.ruled_out, candidates)]),
            )
            if self.logic.space.find([self._emptiness[names][1]]).device is None:
                self._emptiness[names] = self._emptiness[names][0], NEVER
        some_usable, all_ruled_out = self._emptiness[names]
        device = self.logic.find(position, all_ruled_out).device
        is_empty = not plan_for(self._policy, rule, any_device, self._vocabulary).candidates
        if is_empty and self.logic.find(position, some_usable).device is None:
            yield self._emptied("no-candidate", "every device", rule, device or any_device)
        elif device is not None:
            finding = self._emptied("sometimes-no-candidate", "some devices", rule, device)
            # Refusing to start on such a device is what `error` asks for.
            intended = finding._replace(
                severity="note", help="such a device refuses to start, as `on_failure: error` asks"
            )
            yield intended if rule.on_failure == "error" else finding

    def _emptied(self, code: str, where: str, rule: Rule, device: Facts) -> Finding:
        excluded = plan_for(self._policy, rule, device, self._vocabulary).excluded
        causes = "".join(
            f"\n{exclusion.candidate} is {exclusion.status}: {exclusion.reason}" for exclusion in excluded[:3]
        )
        message = f"rule {rule.id} has nothing to try on {where} that it matches{causes}"
        help = "narrow its `match`, or add a candidate that runs there"
        return Finding(code, message, help, span=rule.span, example=device)

    def _low_levels(self, position: int, rule: Rule, candidates: list[Candidate]) -> Iterator[Finding]:
        for candidate in candidates:
            needs = [
                (self._vocabulary.providers[link.provider].flags[flag].min_api_level, flag)
                for link in candidate.chain
                for flag in link.flags
            ]
            level, flag = max(needs, default=(0, ""))
            for test in self._below.get(level, ()):
                goals = self.logic.usable(candidate), self.logic.space.formula(test)
                if (device := self.logic.find(position, *goals).device) is not None:
                    yield Finding(
                        "flag-below-api-level",
                        f"{flag} of {candidate.name} needs API {level}, "
                        f"and rule {rule.id} also matches API {device[API_LEVEL]}",
                        f"match {API_LEVEL}: {{gte: {level}}}",
                        span=next(name.span for name in rule.prefer if name.text == candidate.name),
                        example=device,
                    )
                    break

    def _dead_driver(self, position: int, rule: Rule) -> Iterator[Finding]:
        escaped = [rule] if rule.on_failure == "error" else []
        while escaped:
            goals = [negate(self.logic.space.formula(_without_driver(taker.match))) for taker in escaped]
            if (healthy := self.logic.find(position, *goals).device) is None:
                return
            declared = self._vocabulary.facts
            lost = [name for name in healthy if name in declared and declared[name].needs_driver]
            device = {name: value for name, value in healthy.items() if name not in lost}
            plan = make_plan(self._policy, device, self._vocabulary)
            if plan.on_failure != "error":
                instead = f"gets rule {plan.rule}" if plan.rule else "gets no rule"
                yield Finding(
                    "dead-driver",
                    f"rule {rule.id} has on_failure: error, but it stops matching when the driver dies\n"
                    f"such a host loses {', '.join(lost)}, {instead}, and starts without an error",
                    "match a label that the deployment sets, such as label.pool",
                    span=rule.span,
                    example=device,
                )
                return
            escaped.append(next(other for other in self._policy.rules if other.id == plan.rule))


def _never(subject: str, span: Span) -> Finding:
    help = "its tests contradict one another; use `any` or a list for alternatives"
    return Finding("never-matches", f"{subject} can never match", help, span=span)


def _level_tests(vocabulary: Vocabulary) -> dict[int, tuple[FactTest, FactTest]]:
    """For each level that a flag needs: the one just below, which makes the best example, then any below."""
    fact, span = vocabulary.facts.get(API_LEVEL), start_of(API_LEVEL)
    levels = {
        flag.min_api_level for provider in vocabulary.providers.values() for flag in provider.flags.values()
    }
    return {
        level: (FactTest(fact, "eq", level - 1, span), FactTest(fact, "lt", level, span))
        for level in sorted(levels - {0})
        if fact
    }


def _without_driver(condition: Condition) -> Condition:
    if isinstance(condition, FactTest):
        constant = Group("all" if matches(condition, {}) else "any", (), condition.span)
        return constant if condition.fact.needs_driver else condition
    return Group(condition.operator, tuple(map(_without_driver, condition.parts)), condition.span)
