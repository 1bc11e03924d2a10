"""A folder that a command fills. Its JSON index lists the files, so that only those are ever replaced."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from policy_engine.cache.digests import digest, digest_file
from policy_engine.cache.store import files_under, peek
from policy_engine.cli.outputs import check_parents
from policy_engine.errors import PolicyEngineError


class OutputFolder(NamedTuple):
    """Where a command writes, and the name of its index there."""

    path: Path
    index_name: str

    def check(self, names: Sequence[str], read: Sequence[str] = ()) -> set[str]:
        """Raise unless these files and the index may be written. Return the files of an earlier run.

        `read` has the paths of the command's inputs, which may be an earlier run's output.
        """
        own, repair = self._earlier(), "remove it, or give another folder"
        for name in (self.index_name, *names, *own):
            target = self.path / name
            check_parents(str(target))
            if os.path.lexists(target) and name not in own:
                raise PolicyEngineError(f"{target} exists, and is not as this command wrote it", repair)
            if name in own and any(os.path.isfile(path) and target.samefile(path) for path in read):
                raise PolicyEngineError(f"writing {target} would overwrite an input", "give another folder")
        return own

    @contextlib.contextmanager
    def staging(self) -> Iterator[str]:
        """Give a private folder on the same disk. If the work fails, nothing of it is left."""
        nearest = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.is_dir())
        with tempfile.TemporaryDirectory(prefix=".ort-policy-", dir=nearest) as folder:
            yield folder

    def fill(self, staged: str, content: Mapping[str, Any], like: str) -> list[Path]:
        """Move the staged files in, with an index of this content. None is more readable than `like`."""
        files = {
            Path(name).as_posix(): digest_file(os.path.join(staged, name))
            for name in sorted(files_under(staged))
        }
        index = json.loads(json.dumps({**content, "files": files}))  # as it will be read
        text = json.dumps({**index, "checksum": digest(index)}, indent=2)
        Path(staged, self.index_name).write_text(f"{text}\n", encoding="utf-8")
        for name in self.check(list(files)) - {*files, self.index_name}:
            (self.path / name).unlink()
            with contextlib.suppress(OSError):
                (self.path / name).parent.rmdir()
        for name in (*files, self.index_name):
            source, target = Path(staged, name), self.path / name
            source.chmod(source.stat().st_mode & (os.stat(like).st_mode | 0o700))
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
        return [self.path / name for name in (*files, self.index_name)]

    def _earlier(self) -> set[str]:
        """Return the files of an earlier run that nobody has changed, its index among them."""
        try:
            index = json.loads(peek(str(self.path / self.index_name)))
            files, checksum = dict(index["files"]), index.pop("checksum")
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            return set()
        if checksum != digest(index):
            return set()
        here = files.keys() & {Path(name).as_posix() for name in files_under(str(self.path))}
        return {
            self.index_name,
            *(name for name in here if digest_file(str(self.path / name)) == files[name]),
        }
