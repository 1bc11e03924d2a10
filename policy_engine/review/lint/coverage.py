"""What `lint` says about estimates of coverage."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from policy_engine.policy.estimates import Estimated
from policy_engine.policy.limits import coverage_fault
from policy_engine.policy.types import AUTO
from policy_engine.registry.hooks import Finding
from policy_engine.types.declarations import Vocabulary
from policy_engine.types.trial import Status, Trial
from policy_engine.wording import plural

_MOST_BLOCKERS = 3


def misses_limits(found: Estimated, vocabulary: Vocabulary) -> bool:
    candidate, rule, estimate = found
    if estimate is None or (estimate.taken and vocabulary.providers[candidate.provider].on_cpu):
        return False
    trial = Trial.untried(candidate, Status.PASSED)
    trial = replace(trial, coverage=estimate.coverage, partitions=estimate.partitions)
    return coverage_fault(trial, rule.require) is not None


def headline(found: Estimated, vocabulary: Vocabulary) -> str:
    candidate, rule, estimate = found
    if estimate is None:
        return f"there is no estimate for {candidate.name}, so only a device can show its coverage"
    line = (
        f"by an estimate, {candidate.name} takes {estimate.taken} of {plural(estimate.nodes, 'node')} "
        f"({estimate.coverage:.0%}) in {plural(estimate.partitions, 'partition')}"
    )
    is_rejected = rule.measure.enabled and misses_limits(found, vocabulary)
    return f"{line}, which rule {rule.id} rejects" if is_rejected else line


def coverage_findings(estimates: Sequence[Estimated], vocabulary: Vocabulary) -> Iterator[Finding]:
    for found in estimates:
        candidate, rule, estimate = found
        places = {name.text: name.span for name in rule.prefer}
        span = places.get(candidate.name) or places[AUTO]
        if estimate is None:
            help = (
                f"{candidate.provider} needs fixed shapes. If any is open, pin it with export --format model"
            )
            yield Finding("no-estimate", headline(found, vocabulary), help, "note", span)
            continue
        fatal = next((blocker for blocker in estimate.blockers if blocker.is_fatal), None)
        fault = misses_limits(found, vocabulary)
        blockers = estimate.blockers[:_MOST_BLOCKERS]
        lines = [headline(found, vocabulary)]
        lines += (f"{plural(blocker.nodes, 'node')}: {blocker.cause}" for blocker in blockers)
        yield Finding(
            fatal.code if fatal else "low-coverage" if fault else "coverage-estimate",
            "\n".join(lines),
            "\n".join(dict.fromkeys(blocker.repair for blocker in blockers)) or None,
            # `auto` asks for whatever happens to fit.
            "warning" if (fatal or fault) and candidate.name in places else "note",
            span,
        )
