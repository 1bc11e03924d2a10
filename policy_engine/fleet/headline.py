"""The first things that `status` and `check` say of a fleet. Pure."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from policy_engine.fleet.judgement import PROMOTE, REGRESSED, Judgement
from policy_engine.fleet.manifest import CLOCK_SKEW, Manifest
from policy_engine.fleet.survey import STALE, WRONG_CLOCK, Survey, describe_unusable
from policy_engine.wording import format_age, plural


class Headline(NamedTuple):
    """The state of the rollout, and why it is so."""

    tone: Literal["good", "warn", "bad"]
    title: str
    reason: str


def headline_of(survey: Survey, judgement: Judgement | None) -> Headline:
    manifest, faulty = survey.manifest, sum(bool(host.errors) for host in survey.listed)
    errors = f"errors on {plural(faulty, 'host')}" if faulty else ""
    if not manifest:
        return Headline("warn" if faulty else "good", "No verdict", "give --store and --trust for one")
    stable, change = manifest.stable.name, manifest.change
    if manifest.canary:
        subject = f"{manifest.canary.release.name} against {stable}"
        if not judgement:
            return Headline("warn", f"{subject}: no verdict", "give --reports for one")
        if judgement.verdict == REGRESSED:
            return Headline("bad", f"{subject}: {REGRESSED}", judgement.reason)
        is_good = judgement.verdict == PROMOTE and not faulty
        return Headline("good" if is_good else "warn", f"{subject}: {judgement.verdict}", judgement.reason)
    undone = manifest.undone[0] if manifest.undone else ""
    left = sum(kind.releases[undone] for kind in survey.classes.values())
    is_last = bool(change and change.action in ("withdraw", "rollback"))
    if undone and (left or is_last):
        reasons = (
            is_last and change and change.message,
            left and f"it still runs on {plural(left, 'host')}",
            errors,
        )
        title = f"{undone} was taken back, and {stable} is stable"
        return Headline("bad" if left else "warn", title, "; ".join(map(str, filter(None, reasons))))
    return Headline("warn" if faulty else "good", f"{stable} is stable, and there is no canary", errors)


def manifest_cautions(manifest: Manifest, now: float) -> Iterator[str]:
    if manifest.expires.timestamp() <= now:
        yield "the manifest has expired, so no host adopts anything: run `fleet renew`"
    signed = manifest.change and manifest.change.time
    if signed and (lead := signed.timestamp() - now) > CLOCK_SKEW:
        yield f"the publisher's clock was {format_age(lead)} ahead of this machine's when it signed"


def report_cautions(survey: Survey) -> Iterator[str]:
    if unusable := survey.unusable:
        counts = describe_unusable(unusable)
        yield f"unusable reports: {counts}; `status --hosts` names them, and `retire` forgets a host"
    if unusable[WRONG_CLOCK] > survey.hosts:
        yield "most reports are from the future, so this machine's clock may be behind"
    elif unusable[STALE] and not survey.hosts:
        yield "every report is stale, so this machine's clock may be ahead"
