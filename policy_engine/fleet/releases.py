"""Reads the policy of a published release, with the checks that a host makes."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from securesystemslib.signer import Key

from policy_engine.errors import FleetError
from policy_engine.fleet import contents, trust
from policy_engine.fleet.manifest import MAX_MANIFEST_BYTES, Manifest, Release
from policy_engine.fleet.publisher import download, fetch_manifest
from policy_engine.fleet.storage import Storage
from policy_engine.policy.types import Policy
from policy_engine.types.declarations import Vocabulary


def published_policies(
    names: Sequence[str], storage: Storage, keys: Sequence[Key], vocabulary: Vocabulary
) -> dict[str, Policy]:
    """By name: `stable`, `canary` or rN. All come from one manifest."""
    manifest, offered = fetch_manifest(storage, keys)
    trust.check_fresh(manifest, offered, trust.Seen(), 0, datetime.now(UTC))
    releases = {name: _find(name.lower(), manifest, storage, keys) for name in names}
    return {
        name: contents.load_release(release.name, download(storage, release), vocabulary)
        for name, release in releases.items()
    }


def _find(name: str, manifest: Manifest, storage: Storage, keys: Sequence[Key]) -> Release:
    release = _offered(manifest).get(name)
    is_numbered = re.fullmatch(r"r[0-9]+", name)
    if (
        not release
        and is_numbered
        and (signed := storage.read(f"history/{name[1:]}.json", MAX_MANIFEST_BYTES))
    ):
        release = _offered(trust.verify(signed.data, keys)[0]).get(name)
    if release is None:
        missing = f"release {name}" if is_numbered else name
        raise FleetError(f"the store {storage.name} has no {missing}", f"{manifest.stable.name} is stable")
    return release


def _offered(manifest: Manifest) -> dict[str, Release]:
    roles = {"stable": manifest.stable} | ({"canary": manifest.canary.release} if manifest.canary else {})
    return roles | {each.name: each for each in roles.values()}
