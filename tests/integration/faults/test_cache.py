import itertools
import json
import shlex
import shutil
import subprocess
import time

import numpy as np
import pytest

from policy_engine import Engine
from tests.integration.faults.service import PRIVATE
from tests.support import models
from tests.support.commands import cli

pytestmark = pytest.mark.slow
CACHED_ONLY = {"ORT_POLICY_CACHED_ONLY": "1"}
# Dies before the nth step that changes the cache.
KILL = """
steps = iter(range(%d))
def hook(event, arguments):
    writes = event == "open" and arguments[2] & 3
    changes = writes or event in ("os.rename", "os.mkdir", "os.remove", "os.chmod")
    if changes and os.environ["ORT_POLICY_CACHE_DIR"] in str(arguments[0]):
        if not (event == "os.mkdir" and os.path.isdir(arguments[0])) and next(steps, None) is None:
            os.kill(os.getpid(), 9)
sys.addaudithook(hook)
"""


def mounted(*commands):
    """Runs a command in a private mount namespace."""
    if subprocess.run(
        ["unshare", "-rm", "mount", "-t", "tmpfs", "none", "/mnt"], capture_output=True
    ).returncode:
        pytest.skip("this system allows no private mounts")
    return ["unshare", "-rm", "sh", "-c", " && ".join([*map(shlex.join, commands), 'exec "$@"']), "-"]


def files_of(cache_dir):
    return [path for path in cache_dir.rglob("*") if path.is_file() and path.stat().st_size]


@pytest.mark.external
@pytest.mark.long
def test_a_kill_at_any_point_of_a_cache_write(service, cache_dir):
    for step in itertools.count():
        shutil.rmtree(cache_dir, ignore_errors=True)
        if not service.dies(KILL % step):
            break
        assert service.start()["source"] in ("measured", "cache")
    assert step > 10


@pytest.mark.parametrize("size", ["4k", "1m"])
def test_a_full_disk(service, cache_dir, size):
    cache_dir.mkdir()
    result = service.start(
        wrapper=mounted(["mount", "-t", "tmpfs", "-o", f"size={size}", "none", str(cache_dir)])
    )
    assert (result["source"], result["compiled"]) == ("measured", False)


@pytest.mark.parametrize("tuned", [False, True])
def test_a_read_only_file_system(service, cache_dir, tuned):
    service.start() if tuned else cache_dir.mkdir()
    result = service.start(wrapper=mounted(["mount", "--bind", "-o", "ro", str(cache_dir), str(cache_dir)]))
    assert (result["source"] == "cache", result["compiled"], "cannot write" not in result["warnings"]) == (
        tuned,
    ) * 3


def test_no_home(service):
    before = "import pwd; pwd.getpwuid = {}.__getitem__"  # as for a container's arbitrary user
    result = service.start(before, env=dict.fromkeys(("HOME", "XDG_CACHE_HOME", "ORT_POLICY_CACHE_DIR")))
    assert (result["source"], "no home folder" in result["warnings"]) == ("measured", True)


def _newer(data):
    return (
        json.dumps(json.loads(data) | {"version": 2}).encode()
        if data.startswith(b"{")
        else b"\x08\x63" + data[2:]
    )


DAMAGE = {
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed in the middle": lambda data: (
        data[: len(data) // 3] + bytes(len(data) // 3) + data[len(data) // 3 * 2 :]
    ),
    "from a newer format": _newer,
}


@pytest.mark.external
@pytest.mark.parametrize("damage", DAMAGE)
def test_every_cache_file_damaged(service, cache_dir, damage):
    assert service.start()["compiled"]
    for path in files_of(cache_dir):
        sound = path.read_bytes()
        path.write_bytes(DAMAGE[damage](sound))
        assert not (service.start(env=CACHED_ONLY)["compiled"] and "compiled" in path.parts)
        path.write_bytes(sound)
    for path in files_of(cache_dir):
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [service.start()["source"] for _ in range(2)] == ["measured", "cache"]


def test_a_cache_pruned_under_a_live_session(service, cache_dir):
    service.start()
    before = """
        from policy_engine import create_session
        from tests.support.commands import command
        session = create_session(*sys.argv[1:], inputs=feeds(), workers=1024)
        assert "compiled" in session._model_path
        assert "Removed 1" in command("cache", "prune", "--max-size", "0B").stdout
        again = session.decision.create_session()
    """
    service.start(before, "[{'output': each.run(None, feeds())[0].tolist()} for each in (session, again)]")
    assert not list(cache_dir.glob("*/compiled/*"))


def test_feeds_are_never_kept(service, cache_dir):
    service.start()
    kept = b"".join(path.read_bytes() for path in files_of(cache_dir))
    assert np.full(2, PRIVATE, np.float32).tobytes() not in kept
    assert str(PRIVATE)[:8].encode() not in kept


def test_the_size_limit_prunes_the_least_recently_used(tmp_path, policy_of, cache_dir, monkeypatch):
    def decide(name):
        time.sleep(0.02)
        model = models.conv(tmp_path / f"{name}.onnx", seed=ord(name))
        return Engine(policy_of(["cpu"]), workers=1024).decide(model).source

    assert list(map(decide, "aba")) == ["measured", "measured", "cache"]
    monkeypatch.setenv(
        "ORT_POLICY_CACHE_SIZE", f"{sum(path.stat().st_size for path in files_of(cache_dir)) + 1000}B"
    )
    decide("c")
    assert [entry["model"] for entry in json.loads(cli("cache", "list", "--json").stdout)] == ["c", "a"]
