"""A folder, an HTTP server or S3, with every read bounded in size and in time."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

import filelock
import obstore
from obstore import exceptions
from obstore.store import HTTPStore, LocalStore, S3Store

from policy_engine.errors import FleetError, PolicyEngineError
from policy_engine.probing.guard import run_guarded

T = TypeVar("T")
MANIFEST = "manifest.json"
_READERS = 16


class Damaged(FleetError):
    """The store answered, with something other than was signed."""


class Oversized(Damaged):
    pass


class Fetched(NamedTuple):
    data: bytes
    tag: str | None


class Storage:
    def __init__(self, url: str, timeout: float, create: bool = False) -> None:
        self.name = re.sub(r"//[^/]*@", "//", url).partition("?")[0]  # without credentials, for messages
        try:
            parts = urlsplit(url)
        except ValueError as error:
            raise PolicyEngineError(f"{self.name!r} is not a URL: {error}") from None
        self._scheme = parts.scheme if "://" in url else "file"
        self._folder = url2pathname(parts.path) if parts.scheme == "file" else url
        self._timeout = timeout
        self._spent = 0.0
        if self._scheme not in ("file", "http", "https", "s3") or not url:
            raise PolicyEngineError(
                f"{self.name!r} is not a store", "give a folder, or a URL: http, https or s3"
            )
        self._store: Any = self._in_time("open", lambda: self._open(url, create))

    def read(self, path: str, limit: int) -> Fetched | None:
        return self._in_time(f"read {path} from", lambda: self._read(path, limit))

    def write(self, path: str, data: bytes) -> None:
        self._in_time(f"write {path} to", lambda: obstore.put(self._store, path, data, use_multipart=False))

    def check_conditional(self) -> None:
        if self._scheme.startswith("http"):
            raise PolicyEngineError("HTTP has no safe write", "publish to the folder or the bucket behind it")

    def replace(self, path: str, data: bytes, expected: Fetched | None) -> None:
        """Only if it is still as it was read."""

        def swap() -> bool:
            if self._scheme == "file":  # a file system has no conditional rename
                with filelock.FileLock(os.path.join(self._folder, ".publishing.lock"), mode=0o666):
                    if unchanged := self._read(path, len(data) + 2**30) == expected:
                        obstore.put(self._store, path, data, use_multipart=False)
                    return unchanged
            with contextlib.suppress(exceptions.PreconditionError, exceptions.AlreadyExistsError):
                obstore.put(self._store, path, data, mode={"e_tag": expected.tag} if expected else "create")
                return True
            return False

        if not self._in_time(f"write {path} to", swap):
            help = "look at `fleet status`, then run this again"
            raise FleetError("another publisher changed the store meanwhile, so nothing was published", help)

    def names(self, folder: str) -> list[str]:
        listing = obstore.list(self._store, folder)
        return self._in_time("list", lambda: [each["path"] for chunk in listing for each in chunk])

    def read_all(self, suffix: str, limit: int) -> Iterator[tuple[str, bytes | None]]:
        """Every such file, or None for one over the limit. Only each request is bounded in time."""

        def fetch(path: str) -> tuple[str, bytes | None]:
            with contextlib.suppress(Oversized):
                return path, fetched.data if (fetched := self._read(path, limit)) else None
            return path, None

        with self._explained("list and read"), ThreadPoolExecutor(_READERS) as pool:
            for chunk in obstore.list(self._store, chunk_size=1000):
                paths = [each["path"] for each in chunk if each["path"].endswith(suffix)]
                yield from (map if self._scheme == "file" else pool.map)(fetch, paths)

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
        return (S3Store if self._scheme == "s3" else HTTPStore).from_url(url, **options)

    def _read(self, path: str, limit: int) -> Fetched | None:
        try:
            reply = obstore.get(self._store, path)
        except FileNotFoundError:
            return None
        tag, size, data = reply.meta["e_tag"], reply.meta["size"], bytearray()
        for chunk in reply.stream(2**16) if size <= limit else ():
            data += chunk
            if len(data) > limit:
                break
        if max(size, len(data)) > limit:
            raise Oversized(f"{path} in {self.name} is oversized: the limit is {limit} bytes")
        return Fetched(bytes(data), tag)

    def _in_time(self, action: str, call: Callable[[], T]) -> T:
        """The calls share one timeout, and it covers a mount that hangs too."""

        def attempt() -> T | FleetError:
            try:
                with self._explained(action):
                    return call()
            except FleetError as error:
                return error

        started = time.monotonic()
        result: T
        result, failure = run_guarded(attempt, self._timeout - self._spent)
        self._spent += time.monotonic() - started
        if failure:
            cause = f"timed out after {self._timeout:g} s" if self._spent >= self._timeout else failure
            raise FleetError(f"cannot {action} the store {self.name}: {cause}")
        if isinstance(result, FleetError):
            raise result
        return result

    @contextlib.contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, OSError, ValueError) as error:
            summary, _, details = str(error).partition("\n")
            causes = re.findall(r'message: "([^"]*)"', details)
            cause = re.sub(r"//[^/ ]*@", "//", ": ".join([summary[:300], *causes[-1:]]))
            raise FleetError(f"cannot {action} the store {self.name}: {cause}") from None
