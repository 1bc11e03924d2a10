"""Where a problem's records come from: the host's cache, and the fleet release that holds its policy."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from policy_engine import log
from policy_engine.cache import published
from policy_engine.cache.keys import WORKLOAD, Key
from policy_engine.cache.records import Record, Records
from policy_engine.cache.store import peek
from policy_engine.policy.sources import locate
from policy_engine.resolver.context import Problem
from policy_engine.resolver.lookup import with_published
from policy_engine.types.trial import MENDABLE

# What the engine itself sets, to correct the optimizer.
_CORRECTIONS = {("session", "graph_optimization_level"), ("config", "session.x64quantprecision")}


def records_near(problem: Problem, any_workload: bool, key: Key | None = None) -> list[Record]:
    """Return the records that may fit the problem, or another of its keys."""
    own = Records(problem.store).near(key or problem.key, any_workload)
    return with_published(own, _published(problem)) if problem.release else own


def _published(problem: Problem) -> list[Record]:
    try:
        # The policy's path may lead to a newer release by now. This one lies beside it.
        releases = os.path.dirname(os.path.dirname(locate(problem.config.policy)))
        data = peek(os.path.join(releases, str(problem.release), published.FILE))
        return [
            each
            for each in published.read(data, problem.key)
            if _without_workload(each.key) == _without_workload(problem.key) and _is_allowed(each, problem)
        ]
    except FileNotFoundError:
        return []
    except Exception as error:  # of a damaged file, or of a plugin that lists its variants
        log.info(f"passing over the release's decisions, which cannot be read: {error!r}")
        return []


def _without_workload(key: Key) -> Key:
    return {part: value for part, value in key.items() if part not in WORKLOAD}


def _is_allowed(record: Record, problem: Problem) -> bool:
    """Return whether it sets only what tuning here could have set. So it cannot name a file or a library."""
    candidates, environment = {each.name: each for each in problem.plan.candidates}, problem.environment
    if record.artifacts or _entries(record.correction or {}):
        return False
    for trial in (*record.trials, *(each.without_rewrites() for each in record.trials)):
        candidate = candidates[trial.candidate]
        if not trial.settings:
            continue
        variants = (each for group in environment.variants(candidate) for each in group)
        remedies = (each for status in MENDABLE for each in environment.remedies(candidate, status))
        forms = (environment.untuned(candidate), *variants, *remedies)
        offered = [each for own in forms for each in _entries(asdict(own))]
        if foreign := [each for each in _entries(trial.settings) if each not in offered]:
            log.info(f"passing over a published decision: this host would not set {foreign[0][1]} so")
            return False
    return True


def _entries(settings: Mapping[str, Mapping[str, Any]]) -> list[tuple[str, str, Any]]:
    return [
        (section, name, value)
        for section, entries in settings.items()
        for name, value in entries.items()
        if (section, name) not in _CORRECTIONS
    ]
