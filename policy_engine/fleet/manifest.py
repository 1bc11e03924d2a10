"""The manifest: what a store offers, and to whom."""

import hashlib
import json
import posixpath
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from policy_engine.errors import FleetError
from policy_engine.policy.problems import quote
from policy_engine.policy.sources import RELEASE_FILE, ROOT_FILE

FORMAT = 1
MAX_MANIFEST_BYTES = 2**20
MAX_RELEASE_BYTES = 32 * 2**20
MAX_MESSAGE = 1000  # characters
CLOCK_SKEW = 900.0  # seconds by which the clocks of a store and its publishers may differ, as on S3

Name = Annotated[str, Meta(pattern=r"^r[0-9]{1,15}\Z")]
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
Share = Annotated[float, Meta(ge=0, le=1)]
Time = Annotated[datetime, Meta(tz=True)]


class Release(Struct, frozen=True):
    """A policy with the files that it includes."""

    name: Name  # r<the sequence that published it>
    files: dict[str, Digest]  # SHA-256 by relative path

    @property
    def folder(self) -> str:
        """Its name on a host, where releases of another store may have been."""
        return f"{self.name}-{sha256(json.dumps(self.files, sort_keys=True).encode())[:12]}"


class Canary(Struct, frozen=True):
    """A release that only some hosts get."""

    release: Release
    share: Share
    matches: tuple[str, ...] = ()  # each the text of a policy's `match`; its hosts come on top of the share
    within: tuple[str, ...] = ()  # the share is taken from the hosts that fit one of these, or else from all
    since: Time | None = None  # when it reached this width

    def reaches(self, host_id: str, fits: Callable[[str], bool]) -> bool:
        is_drawn = bucket(host_id, self.release.name) < self.share
        return (is_drawn and (not self.within or any(map(fits, self.within)))) or any(map(fits, self.matches))

    @property
    def audience(self) -> str:
        if self.matches and not (self.share or self.within):
            return f"the hosts that match {' or '.join(self.matches)}"
        among = f" within {' or '.join(self.within)}" if self.within else ""
        also = "".join(f" and to {match}" for match in self.matches)
        return f"{self.share * 100:g}% of hosts{among}{also}"


class Change(Struct, frozen=True):
    """The command that wrote a manifest."""

    action: str  # publish, widen, promote, withdraw, rollback, renew, pause or resume
    release: str | None = None  # the one that it gave out or took back
    time: Time | None = None
    user: str | None = None
    message: str | None = None


class Manifest(Struct, frozen=True):
    """What a publisher signs. schemas/release.schema.json describes its JSON."""

    sequence: Annotated[int, Meta(ge=1)]
    expires: Time
    stable: Release
    canary: Canary | None = None
    earlier: tuple[Name, ...] = ()  # the stable releases that rollbacks return to, the last one first
    undone: tuple[Name, ...] = ()  # the releases that were withdrawn or rolled back, the last one first
    epoch: int = 0  # when the store started afresh, in milliseconds since 1970; 0 if that is not known
    change: Change | None = None
    paused: bool = False  # `advance` neither widens nor promotes

    @property
    def offered(self) -> dict[str, Release]:
        return {self.stable.name: self.stable, self.newest.name: self.newest}

    @property
    def newest(self) -> Release:
        return self.canary.release if self.canary else self.stable

    @property
    def has_expired(self) -> bool:
        return self.expires <= datetime.now(UTC)

    def release_for(self, host_id: str, fits: Callable[[str], bool]) -> Release:
        return self.canary.release if self.canary and self.canary.reaches(host_id, fits) else self.stable

    def to_dict(self) -> dict[str, Any]:
        fields = msgspec.to_builtins(self, builtin_types=[datetime])
        return {"version": FORMAT, **json.loads(json.dumps(fields, default=datetime.isoformat))}

    def to_payload(self) -> bytes:
        data = self.to_dict()
        if self.canary and self.canary.within:  # a host that does not know `within` must stay outside
            data["canary"] |= {"share": 0, "share_within": self.canary.share}
        return json.dumps(data).encode()

    @property
    def summary(self) -> str:
        canary = f", and {self.canary.release.name} goes to {self.canary.audience}" if self.canary else ""
        return f"{self.stable.name} is stable{canary}" + (" (paused)" if self.paused else "")

    def __str__(self) -> str:
        return f"Sequence {self.sequence}: {self.summary}; it expires on {self.expires:%Y-%m-%d %H:%M} UTC."


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def bucket(host_id: str, release: str) -> float:
    """Return a host's place in [0, 1). It changes with the release, so that no host is always first."""
    return int(sha256(f"{release}\0{host_id}".encode(errors="replace"))[:13], 16) / 16**13


def read_manifest(payload: bytes) -> Manifest:
    try:
        data = json.loads(payload)
        if (version := data["version"]) != FORMAT:
            raise FleetError(f"the manifest has the newer format {version:d}", "upgrade ort-policy")
        if (canary := data["canary"]) and canary.get("within"):
            canary["share"] = canary.get("share_within", 0)
        manifest = msgspec.convert(data, Manifest)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, msgspec.MsgspecError) as error:
        raise FleetError(f"the manifest is malformed: {str(error)[:200]}") from None
    _check_paths(manifest.stable)
    _check_paths(manifest.newest)
    return manifest


def _check_paths(release: Release) -> None:
    for path in release.files:
        is_plain = path == posixpath.normpath(path) and not re.search(r"^/|^\.\.?(/|$)|[\\:\0]", path)
        if not is_plain or path.lower() == RELEASE_FILE:
            raise FleetError(f"the path {quote(path)} leaves the release {release.name}, or is reserved")
    if ROOT_FILE not in release.files:
        raise FleetError(f"the release {release.name} has no {ROOT_FILE}")
