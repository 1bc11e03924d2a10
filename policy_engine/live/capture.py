"""What a session does under `ort-policy learn`, written as it happens, since a process may just end."""

import contextlib
import os
import pickle
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any, NamedTuple

from policy_engine import log
from policy_engine.cache.digests import digest_bytes
from policy_engine.cache.staging import spare_disk
from policy_engine.live.controller import Controller
from policy_engine.live.sample_demand import most_samples
from policy_engine.live.sampler import Samples, copy_feed, size_class
from policy_engine.model.watched_files import WatchedFile
from policy_engine.resolver.request import Request
from policy_engine.runtime.ort import import_ort
from policy_engine.version import VERSION

_MAILBOX = "mailbox"  # the file that says where `learn` receives models
_LARGEST_COPY = 2**30  # bytes of a model that is copied in case its file goes


class Opened(NamedTuple):
    """A session as it was opened."""

    name: str
    model_id: str
    path: str | None  # None for a model given as bytes
    software: str
    process: int
    resolver: bytes = b""  # pickled, since other software may not be able to load it
    request: Request | None = None  # its model is the name of the copy
    files: tuple[WatchedFile, ...] = ()


class Capture:
    """One session's folder. Forked processes share it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def begin(self, opened: Opened) -> None:
        self._write("opened", opened)

    def ran(self, size: int, seconds: float, sample: Mapping[str, Any] | None) -> None:
        with open(self._folder / "runs", "ab") as runs:
            runs.write(bytes([size_class(size)]))
        if sample is not None:
            self._write(f"{time.time_ns()}-{os.getpid()}.sample", (copy_feed(sample), size, seconds))

    def note(self, name: str, value: object) -> None:
        with contextlib.suppress(OSError):
            self._write(name, value)

    def noted(self, name: str) -> Any:
        return self._read(name) if (self._folder / name).exists() else None

    @property
    def opened(self) -> Opened:
        opened: Opened = self._read("opened")
        return opened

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


def start_capture(controller: Controller, root: str) -> None:
    """Have a session write what it does, in place of being tuned. A fault costs only the learning."""
    dispatcher, original = controller.dispatcher, controller.dispatcher.original
    try:
        capture = Capture(Path(tempfile.mkdtemp(prefix=f"{time.time_ns()}-", dir=root)))
        opened = Opened(original.name, original.model_id, original.path, software(), os.getpid())
        if dispatcher.why_left_alone:
            capture.note("left_alone", dispatcher.why_left_alone)
        else:
            request = controller.request()._replace(
                model=_copy(original.asked.model, original.files, Path(root))
            )
            opened = opened._replace(
                resolver=pickle.dumps(controller.resolver), request=request, files=original.files
            )
        capture.begin(opened)
        dispatcher.observer = capture
        if controller.decider and not dispatcher.why_left_alone:  # there is no second chance to collect
            dispatcher.samples = Samples(original.label, most_samples(controller.decider.plan))
    except Exception as error:
        log.caution(f"{original.label} cannot be learned: {error}")


def captures(root: str) -> list[Capture]:
    """Return those of all processes, in the order of opening."""
    return [Capture(file.parent) for file in sorted(Path(root).glob("*/opened"))]


def software() -> str:
    ort = import_ort()
    return f"ort-policy {VERSION} with {getattr(ort, 'package_name', 'onnxruntime')} {ort.__version__}"


@contextlib.contextmanager
def receiving_models(root: str) -> Iterator[dict[str, bytes]]:
    """Yield the models that sessions are given as bytes, by digest. None is written: it may be a secret."""
    models: dict[str, bytes] = {}
    key = os.urandom(32)

    def receive() -> None:
        while True:
            with contextlib.suppress(EOFError, OSError, AuthenticationError), listener.accept() as connection:
                if not (model := connection.recv_bytes()):
                    return
                models[digest_bytes(model)] = model
                connection.send_bytes(b"")

    with _socket_in(root) as address, Listener(address, authkey=key) as listener:
        Path(root, _MAILBOX).write_bytes(pickle.dumps((listener.address, key)))
        (thread := threading.Thread(target=receive, daemon=True)).start()
        try:
            yield models
        finally:
            with Client(listener.address, authkey=key) as connection:
                connection.send_bytes(b"")
            thread.join()


@contextlib.contextmanager
def _socket_in(folder: str) -> Iterator[str | None]:
    """Yield an address, or None for the system's choice. The folder's own path may be too long for one."""
    if sys.platform != "linux":
        yield None
        return
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/{os.getpid()}/fd/{descriptor}/socket"
    finally:
        os.close(descriptor)


def _copy(model: str | bytes, files: tuple[WatchedFile, ...], root: Path) -> str:
    """Return the path of a file's copy, which may be missing, or the digest of bytes sent to `learn`."""
    if isinstance(model, bytes):
        address, key = pickle.loads((root / _MAILBOX).read_bytes())
        with Client(address, authkey=key) as connection:
            connection.send_bytes(model)
            connection.recv_bytes()
        return digest_bytes(model)
    if not (copy := root / (files[0].digest + Path(model).suffix)).exists():
        with contextlib.suppress(OSError):
            if os.path.getsize(model) <= min(_LARGEST_COPY, spare_disk(str(root))):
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
