"""Signs manifests, and decides whether to believe one. No I/O."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import Error
from securesystemslib.signer import Key, Signer

from policy_engine.errors import FleetError
from policy_engine.fleet.manifest import Manifest, read_manifest, sha256

PAYLOAD_TYPE = "application/vnd.ort-policy.manifest+json"
_MEND = "to mend a damaged store, delete manifest.json and publish again"


class Seen(NamedTuple):
    """The newest manifest that a host has accepted."""

    sequence: int = 0
    digest: str | None = None


def sign(payload: bytes, signer: Signer) -> bytes:
    envelope = Envelope(payload, PAYLOAD_TYPE, {})
    envelope.sign(signer)
    return json.dumps(envelope.to_dict()).encode()


def verify(signed: bytes, keys: Sequence[Key]) -> tuple[Manifest, Seen]:
    try:
        envelope = Envelope.from_dict(json.loads(signed))
        if envelope.payload_type != PAYLOAD_TYPE:
            raise ValueError
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise FleetError(
            "the manifest is not a signed manifest of ort-policy", f"check the store's URL; {_MEND}"
        ) from None
    try:
        envelope.verify(list(keys), threshold=1)
    except Error:
        if any(key.keyid in envelope.signatures for key in keys):
            raise FleetError("the manifest's signature is bad: it was changed after signing", _MEND) from None
        help = "if the key was rotated, add its .pub with --trust"
        raise FleetError("the manifest has no signature by a trusted key", help) from None
    manifest = read_manifest(envelope.payload)
    return manifest, Seen(manifest.sequence, sha256(envelope.payload))


def check_fresh(manifest: Manifest, offered: Seen, seen: Seen, minimum: int, now: datetime) -> None:
    if offered.sequence < minimum:
        raise FleetError(f"the manifest's sequence {offered.sequence} is below the minimum {minimum}")
    if offered.sequence < seen.sequence:
        message = f"the manifest is replayed: its sequence {offered.sequence} is older than {seen.sequence}"
        raise FleetError(message, "a cache may be stale; to go back, use `fleet rollback`")
    if offered.sequence == seen.sequence and seen.digest not in (None, offered.digest):
        raise FleetError(f"the sequence {seen.sequence} is reused for another manifest", "run `fleet renew`")
    if now >= manifest.expires:
        message = f"the manifest expired on {manifest.expires:%Y-%m-%d %H:%M} UTC"
        raise FleetError(message, "run `fleet renew`, or check this host's clock")
