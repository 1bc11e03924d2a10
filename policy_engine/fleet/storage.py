"""A folder, an HTTP server or S3, with every read bounded in size and in time."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

import filelock
import obstore
from obstore import exceptions
from obstore.store import HTTPStore, LocalStore, S3Store

from policy_engine import log
from policy_engine.errors import FleetError, PolicyEngineError
from policy_engine.fleet.web import Site
from policy_engine.registry.guard import run_all_guarded

T = TypeVar("T")
_READERS = 16
_BATCH = 256  # files
_PROBE = "files/conditional-write-probe"
_CLOCK_PROBE = "files/clock-probe"
_ATTEMPTS = 3
_SECRETS = r"(?s)(?<=//)[^/]*@|^[^/\\]*:[^/\\]*@|[?#].*"  # in a URL, even one whose scheme was forgotten
# Without one of these, obstore asks the machine's metadata service.
_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_SKIP_SIGNATURE",
)


class Damaged(FleetError):
    """The store answered, with something other than was signed."""


class Oversized(Damaged):
    """A file is larger than its reader allows."""


class Conflict(FleetError):
    """A conditional write lost to another writer."""


class Fetched(NamedTuple):
    """A file, and the tag by which a conditional write names this version of it."""

    data: bytes
    tag: str | None
    modified: float | None = None  # by the store's clock


class Storage:
    """The files at a URL."""

    def __init__(self, url: str, timeout: float, create: bool = False) -> None:
        self.name = re.sub(_SECRETS, "", url)  # for messages
        try:
            parts = urlsplit(url)
            _ = parts.port  # a password with a bare / or # is taken for one
        except ValueError:
            shown = re.sub(_SECRETS, "", re.sub(r"//.*@", "//", url))
            help = "check its host and port, and percent-encode a password's special characters"
            raise PolicyEngineError(f"{shown!r} is not a URL", help) from None
        self._scheme = parts.scheme if "://" in url else "file"
        self._folder = url2pathname(parts.path) if parts.scheme == "file" else url
        self._timeout = timeout
        self._spent = 0.0
        if self._scheme not in ("file", "http", "https", "s3") or not url:
            raise PolicyEngineError(
                f"{self.name!r} is not a store", "give a folder, or a URL: http, https or s3"
            )
        self.is_http = self._scheme.startswith("http")  # which has no listing and no conditional write
        if self._scheme == "s3":
            _check_credentials()
        self._site = Site.of(url) if self.is_http else None
        self._store: Any = self._in_time("open", lambda: self._open(url, create))

    def read(self, path: str, limit: int) -> Fetched | None:
        return self._in_time(f"read {path} from", lambda: self._read(path, limit))

    def write(self, path: str, data: bytes) -> None:
        self._in_time(f"write {path} to", lambda: obstore.put(self._store, path, data, use_multipart=False))

    def replace(self, path: str, data: bytes, expected: Fetched | None) -> None:
        """Write a file only if it is still as it was read. Raises Conflict."""
        swap = self._swap_file if self._scheme == "file" else self._swap_object
        if not self._in_time(f"write {path} to", lambda: swap(path, data, expected)):
            help = "look at `fleet status`, then run this again"
            raise Conflict("another publisher changed the store meanwhile, so nothing was published", help)

    def remove(self, path: str) -> None:
        self._in_time(f"remove {path} from", lambda: obstore.delete(self._store, path))

    def has(self, path: str) -> bool:
        return self._in_time(f"read {path} from", lambda: self._read_object(path, 1)) is not None

    def clock_skew(self) -> float:
        """Return the seconds by which this machine's clock is ahead of the store's."""
        self.write(_CLOCK_PROBE, b"probe")
        probe = self.read(_CLOCK_PROBE, 16)
        return time.time() - probe.modified if probe and probe.modified else 0.0

    def names(self, folder: str) -> list[str]:
        listing = obstore.list(self._store, folder)
        return self._in_time("list", lambda: [file["path"] for chunk in listing for file in chunk])

    def read_all(self, suffix: str, limit: int) -> Iterator[tuple[str, bytes | None]]:
        """Yield every such file, or None for one over the limit. Each batch has the timeout to itself."""

        def fetch(path: str) -> tuple[str, bytes | None]:
            with contextlib.suppress(Oversized):
                return path, fetched.data if (fetched := self._read(path, limit)) else None
            return path, None

        def fetch_all(paths: list[str]) -> list[tuple[str, bytes | None]]:
            return list(map(fetch, paths))

        listing = obstore.list(self._store, chunk_size=_BATCH)
        readers = 1 if self._scheme == "file" else _READERS
        while chunk := self._guarded("list", [lambda: next(listing, None)], self._timeout)[0]:
            paths = [file["path"] for file in chunk if file["path"].endswith(suffix)]
            shares = [partial(fetch_all, paths[first::readers]) for first in range(readers)]
            for share in self._guarded("read", shares, self._timeout):
                yield from share

    def _swap_file(self, path: str, data: bytes, expected: Fetched | None) -> bool:
        """Compare and write under a lock, since a file system has no conditional rename."""
        with filelock.FileLock(os.path.join(self._folder, ".publishing.lock"), mode=0o666):
            if unchanged := self._read(path, len(data) + 2**30) == expected:
                obstore.put(self._store, path, data, use_multipart=False)
            return unchanged

    def _swap_object(self, path: str, data: bytes, expected: Fetched | None) -> bool:
        def held() -> bytes | None:
            fetched = self._read(path, len(data) + 2**30)
            return fetched.data if fetched else None

        before = expected.data if expected else None
        mode: Any = {"e_tag": expected.tag} if expected else "create"
        if self._ignores("create" if expected is None else {"e_tag": '"0"'}):
            log.warn(f"{self.name} ignores conditional writes, so let only one publisher run at a time")
            if held() != before:
                return False
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                obstore.put(self._store, path, data, mode=mode, use_multipart=False)
                return True
            except exceptions.BaseError:
                # A write may land and its reply be lost. Its retry is then refused because of itself.
                if (now := held()) != before:
                    return now == data
                # Nothing changed, so a retry is safe. S3 asks for one with a 409, and obstore makes none
                # for a conditional write whose connection broke.
                if attempt == _ATTEMPTS:
                    raise
        return False

    def _ignores(self, unmet: Any) -> bool:
        """Whether the server takes a write whose condition is not met, as some that imitate S3 do."""
        with contextlib.suppress(exceptions.BaseError):
            obstore.put(self._store, _PROBE, b"probe", use_multipart=False)
            obstore.put(self._store, _PROBE, b"", mode=unmet, use_multipart=False)
            return True
        return False

    def _open(self, url: str, create: bool) -> object:
        if self._scheme == "file":
            if not create and not os.path.isdir(self._folder):
                raise FleetError(f"the store {self.name} is absent: there is no such folder")
            return LocalStore(os.path.abspath(self._folder), mkdir=create)
        options: dict[str, Any] = {
            # Signatures protect a release, so plain HTTP will do.
            "client_options": {"allow_http": True, "timeout": timedelta(seconds=self._timeout + 1)},
            "retry_config": {"max_retries": 2, "retry_timeout": timedelta(seconds=self._timeout)},
        }
        if self._site:
            options["client_options"]["default_headers"] = self._site.headers
            return HTTPStore.from_url(self._site.url, **options)
        return S3Store.from_url(url, **options)

    def _read(self, path: str, limit: int) -> Fetched | None:
        if self._site:
            data = self._site.get(path, limit + 1, self._timeout + 1)
            fetched = None if data is None else Fetched(data, None)
        else:
            fetched = self._read_object(path, limit + 1)
        if fetched and len(fetched.data) > limit:
            raise Oversized(f"{path} in {self.name} is oversized: the limit is {limit} bytes")
        return fetched

    def _read_object(self, path: str, enough: int) -> Fetched | None:
        try:
            reply = obstore.get(self._store, path)
        except FileNotFoundError:
            return None
        tag, modified, data = reply.meta["e_tag"], reply.meta["last_modified"].timestamp(), bytearray()
        for chunk in reply.stream(2**16):
            data += chunk
            if len(data) >= enough:
                break
        return Fetched(bytes(data), tag, modified)

    def _in_time(self, action: str, call: Callable[[], T]) -> T:
        """Make a call within what earlier ones have left of the timeout."""
        started = time.monotonic()
        try:
            return self._guarded(action, [call], self._timeout - self._spent)[0]
        finally:
            self._spent += time.monotonic() - started

    def _guarded(self, action: str, calls: Sequence[Callable[[], T]], seconds: float) -> list[T]:
        """Make calls side by side. The time limit covers a mount that hangs too."""

        def attempt(call: Callable[[], T]) -> T | FleetError:
            try:
                return call()
            except (exceptions.BaseError, OSError, ValueError) as error:
                return FleetError(f"cannot {action} the store {self.name}: {_cause(error)}")
            except FleetError as error:
                return error

        results = run_all_guarded([partial(attempt, call) for call in calls], seconds)
        for result in results:
            if result.failure:
                cause = f"timed out after {self._timeout:g} s" if result.overran else result.failure
                raise FleetError(f"cannot {action} the store {self.name}: {cause}")
            if isinstance(result.value, FleetError):
                raise result.value
        return [result.value for result in results]


def _check_credentials() -> None:
    """Refuse to act as the machine's own role where the variables ask for something else."""
    if any(map(os.environ.get, _CREDENTIALS)):
        return
    help = (
        'set AWS_ACCESS_KEY_ID and the rest, as eval "$(aws configure export-credentials --format env)" does'
    )
    if os.environ.get("AWS_PROFILE"):
        raise FleetError("AWS_PROFILE is set, but profiles and the files in ~/.aws are not read", help)
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        raise FleetError("there are no AWS credentials in the environment, and ~/.aws is not read", help)


def _cause(error: Exception) -> str:
    """Return the gist of an error, without the credentials of any URL in it."""
    summary, _, details = str(error).partition("\n")
    causes = re.findall(r'message: "([^"]*)"', details)
    return re.sub(r"(?<=//)[^/ ]*@|\?[^ ]+", "", ": ".join([summary[:300], *causes[-1:]]))
