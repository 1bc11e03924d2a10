"""How each of a publisher's commands changes the manifest. Pure."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from policy_engine.errors import FleetError
from policy_engine.fleet.manifest import Change, Manifest, Release

_MOST_ROLLBACKS = 100


def make_stable(manifest: Manifest, release: Release) -> Manifest:
    earlier = (manifest.stable.name, *manifest.earlier)[:_MOST_ROLLBACKS]
    return replace(manifest, stable=release, canary=None, earlier=earlier)


def promote(
    manifest: Manifest, share: float | None, matches: Sequence[str], within: Sequence[str], now: datetime
) -> Manifest:
    if (canary := manifest.canary) is None:
        raise FleetError(f"there is no canary to promote: {manifest.stable.name} goes to every host")
    if share is None and not matches and not within:
        return make_stable(manifest, canary.release)
    if (share is not None and share < canary.share) or (within and canary.share and not canary.within):
        message = f"{canary.release.name} goes to {canary.audience} already, and promoting only widens"
        raise FleetError(message, f"`fleet rollback --from {canary.release.name}` withdraws it")
    if within and not (share or canary.share):
        raise FleetError(f"{canary.release.name} has no share to take from those hosts", "add --canary")
    wider = replace(
        canary,
        share=share or canary.share,
        matches=tuple(dict.fromkeys([*canary.matches, *matches])),
        within=tuple(dict.fromkeys([*canary.within, *within])),
    )
    if wider == canary and canary.since and canary.since <= now:
        return manifest
    return replace(manifest, canary=replace(wider, since=now))


def mismatch(manifest: Manifest, name: str, verb: str) -> FleetError:
    canary = f"{manifest.canary.release.name} is the canary" if manifest.canary else "there is no canary"
    message = f"{name} was not {verb}: {manifest.stable.name} is stable, and {canary}"
    return FleetError(message, "`fleet history` shows what has happened")


def rollback_target(manifest: Manifest) -> str:
    if manifest.canary:
        return manifest.stable.name
    if not manifest.earlier:
        raise FleetError(f"no release came before {manifest.stable.name}", "name one with --to")
    return manifest.earlier[0]


def roll_back(manifest: Manifest, release: Release) -> Manifest:
    """Make a release stable again. What is rolled back is dropped, so that no rollback returns to it."""
    earlier, dropped = manifest.earlier, [manifest.newest.name, manifest.stable.name]
    if release.name in earlier:
        place = earlier.index(release.name)
        dropped += earlier[:place]
        earlier = earlier[place + 1 :]
    undone = [name for name in dict.fromkeys([*dropped, *manifest.undone]) if name != release.name]
    return replace(
        manifest, stable=release, canary=None, earlier=earlier, undone=tuple(undone[:_MOST_ROLLBACKS])
    )


def doubt_about(manifest: Manifest, name: str) -> str | None:
    """Return why a rollback to this release may not be a return to something good."""
    if name == manifest.stable.name or name in manifest.earlier:
        return None
    if name == manifest.newest.name:
        return "has only been a canary"
    if name in manifest.undone:
        return "was withdrawn or rolled back"
    return "is not among the earlier stable releases: it may have been only a canary, or been taken back"


def change_between(before: Manifest | None, after: Manifest) -> Change | None:
    """Return what was done, as far as two manifests in a row show it."""
    if after.newest.name == f"r{after.sequence}":
        return Change("publish", after.newest.name)
    if before is None:
        return None
    if after.stable != before.stable:
        is_promoted = after.stable == before.newest and after.earlier[:1] == (before.stable.name,)
        return Change("promote", after.stable.name) if is_promoted else Change("rollback", before.stable.name)
    if after.paused != before.paused:
        return Change("pause" if after.paused else "resume", after.newest.name if after.canary else None)
    if after.canary == before.canary:
        return Change("renew")
    return Change("widen" if after.canary else "withdraw", before.newest.name)


def is_due_for_renewal(manifest: Manifest, now: datetime, lifetime: timedelta) -> bool:
    """Return whether half of its life is over. `lifetime` stands for that of one which does not tell."""
    if manifest.change and manifest.change.time:
        lifetime = manifest.expires - min(now, manifest.change.time)
    return manifest.expires - now < lifetime / 2
