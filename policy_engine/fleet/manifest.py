"""What a store offers, and to whom. Pure."""

import hashlib
import json
import posixpath
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from importlib import resources
from typing import Any, NamedTuple

from policy_engine.errors import FleetError
from policy_engine.policy.problems import quote
from policy_engine.policy.sources import RELEASE_FILE, ROOT_FILE

FORMAT = 1
MAX_MANIFEST_BYTES = 2**20
MAX_RELEASE_BYTES = 32 * 2**20


class Release(NamedTuple):
    name: str  # r<the sequence that published it>
    files: Mapping[str, str]  # SHA-256 by relative path

    @property
    def folder(self) -> str:
        """Its name on a host, where releases of another store may have been."""
        return f"{self.name}-{sha256(json.dumps(self.files, sort_keys=True).encode())[:12]}"


class Canary(NamedTuple):
    release: Release
    share: float
    matches: tuple[str, ...] = ()  # each the text of a policy's `match`; its hosts come on top of the share


class Manifest(NamedTuple):
    sequence: int
    expires: datetime
    stable: Release
    canary: Canary | None = None
    earlier: tuple[str, ...] = ()  # the stable releases that rollbacks return to, the last one first

    def release_for(self, host_id: str, fits: Callable[[str], bool]) -> Release:
        canary = self.canary
        if canary and (bucket(host_id, canary.release.name) < canary.share or any(map(fits, canary.matches))):
            return canary.release
        return self.stable

    def to_dict(self) -> dict[str, Any]:
        canary = self.canary and {**self.canary._asdict(), "release": self.canary.release._asdict()}
        written = {"expires": self.expires.isoformat(), "stable": self.stable._asdict(), "canary": canary}
        return {"version": FORMAT, **self._asdict(), **written}

    def __str__(self) -> str:
        text = f"Sequence {self.sequence}: {self.stable.name} is stable"
        if self.canary:
            text += f", and {self.canary.release.name} goes to {self.canary.share * 100:g}% of hosts"
            text += "".join(f" and to {match}" for match in self.canary.matches)
        return f"{text}; it expires on {self.expires:%Y-%m-%d %H:%M} UTC."


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def bucket(host_id: str, release: str) -> float:
    """In [0, 1). It changes with the release, so that the same hosts are not always first."""
    return int(sha256(f"{release}\0{host_id}".encode(errors="replace"))[:13], 16) / 16**13


def read_manifest(payload: bytes) -> Manifest:
    import jsonschema

    schema = json.loads(resources.files("policy_engine_schemas").joinpath("release.schema.json").read_bytes())
    try:
        data = json.loads(payload)
        if isinstance(data, dict) and isinstance(data.get("version"), int) and data["version"] > FORMAT:
            raise FleetError(f"the manifest has the newer format {data['version']}", "upgrade ort-policy")
        jsonschema.Draft202012Validator(schema).validate(data)
        expires = datetime.fromisoformat(data["expires"]).astimezone(UTC)
    except (ValueError, OverflowError, RecursionError, jsonschema.ValidationError) as error:
        raise FleetError(
            f"the manifest is malformed: {str(getattr(error, 'message', error))[:200]}"
        ) from None
    staged = data["canary"]
    canary = staged and Canary(_release(staged["release"]), staged["share"], tuple(staged["matches"]))
    return Manifest(data["sequence"], expires, _release(data["stable"]), canary, tuple(data["earlier"]))


def _release(data: Mapping[str, Any]) -> Release:
    for path in data["files"]:
        is_plain = path == posixpath.normpath(path) and not re.search(r"^/|^\.\.?(/|$)|[\\:\0]", path)
        if not is_plain or path.lower() == RELEASE_FILE:
            raise FleetError(f"the path {quote(path)} leaves the release {data['name']}, or is reserved")
    if ROOT_FILE not in data["files"]:
        raise FleetError(f"the release {data['name']} has no {ROOT_FILE}")
    return Release(data["name"], data["files"])
