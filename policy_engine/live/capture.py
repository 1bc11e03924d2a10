"""What a session does under `ort-policy learn`, written as it happens, since a process may just end."""

import contextlib
import os
import pickle
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from policy_engine import log
from policy_engine.cache.digests import digest_bytes
from policy_engine.live.controller import Governor
from policy_engine.live.sampler import Samples, size_class
from policy_engine.model.watched_files import Watched
from policy_engine.resolver.request import Request
from policy_engine.runtime.ort import import_ort
from policy_engine.version import VERSION

_LARGEST_COPY = 2**30  # bytes of a model that is copied in case its file goes


class Opened(NamedTuple):
    """A session as it was opened."""

    name: str
    model_id: str
    path: str | None  # None for a model given as bytes
    software: str
    process: int
    engine: bytes = b""  # pickled, since other software may not be able to load it
    request: Request | None = None  # its model is the path of the copy
    files: tuple[Watched, ...] = ()


class Journal:
    """One session's folder. Forked processes share it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def ran(self, size: int, seconds: float, sample: Mapping[str, Any] | None) -> None:
        with open(self._folder / "runs", "ab") as runs:
            runs.write(bytes([size_class(size)]))
        if sample is not None:
            feed = {
                name: each.numpy() if hasattr(each, "is_tensor") else each for name, each in sample.items()
            }
            self._write(f"{time.time_ns()}-{os.getpid()}.sample", (feed, size, seconds))

    def fixed(self, reason: str) -> None:
        with contextlib.suppress(OSError):
            self._write("fixed", reason)

    @property
    def opened(self) -> Opened:
        opened: Opened = self._read("opened")
        return opened

    @property
    def why_fixed(self) -> str | None:
        return self._read("fixed") if (self._folder / "fixed").exists() else None

    @property
    def traffic(self) -> Counter[int]:
        """Its runs by size class."""
        return Counter((self._folder / "runs").read_bytes() if (self._folder / "runs").exists() else b"")

    def replay(self, samples: Samples) -> None:
        samples.traffic.update(self.traffic)
        for file in sorted(self._folder.glob("*.sample")):
            samples.offer(*self._read(file.name))

    def _read(self, name: str) -> Any:
        return pickle.loads((self._folder / name).read_bytes())

    def _write(self, name: str, content: object) -> None:
        with _whole(self._folder / name) as partial, open(partial, "wb") as file:
            pickle.dump(content, file)


def start_journal(governor: Governor, root: str) -> None:
    """Have a session write what it does, in place of being tuned. A fault costs only the learning."""
    server, model = governor.server, governor.server.asked.model
    try:
        journal = Journal(Path(tempfile.mkdtemp(prefix=f"{time.time_ns()}-", dir=root)))
        path = None if isinstance(model, bytes) else os.path.abspath(model)
        opened = Opened(server.name, governor.model_id, path, software(), os.getpid())
        if server.is_fixed:
            journal.fixed(server.why_fixed)
        else:
            request = governor.request()._replace(model=_copy(model, server.files, Path(root)))
            opened = opened._replace(
                engine=pickle.dumps(governor.engine), request=request, files=server.files
            )
        journal._write("opened", opened)
        server.observer = journal
    except Exception as error:
        log.caution(f"{server.name} cannot be learned: {error}")


def journals(root: str) -> list[Journal]:
    """Return those of all processes, in the order of opening."""
    return [Journal(file.parent) for file in sorted(Path(root).glob("*/opened"))]


def software() -> str:
    ort = import_ort()
    return f"ort-policy {VERSION} with {getattr(ort, 'package_name', 'onnxruntime')} {ort.__version__}"


def _copy(model: str | bytes, files: tuple[Watched, ...], root: Path) -> str:
    """Return the path of a model's copy, which is made once. A file's copy may be missing."""
    if isinstance(model, bytes):
        if not (copy := root / f"{digest_bytes(model)}.onnx").exists():
            with _whole(copy) as partial:
                Path(partial).write_bytes(model)
    elif not (copy := root / (files[0].digest + Path(model).suffix)).exists():
        with contextlib.suppress(OSError):
            if os.path.getsize(model) <= _LARGEST_COPY:
                with _whole(copy) as partial:
                    shutil.copyfile(model, partial)
    return str(copy)


@contextlib.contextmanager
def _whole(path: Path) -> Iterator[str]:
    """Yield a file to write, which takes the name once it is complete."""
    descriptor, partial = tempfile.mkstemp(dir=path.parent)
    os.close(descriptor)
    try:
        yield partial
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
