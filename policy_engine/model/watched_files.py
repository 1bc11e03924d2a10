"""Notices a model's files being replaced, so that nothing is proven on one model and served for another."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from policy_engine.cache.digests import FileStat, digest_file, file_stat
from policy_engine.errors import PolicyEngineError

_Result = TypeVar("_Result")
_READINGS = 3


class ModelChanged(PolicyEngineError):
    """A file of the model has other content than when it was hashed."""


class WatchedFile(NamedTuple):
    """A file as it was when it was hashed."""

    path: str
    stat: FileStat
    digest: str


def has_changed(files: Sequence[WatchedFile]) -> bool:
    """Return whether a file has other content now. New times alone are no change."""
    try:
        return any(
            file_stat(file.path) != file.stat and digest_file(file.path) != file.digest for file in files
        )
    except OSError:
        return True


def read_unchanged(files: Sequence[WatchedFile], read: Callable[[], _Result]) -> _Result:
    """Return what `read` makes of the files. Raises ModelChanged unless it read the content that was hashed.

    New times during a reading may hide a swap there and back, so it is repeated. Where they keep changing, as
    under a job that syncs the folder, the right content before and after has to do.
    """
    readings = 0
    while True:
        before, readings = _stats(files), readings + 1
        _refuse_changed(files)
        try:
            result = read()
        finally:
            _refuse_changed(files)
        if _stats(files) == before or readings == _READINGS:
            return result
        del result


def _refuse_changed(files: Sequence[WatchedFile]) -> None:
    if has_changed(files):
        raise ModelChanged("the model changed on disk while it was read")


def _stats(files: Sequence[WatchedFile]) -> list[FileStat] | None:
    try:
        return [file_stat(file.path, follow) for file in files for follow in (True, False)]
    except OSError:
        return None
