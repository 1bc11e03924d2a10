"""Hashes of values and of files. A file is read again only when its size, inode or times change."""

import hashlib
import json
import os
import time
import zlib
from typing import Any, BinaryIO

from policy_engine.cache.store import Store

FileStat = tuple[int, int, int, int]
_CLOCK_TICK = 0.02  # file times advance in steps; this is above any step that is a fraction of a second
_COARSE_TICK = 2.0


def digest(*values: Any) -> str:
    """Return the hash of plain data."""
    return digest_bytes(json.dumps(values, sort_keys=True, default=sorted).encode())


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def file_stat(file: str | int, follow_symlinks: bool = True) -> FileStat:
    """Return the size, inode and times of a path or a descriptor."""
    status = os.stat(file, follow_symlinks=follow_symlinks)
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def short_id(model_digest: str) -> str:
    """Return the `model_id` that users see."""
    return model_digest[:8]


def digest_file(path: str, store: Store | None = None, fast: bool = False) -> str:
    """Return a file's hash. `fast` takes CRC32, which finds damage at a third of the cost."""
    before = file_stat(path)
    key = "file-" + digest(os.path.realpath(path), before, fast)
    if store and (entry := store.get(key)):
        return str(entry["digest"])
    settled = store and _is_settled(before)
    with open(path, "rb") as file:
        result = _crc32(file) if fast else hashlib.file_digest(file, "sha256").hexdigest()[:32]
        # By descriptor, since the name may have led to another file for a moment.
        if store and settled and file_stat(file.fileno())[:3] == before[:3] and file_stat(path) == before:
            store.put(key, {"digest": result})
    return result


def _crc32(file: BinaryIO) -> str:
    checksum = size = 0
    while chunk := file.read(2**18):
        checksum, size = zlib.crc32(chunk, checksum), size + len(chunk)
    return f"{size}:{checksum:08x}"


def _is_settled(file: FileStat) -> bool:
    """Return whether any later write would show in these times. One in the same clock tick would not."""
    changed = max(file[2:])
    age = time.time() - changed / 1e9
    if changed % 10**9 == 0:
        return abs(age) > _COARSE_TICK
    if abs(age) < _CLOCK_TICK:
        time.sleep(_CLOCK_TICK)
    return True
