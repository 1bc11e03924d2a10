"""Report files that a command is asked to write. None takes the place of a file that something else wrote."""

import os
from pathlib import Path
from typing import NamedTuple

from policy_engine.cli.messages import write_text
from policy_engine.errors import PolicyEngineError

PAGE = " · ort-policy</title>"
_HEAD = 4096  # bytes, within which a report has its mark


class Output(NamedTuple):
    """A path that was asked for, and the text by which an earlier report there is known."""

    path: str
    mark: str

    def check(self) -> "Output":
        """Raise unless the path is free, an empty file, a stream, or such a report."""
        check_parents(self.path)
        if os.path.isfile(self.path):
            with open(self.path, "rb") as file:
                head = file.read(_HEAD)
            if head and self.mark.encode() not in head:
                raise PolicyEngineError(
                    f"{self.path} exists, and this command did not write it",
                    "remove it, or give another path",
                )
        return self

    def write(self, text: str) -> None:
        write_text(self.check().path, text)


def claim(path: str | None, mark: str) -> Output | None:
    """Return the output at a path, if one was given. A fault shows now, and not after minutes of work."""
    return Output(path, mark).check() if path else None


def check_parents(path: str) -> None:
    """Raise where something else stands in the place of one of the path's folders."""
    nearest = next(filter(os.path.lexists, Path(path).absolute().parents))
    if not nearest.is_dir():
        raise PolicyEngineError(f"{nearest} is in the way: a folder is needed there", "give another path")
