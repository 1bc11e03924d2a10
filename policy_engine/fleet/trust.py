"""Signs manifests, and decides whether to believe one. No I/O."""

import contextlib
import json
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import Error
from securesystemslib.signer import Key, Signer

from policy_engine.errors import FleetError, PolicyEngineError
from policy_engine.fleet.manifest import Manifest, read_manifest, sha256

PAYLOAD_TYPE = "application/vnd.ort-policy.manifest+json"
_MEND = "to mend a damaged store, delete manifest.json and publish again"


class Verified(NamedTuple):
    """A manifest that a trusted key has signed."""

    manifest: Manifest
    digest: str
    key_ids: tuple[str, ...]  # of the trusted keys whose signatures hold


class Seen(NamedTuple):
    """The newest manifest that a host has accepted."""

    sequence: int = 0
    digest: str | None = None
    epoch: int = 0
    floor: int = 0  # the highest sequence that it accepted in an earlier epoch


def sign(payload: bytes, *signers: Signer) -> bytes:
    envelope = Envelope(payload, PAYLOAD_TYPE, {})
    for signer in signers:
        key = signer.public_key
        try:
            signature = envelope.sign(signer)
        except PolicyEngineError:
            raise
        except Exception as error:  # each KMS and HSM has errors of its own
            cause = f"{type(error).__name__} {error}".strip()
            raise PolicyEngineError(f"the key {key.keyid[:8]} could not sign: {cause}") from None
        try:
            key.verify_signature(signature, envelope.pae())
        except Error:
            message = f"the signature does not fit the public key {key.keyid[:8]}, so hosts would refuse it"
            raise PolicyEngineError(message, f"name the signer's own public key, for {key.scheme}") from None
    return json.dumps(envelope.to_dict()).encode()


def verify(signed: bytes, keys: Sequence[Key]) -> Verified:
    try:
        envelope = Envelope.from_dict(json.loads(signed))
        if envelope.payload_type != PAYLOAD_TYPE:
            raise ValueError
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        help = f"check the store's URL; {_MEND}"
        raise FleetError("the manifest is not a signed manifest of ort-policy", help) from None
    signers: dict[str, Key] = {}
    for key in keys:
        with contextlib.suppress(Error):
            signers |= envelope.verify([key], threshold=1)
    if signers:
        return Verified(read_manifest(envelope.payload), sha256(envelope.payload), tuple(signers))
    if any(key.keyid in envelope.signatures for key in keys):
        raise FleetError("the manifest's signature is bad: it was changed after signing", _MEND)
    help = "if the key was rotated, add its .pub with --trust"
    raise FleetError("the manifest has no signature by a trusted key", help)


def check_fresh(verified: Verified, seen: Seen, minimum: int, now: datetime) -> Seen:
    """Refuse a replayed or expired manifest, or return what the host has seen once it accepts this one."""
    manifest = verified.manifest
    offered = Seen(manifest.sequence, verified.digest, manifest.epoch)
    if offered.sequence < minimum:
        message = f"the manifest's sequence {offered.sequence} is below the minimum {minimum}"
        raise FleetError(message, _outrank(minimum - 1))
    if 0 < offered.epoch < seen.epoch:
        highest = max(offered.sequence, seen.sequence)
        raise FleetError(
            "the manifest is replayed: it is from an older store than the one that this host follows",
            f"a cache may be stale; {_outrank(highest)}",
        )
    # A host that has lost its state knows only a sequence, so no epoch can be shown to be a later one.
    if offered.epoch > seen.epoch and seen.digest:
        floor = max(seen.floor, seen.sequence) if offered.digest != seen.digest else seen.floor
    else:
        floor = seen.floor
        _check_sequence(offered, seen)
    if now >= manifest.expires:
        message = f"the manifest expired on {manifest.expires:%Y-%m-%d %H:%M} UTC"
        raise FleetError(message, "run `fleet renew`, and check the publisher's clock and this host's")
    return offered._replace(epoch=max(offered.epoch, seen.epoch), floor=floor)


def _check_sequence(offered: Seen, seen: Seen) -> None:
    # A manifest without an epoch may be of any store that the host has known.
    highest = seen.sequence if offered.epoch else max(seen.sequence, seen.floor)
    if offered.sequence < highest:
        message = f"the manifest is replayed: its sequence {offered.sequence} is older than {highest}"
        raise FleetError(
            message, f"a cache may be stale; to go back, use `fleet rollback`; {_outrank(highest)}"
        )
    if offered.sequence == highest and seen.digest not in (None, offered.digest):
        raise FleetError(f"the sequence {highest} is reused for another manifest", "run `fleet renew`")


def _outrank(sequence: int) -> str:
    return f"if the store was lost, restored or swapped, run `fleet renew --min-sequence {sequence + 1}`"
