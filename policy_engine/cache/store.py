"""The cache folders: all are read, the first writable one is written. No failure here stops a start."""

import contextlib
import json
import os
import stat
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from policy_engine import log

FORMAT = 1
SUBFOLDER = "ort-policy"
TEMPORARY = ".tmp"
ENTRIES = "memos"  # the folder of cache entries
_MOST_IN_MEMORY = 256
_LARGEST_FILE = 16 * 2**20


class Stored(NamedTuple):
    """One file of a cache."""

    root: str
    path: str
    content: dict[str, Any]


class Store:
    """The JSON files in a list of cache folders."""

    def __init__(self, folders: Sequence[str]) -> None:
        self.folders = tuple(folders)
        self.distrusted: dict[str, str] = {}  # the folders that it has ignored, each with the reason
        self._warned = False
        self._entries: dict[str, dict[str, Any]] = {}
        self._unsaved: set[str] = set()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.folders,)

    @property
    def roots(self) -> list[str]:
        """The engine's own subfolders that exist and can be trusted."""
        roots = [os.path.join(folder, SUBFOLDER) for folder in self.folders]
        return [root for root in roots if self._is_trusted(root)]

    def writable_root(self) -> str | None:
        for folder in self.folders:
            root = os.path.join(folder, SUBFOLDER)
            with contextlib.suppress(OSError):
                os.makedirs(root, 0o755, exist_ok=True)
                if self._is_trusted(root) and os.access(root, os.W_OK | os.X_OK):
                    return root
        return None

    def read(self, name: str) -> Iterator[Stored]:
        """Every sound copy of one file."""
        for root in self.roots:
            path = os.path.join(root, name)
            if (content := read_file(path)) is not None:
                yield Stored(root, path, content)

    def names(self, folder: str) -> list[str]:
        return sorted({name for root in self.roots for name in list_folder(os.path.join(root, folder))})

    def read_folder(self, folder: str) -> Iterator[Stored]:
        for name in self.names(folder):
            if name.endswith(".json"):
                yield from self.read(os.path.join(folder, name))

    def write(self, name: str, content: dict[str, Any], quiet: bool = False) -> bool:
        root = self.writable_root()
        try:
            if root is None:
                raise OSError(0, "no cache folder is writable")
            make_folders(root, os.path.dirname(name))
            _write_file(os.path.join(root, name), content)
        except OSError as error:
            if not quiet:
                self.warn_unwritable(error)
            return False
        return True

    def warn_unwritable(self, error: OSError) -> None:
        if not self._warned:
            self._warned = True
            log.warn(
                f"cannot write to the cache ({', '.join(self.folders) or 'there is no home folder'}): "
                f"{error.strerror}. Set cache_dir or ORT_POLICY_CACHE_DIR, or each start does its work again"
            )

    def get(self, key: str) -> dict[str, Any] | None:
        """Return a cache entry: a result that only saves time, such as a file's hash."""
        with self._lock:
            if key in self._entries:
                return self._entries[key]
        for stored in self.read(_entry_name(key)):
            with self._lock:
                keep_newest(self._entries, key, stored.content)
            return stored.content
        return None

    def put(self, key: str, content: dict[str, Any]) -> None:
        """Hold an entry until `flush`, so that a call which fails leaves nothing in the cache."""
        with self._lock:
            keep_newest(self._entries, key, content)
            self._unsaved.add(key)

    def entries(self) -> dict[str, dict[str, Any]]:
        with self._lock:
            return dict(self._entries)

    def flush(self) -> None:
        with self._lock:
            pending = {key: self._entries[key] for key in self._unsaved if key in self._entries}
            self._unsaved.clear()
        for key, content in pending.items():
            self.write(_entry_name(key), content, quiet=True)

    def _is_trusted(self, root: str) -> bool:
        """Compiled models are code, and a mounted volume is often open to all."""
        try:
            link, folder = os.lstat(root), os.stat(root)
        except OSError:
            return False
        if not hasattr(os, "geteuid"):
            return True
        if folder.st_mode & stat.S_IWOTH:
            fault = "anyone can write to it; if you trust it, run chmod o-w or mount it with mode 0755"
        elif {link.st_uid, folder.st_uid} - {0, os.geteuid()}:
            fault = "it belongs to neither this user nor root"
        else:
            return True
        if root not in self.distrusted:
            self.distrusted[root] = fault
            log.warn(f"ignoring the cache {root}: {fault}")
        return False


def keep_newest(held: dict[Any, Any], key: object, value: object) -> None:
    """Put a value in a dict that holds only so many of the newest."""
    held.pop(key, None)
    held[key] = value
    if len(held) > _MOST_IN_MEMORY:
        del held[next(iter(held))]


def read_file(path: str) -> dict[str, Any] | None:
    """None where the file is absent, damaged or of another format."""
    try:
        document = json.loads(peek(path))
        content: dict[str, Any] = document["content"]
        sound = document["version"] == FORMAT and document["crc32"] == _checksum(content)
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None
    return content if sound else None


def peek(path: str) -> bytes:
    """As much of a file as any of the engine's own documents could hold."""
    with open(path, "rb") as file:
        return file.read(_LARGEST_FILE)


def files_under(folder: str) -> list[str]:
    """The regular files at any depth, by relative path. No link inside the folder is followed."""
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return [
        os.path.relpath(path, folder) for path in paths if os.path.isfile(path) and not os.path.islink(path)
    ]


def list_folder(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def modified(path: str) -> float:
    try:
        return os.path.getmtime(path)
    except OSError:
        return time.time()


def make_folders(root: str, relative: str) -> str:
    """Unlike os.makedirs, this closes every level to others whatever the umask."""
    for part in relative.split(os.sep):
        root = os.path.join(root, part)
        with contextlib.suppress(FileExistsError):
            os.mkdir(root, 0o755)
    return root


def remove(path: str) -> None:
    """A file, or a folder with all in it: only for what the caller made. Live sessions keep their files."""
    import shutil  # not at the top: it loads three compression libraries

    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            os.unlink(path)


def remove_files(folder: str, names: Iterable[str]) -> None:
    """Those files of a folder, and the folder too unless something else is in it."""
    if os.path.islink(folder):
        return
    for name in set(names).intersection(files_under(folder)):
        remove(os.path.join(folder, name))
    for parent, _, _ in os.walk(folder, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(parent)


def _write_file(path: str, content: dict[str, Any]) -> None:
    document = json.dumps({"version": FORMAT, "crc32": _checksum(content), "content": content}, indent=1)
    temporary = f"{path}.{os.urandom(6).hex()}{TEMPORARY}"
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb") as file:
            file.write(document.encode())
        # No fsync: after a power cut the checksum makes a torn file a miss.
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def _entry_name(key: str) -> str:
    return os.path.join(ENTRIES, f"{key}.json")
