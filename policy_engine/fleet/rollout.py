"""How each of a publisher's commands changes the manifest. Pure."""

from collections.abc import Sequence

from policy_engine.errors import FleetError
from policy_engine.fleet.manifest import Canary, Manifest, Release

_MOST_ROLLBACKS = 100


def make_stable(manifest: Manifest, release: Release) -> Manifest:
    earlier = (manifest.stable.name, *manifest.earlier)[:_MOST_ROLLBACKS]
    return manifest._replace(stable=release, canary=None, earlier=earlier)


def promote(manifest: Manifest, share: float | None, matches: Sequence[str]) -> Manifest:
    if (canary := manifest.canary) is None:
        raise FleetError(f"there is no canary to promote: {manifest.stable.name} goes to every host")
    if share is None and not matches:
        return make_stable(manifest, canary.release)
    if share is not None and share < canary.share:
        message = f"{canary.release.name} goes to {canary.share * 100:g}% already, and promoting only widens"
        raise FleetError(message, "`fleet rollback` withdraws it")
    wider = Canary(canary.release, share or canary.share, tuple(dict.fromkeys([*canary.matches, *matches])))
    return manifest._replace(canary=wider)


def rollback_target(manifest: Manifest) -> str:
    if manifest.canary:
        return manifest.stable.name
    if not manifest.earlier:
        raise FleetError(f"no release came before {manifest.stable.name}", "name one with --to")
    return manifest.earlier[0]


def roll_back(manifest: Manifest, release: Release) -> Manifest:
    """What is rolled back is dropped, so that a second rollback never returns to it."""
    earlier = manifest.earlier
    if release.name in earlier:
        earlier = earlier[earlier.index(release.name) + 1 :]
    return manifest._replace(stable=release, canary=None, earlier=earlier)
