import os
import stat
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from policy_engine.cache.artifacts import locate
from policy_engine.cache.staging import NoRoom, Staging, spare_disk, sweep
from policy_engine.cache.store import Store

GIB = 2**30
WRITER = """
import pathlib, sys
from policy_engine.cache.staging import Staging
from policy_engine.cache.store import Store
with Staging(Store([sys.argv[1]])) as staging:
    pathlib.Path(staging.new_folder(1), "model.onnx").write_bytes(b"secret")
    print("written", flush=True)
    sys.stdin.read()
"""
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file modes")


@pytest.fixture
def store(cache_dir):
    return Store([str(cache_dir)])


@pytest.fixture
def compiled(cache_dir):
    return cache_dir / "ort-policy/compiled"


def write_model(staging):
    folder = staging.new_folder(1)
    Path(folder, "model.onnx").write_bytes(b"secret")
    return folder


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def fill_disk(monkeypatch, total, free):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(total=total, free=free))


def test_staging_that_is_not_used_writes_nothing(store, cache_dir):
    with Staging(store):
        assert not cache_dir.exists()


def test_nothing_is_left_after_leaving(store, compiled):
    with Staging(store) as staging:
        write_model(staging)
        write_model(staging)
    assert os.listdir(compiled) == []


def test_nothing_is_left_after_an_interrupt(store, compiled):
    with pytest.raises(KeyboardInterrupt), Staging(store) as staging:
        write_model(staging)
        raise KeyboardInterrupt
    assert os.listdir(compiled) == []


def test_no_process_is_left_after_leaving(store, children):
    with Staging(store) as staging:
        write_model(staging)
    (janitor,) = children
    assert janitor.returncode is not None


def test_nothing_is_left_after_a_kill(cache_dir, compiled):
    command = [sys.executable, "-c", WRITER, str(cache_dir)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        assert writer.stdout.readline() == "written\n"
        writer.kill()
        writer.wait()
    patience = time.monotonic() + 60
    while os.listdir(compiled) and time.monotonic() < patience:
        time.sleep(0.02)
    assert os.listdir(compiled) == []


def test_the_next_staging_removes_what_a_dead_one_left(store, compiled):
    (compiled / f"{'a' * 24}.tmp").mkdir(parents=True)
    compiled.parent.chmod(0o755)
    (compiled / f"{'a' * 16}.lock").touch()
    with Staging(store) as staging:
        write_model(staging)
    assert os.listdir(compiled) == []


def test_a_sweep_spares_a_staging_that_is_in_use(store):
    with Staging(store) as staging:
        folder = write_model(staging)
        sweep(store.writable_root())
        assert os.listdir(folder) == ["model.onnx"]


def test_a_sweep_spares_files_that_the_engine_did_not_write(compiled):
    (compiled / "mine.tmp").mkdir(parents=True)
    (compiled / "mine.lock").touch()
    sweep(str(compiled.parent))
    assert sorted(os.listdir(compiled)) == ["mine.lock", "mine.tmp"]


def test_a_kept_model_outlives_its_staging(store):
    with Staging(store) as staging:
        artifact = staging.keep(write_model(staging), "cpu", {}, public=False)
    assert Path(locate(store, artifact), "model.onnx").read_bytes() == b"secret"


@posix_only
def test_only_its_owner_can_enter_a_staging_folder(store):
    with Staging(store) as staging:
        assert mode_of(staging.new_folder(1)) == 0o700


@posix_only
@pytest.mark.parametrize(
    ("public", "folder_mode", "file_mode"), [(True, 0o755, 0o444), (False, 0o700, 0o400)]
)
def test_a_kept_model_is_read_only_and_as_private_as_its_source(store, public, folder_mode, file_mode):
    with Staging(store) as staging:
        folder = Path(locate(store, staging.keep(write_model(staging), "cpu", {}, public)))
    assert mode_of(folder) == folder_mode
    assert mode_of(folder / "model.onnx") == file_mode


@pytest.mark.parametrize(("total", "free", "spare"), [(100, 5, 4), (5, 2, 1.5), (100, 0.5, 0)])
def test_a_tenth_of_the_disk_stays_free_up_to_a_gibibyte(monkeypatch, total, free, spare):
    fill_disk(monkeypatch, total * GIB, free * GIB)
    assert spare_disk(".") == spare * GIB


def test_there_is_no_room_for_a_model_larger_than_the_spare_disk(store, monkeypatch):
    fill_disk(monkeypatch, 100 * GIB, GIB + 10)
    with Staging(store) as staging, pytest.raises(NoRoom, match="too little free space"):
        staging.new_folder(11)


def test_there_is_no_room_without_a_cache_folder():
    with Staging(Store([])) as staging, pytest.raises(NoRoom, match="no cache folder"):
        staging.new_folder(1)


def test_there_is_no_room_where_the_folder_cannot_be_made(store, compiled):
    store.writable_root()
    compiled.touch()
    with Staging(store) as staging, pytest.raises(NoRoom, match="cannot take a model"):
        staging.new_folder(1)
