"""The model that a live session's caller opened, and the only way to open that again."""

import contextlib
import os
import sys
import weakref
from functools import cached_property, partial
from typing import Any

from policy_engine import log
from policy_engine.cache.descriptor import Descriptor
from policy_engine.cache.digests import digest, digest_bytes, file_stat, short_id
from policy_engine.facts.usage import resident_memory
from policy_engine.live.session_args import SessionArgs
from policy_engine.model.identity import Model, NotInspected, absolute, in_real_folder, stem_of
from policy_engine.model.skim import skim
from policy_engine.model.watched_files import ModelChanged, WatchedFile, has_changed, read_unchanged
from policy_engine.runtime.options import DATA_FOLDER
from policy_engine.runtime.ort import import_ort
from policy_engine.types.declarations import Settings

_GENERIC_NAMES = ("model", "onnx")  # of files and folders that do not say which model they hold


class Original:
    """A session's arguments, and its model's files as they were when it opened."""

    def __init__(self, asked: SessionArgs) -> None:
        self.given = asked  # the caller's own objects
        self.asked = asked  # without what the policy denies; a copy, once the model is identified
        self.name = stem_of(asked.model)
        self.path = os.path.abspath(asked.model) if isinstance(asked.model, str | os.PathLike) else None
        self.label = label_of(self.path)  # its name, with its folder where that would not tell it from others
        self.model_id = ""
        self.graph = ""  # the digest without external weights, which is the same before parsing and after
        self.files: tuple[WatchedFile, ...] = ()
        self.size = 0  # bytes, with external weights
        self.is_random = False
        self.opening_seconds = 0.0
        self._as_given: str | bytes = b""  # from the root, and with its links
        self._memory_before = resident_memory()
        self._descriptor: Descriptor | None = None

    @property
    def memory(self) -> int:
        """The most bytes that another such session may take: all that the process has grown by since."""
        return max(2 * self.size, resident_memory() - self._memory_before)

    @cached_property
    def shown_options(self) -> Any:
        """Options as they were at the opening, which the caller may change at no cost to this session."""
        return (self.asked.copy() if self.model_id else self.asked).options or import_ort().SessionOptions()

    def identify(self, model: Model | NotInspected) -> None:
        """Note every file of the model, before it opens."""
        self.asked, self._as_given = self.asked.copy(), absolute(self.given.model)
        if isinstance(model, Model):
            self.files = model.files
            self.graph = model.graph
            self.learn_from(model)
        else:
            source = model.files[0].path if model.files else self.asked.model
            skimmed = skim(source)
            folders = [os.path.dirname(file.path) for file in model.files] or [""]
            folders += filter(None, [self.asked.settings.config.get(DATA_FOLDER)])
            paths = (os.path.join(folder, file) for folder in folders for file in skimmed.external_files)
            # Hashing them would hold up the start. Without a digest, new times count as a change.
            weights = [WatchedFile(path, file_stat(path), "") for path in paths if os.path.isfile(path)]
            self.files, self.is_random = (*model.files, *weights), skimmed.is_random
            self.graph, self.model_id = model.graph, short_id(digest(model.graph, []))
            self.size = sum(file.stat[0] for file in self.files) + (0 if model.files else len(source))
        if self.path:
            self.asked = self.asked._replace(model=self.files[0].path)

    def learn_from(self, model: Model) -> None:
        """Take what parsing the same files has shown."""
        self.model_id, self.size, self.is_random = (
            short_id(model.digest),
            model.info.size,
            model.info.is_random,
        )

    def logging(self) -> contextlib.AbstractContextManager[None]:
        """Return a context whose messages name this process and this model."""
        return log.about(f"{self.label} {self.model_id}".strip())

    def is_as_identified(self) -> bool:
        """Return whether the caller's path still leads to these files, and they are unchanged."""
        return (not self.path or in_real_folder(self._as_given) == self.asked.model) and self.is_intact()

    def is_intact(self, model: Model | None = None) -> bool:
        """Return whether its files are unchanged, and whether `model`, which came later, is made of them."""
        paths = {file.path for file in self.files}
        is_same = model is None or all(file.path in paths for file in model.files)
        return is_same and not has_changed(self.files)

    def open(self, threads: Settings) -> Any:
        """Open it again as the caller asked. Raises ModelChanged where it is no longer to be had."""
        source = self.source()
        files = () if isinstance(source, bytes) and self.path else self.files
        return read_unchanged(files, partial(self.asked._replace(model=source).open_with, threads))

    def source(self) -> str | bytes:
        """Return the model for ORT to open. Raises ModelChanged."""
        source: str | bytes = self.asked.model
        if not self.model_id:
            raise ModelChanged("the model was never identified")
        if self.is_intact():
            return source
        if self._descriptor is not None and sys.platform != "win32":
            with contextlib.suppress(OSError):
                if (
                    digest_bytes(held := os.pread(self._descriptor.number, self.size, 0))
                    == self.files[0].digest
                ):
                    return held
        raise ModelChanged("the model has changed on disk")

    def hold(self) -> None:
        """Keep a model of one file open, so that there is a way back even if that is replaced or removed."""
        # Windows would then refuse to replace it.
        if self._descriptor is None and self.path and len(self.files) == 1 and sys.platform != "win32":
            with contextlib.suppress(OSError):
                self._descriptor = Descriptor(self.files[0].path, os.O_RDONLY)
                weakref.finalize(self, self._descriptor.close).atexit = False


def label_of(path: str | None) -> str:
    if path is None:
        return "model"
    *folders, _ = path.split(os.sep)
    label = part = stem_of(path)
    while part.lower() in _GENERIC_NAMES and folders and (part := folders.pop()):
        label = f"{part}/{label}"
    return label
