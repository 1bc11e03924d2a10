"""The cache removes only what the engine wrote, and all of that."""

import os
import shutil

import pytest

from tests.integration.faults.foreign import HASH, lost, plant
from tests.support.commands import cli, write_files

pytestmark = pytest.mark.slow

COMMANDS = [["clear"], ["prune", "--max-size", "0B"]]


@pytest.fixture
def root(service, cache_dir):
    """Of a cache with one decision and its compiled model."""
    assert service.start()["compiled"]
    return cache_dir / "ort-policy"


def files(root):
    return {path for path in root.rglob("*") if path.is_file() and path.name != "measuring.lock"}


def age(root):
    for path in root.rglob("*"):
        os.utime(path, (1, 1), follow_symlinks=False)


def plant_everywhere(root):
    [compiled], [decisions] = root.glob("compiled/*"), root.glob("decisions/*")
    return plant(root) + plant(compiled, ["notes.txt", "old/model.onnx"]) + plant(decisions, ["notes.json"])


@pytest.mark.parametrize("command", COMMANDS)
def test_foreign_files_stay_and_the_engines_go(root, command):
    [record] = root.glob("decisions/*/*")
    mine, backup = plant_everywhere(root), shutil.copy(record, record.with_name("backup.json"))
    for removed in ("1 entry", "0 entries"):  # the second time, no record lists the compiled folder
        age(root)
        assert f"Removed {removed}" in cli("cache", *command).stdout
    assert not lost(mine)
    assert files(root) == {*mine, backup}


def test_damaged_and_unfinished_files_are_cleared(root):
    for path in files(root):
        path.write_bytes(path.read_bytes()[:40])
    unfinished = [
        f"compiled/{HASH[:24]}.tmp/any/name",
        f"memos/file-{HASH}.json.{HASH[:12]}.tmp",
        f"crashes/{HASH}.{HASH[:12]}.opening",
        f"crashes/{HASH}.{HASH[:12]}.opening.lock",
        f"releases/r1-{HASH[:12]}/{HASH}.json",
    ]
    write_files(root, dict.fromkeys(unfinished, "{"))
    cli("cache", "clear")
    assert os.listdir(root) == ["measuring.lock"]


def test_foreign_files_do_not_count_toward_the_limit(root):
    limit = sum(path.stat().st_size for path in files(root))
    for path in plant_everywhere(root):
        path.write_text(f'["{"x" * 1000}"]')
    assert "Removed 0 entries and freed 0 B" in cli("cache", "prune", "--max-size", f"{limit}B").stdout
    assert "Removed 1 entry" in cli("cache", "prune", "--max-size", f"{limit - 1}B").stdout


def test_measuring_again_loses_nothing(root, service):
    [weights] = root.rglob("weights.bin")
    mine = plant_everywhere(root)
    weights.write_bytes(b"damaged")
    assert service.start(env={"ORT_POLICY_CACHE_SIZE": "1B"})["source"] == "measured"
    assert not lost(mine)


@pytest.mark.parametrize("command", COMMANDS)
def test_links_are_neither_followed_nor_removed(cache_dir, tmp_path, command):
    mine, root = plant(tmp_path / "elsewhere", ["model.onnx", "weights.bin"]), cache_dir / "ort-policy"
    plant(root)
    links = [root / name for name in ("linked", f"compiled/{'a' * 24}", f"compiled/{'a' * 24}.tmp")]
    for link in links:
        link.symlink_to(tmp_path / "elsewhere")
    assert cli("cache", *command).exit_code == 0
    assert not lost(mine)
    assert all(link.is_symlink() for link in links)
