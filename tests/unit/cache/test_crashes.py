import os

import pytest

from policy_engine.cache.crashes import _read_if_dead

fcntl = pytest.importorskip("fcntl")


@pytest.mark.parametrize(
    ("text", "lock"), [("2 cuda fp16", ""), ("v2 2 cuda fp16", ".lock")], ids=["v1", "v2"]
)
def test_a_marker_counts_only_once_its_lock_is_free(text, lock, tmp_path):
    marker = tmp_path / "a.opening"
    marker.write_text(text)
    with open(f"{marker}{lock}", "a") as owner:
        fcntl.flock(owner, fcntl.LOCK_EX)
        with pytest.raises(TimeoutError):
            list(_read_if_dead(str(marker)))
    marker.write_text(text)  # some versions of filelock empty a marker of version 1 as they try it
    assert list(_read_if_dead(str(marker))) == [(str(marker), 2, "cuda fp16")]
    assert set(os.listdir(tmp_path)) <= {marker.name}
