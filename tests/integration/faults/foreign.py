"""Files that a user might keep in the cache's folder, many with names close to the engine's."""

import os

from tests.support.commands import write_files

HASH, TEXT = "0123456789abcdef" * 2, '{"mine": true}'
NAMES = (
    "policy.yaml",
    "draft.tmp",
    ".git/HEAD",
    "notes/memos/a.json",
    "compiled/app.bin",
    "compiled/mine/model.onnx",
    "compiled/mine.tmp/model.onnx",
    f"compiled/{HASH[:24]}/notes.txt",
    "crashes/core.opening",
    "decisions/2026/minutes.json",
    f"decisions/{HASH}/{HASH}.json",
    f"decisions/{HASH}/draft.tmp",
    "memos/monday.json",
    f"memos/file-{HASH}.json",
    *(f"releases/v{n}/app.py" for n in range(5)),
    f"releases/r1-{HASH[:12]}/notes.txt",
)


def plant(root, names=NAMES):
    """Writes them, old enough for any rule of age, and returns their paths."""
    root.mkdir(0o755, parents=True, exist_ok=True)
    write_files(root, dict.fromkeys(names, TEXT))
    paths = [root / name for name in names]
    for path in paths:
        os.utime(path, (1, 1))
        os.utime(path.parent, (1, 1))
    return paths


def lost(paths):
    return [path for path in paths if not path.is_file() or path.read_text() != TEXT]
