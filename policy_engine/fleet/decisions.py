"""Picks the records of a cache that a release may carry, and takes out what belongs to one host."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from policy_engine.cache import published
from policy_engine.cache.digests import digest
from policy_engine.cache.records import Rank, Record, Records
from policy_engine.cache.store import Store
from policy_engine.errors import FleetError
from policy_engine.policy.planner import preferred, terms_of
from policy_engine.policy.types import Policy
from policy_engine.types.declarations import Vocabulary
from policy_engine.types.trial import PASSING, Trial, winner_of
from policy_engine.wording import plural

NOTE = "This decision was measured on an identical host, and published with the release."
_WARNED = "The host that measured this gave a warning. `ort-policy tune --refresh` shows it here."
_WORKED_AROUND = "ONNX Runtime fails on this model, or answers wrongly, without the decision's settings."
_ELSEWHERE = "on the host that measured it"


def add_decisions(
    files: Mapping[str, bytes], folders: Iterable[str], policy: Policy, vocabulary: Vocabulary
) -> tuple[dict[str, bytes], str]:
    """Return a release's files with the decisions of these caches, and a sentence that counts them."""
    if published.FILE in map(str.lower, files):
        raise FleetError(f"the policy includes {published.FILE}, a name that is reserved", "rename that file")
    found: list[Record] = []
    for folder in folders:
        if not (records := [record for _, record in Records(Store([folder])).everything()]):
            help = "give the cache folder of `ort-policy tune`, which has to belong to you or to root"
            raise FleetError(f"{folder} holds no decisions, so nothing was published", help)
        found += records
    kept: dict[str, Record] = {}
    left_out: Counter[str] = Counter()
    for record in sorted(found, key=lambda record: (record.rank == Rank.REAL, record.edition)):
        if reason := _why_not(record, policy, vocabulary):
            left_out[reason] += 1
        else:
            kept[digest(record.key)] = _for_others(record)
    reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.most_common())
    if not kept:
        help = "run `ort-policy tune --refresh` with this policy, on an idle host like those that it is for"
        raise FleetError(f"no decision can be published ({reasons}), so nothing was published", help)
    data, count = published.write(kept.values()), plural(len(kept), "decision")
    if len(data) > published.MAX_BYTES:
        message = f"the decisions take more than {published.MAX_BYTES // 2**20} MiB, so nothing was published"
        raise FleetError(message, f"there are {count}; tune into an empty cache folder")
    summary = f"The release carries {count}." + (f" Left out: {reasons}." if reasons else "")
    return {**files, published.FILE: data}, summary


def _why_not(record: Record, policy: Policy, vocabulary: Vocabulary) -> str | None:
    if not _is_under(record, policy, vocabulary):
        return "measured under another policy"
    if record.rejected is not None:
        return "rejected by a live session"
    winner = winner_of(record.trials)
    if record.threads_due is not None:
        return "measured on other cores"
    if record.setbacks or not winner or (winner.transforms and not record.transformed_checksums):
        return "provisional"
    forms = [form for trial in record.trials for form in (trial, trial.without_rewrites())]
    values = (
        str(value) for form in forms for section in form.settings.values() for value in section.values()
    )
    return "with a path in its settings" if any(re.search(r"[/\\]", value) for value in values) else None


def _is_under(record: Record, policy: Policy, vocabulary: Vocabulary) -> bool:
    """Return whether some rule gives the record's plan, on a host where only its candidates are available."""
    tried = {trial.candidate for trial in record.trials}
    for rule in policy.rules:
        candidates = tuple(
            candidate for candidate in preferred(policy, rule, vocabulary) if candidate.name in tried
        )
        if digest(terms_of(rule)._replace(candidates=candidates).work()) == record.key["plan"]:
            return True
    return False


def _for_others(record: Record) -> Record:
    """Return it without its files and path, and without error messages, which may quote paths and inputs."""
    has_siblings = any(part.startswith("model of ") for part in record.key)
    return record._replace(
        trials=tuple(map(_without_errors, record.trials)),
        notes=(NOTE,),
        warnings=(_WARNED,) if record.warnings else (),
        workaround_reasons=(_WORKED_AROUND,) if record.workaround_reasons else (),
        guess=None,
        path=None,
        compiled=None,
        transformed=None,
        signature=record.signature if has_siblings else None,
        to_make={"transformed": record.transformed_checksums} if record.artifacts or record.to_make else None,
    )


def _without_errors(trial: Trial) -> Trial:
    plain = trial.unrewritten
    if plain and plain["status"] not in PASSING:
        plain = {**plain, "reason": _ELSEWHERE}
    return replace(trial, reason=trial.reason if trial.status in PASSING else _ELSEWHERE, unrewritten=plain)
