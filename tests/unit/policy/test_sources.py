import os
import subprocess
import sys

import pytest

from policy_engine.errors import PolicyError
from policy_engine.policy.parser.loader import load_policy
from policy_engine.policy.sources import MAX_BYTES, locate, read_source
from tests.unit.policy.support import VOCABULARY


def test_a_folder_symlink_is_resolved_once(tmp_path):
    (tmp_path / "release").mkdir()
    (tmp_path / "current").symlink_to("release")
    expected = str(tmp_path.resolve() / "release" / "policy.yaml")
    assert locate(tmp_path / "current") == locate(tmp_path / "current" / "policy.yaml") == expected


def test_a_builtin_policy_loads():
    assert load_policy(locate("builtin:default"), VOCABULARY).rules[-1].prefer[0].text == "cpu"


def test_a_wrong_builtin_name_gets_the_list():
    with pytest.raises(PolicyError, match=r"choose from: .*builtin:default"):
        read_source("builtin:defualt")


@pytest.mark.parametrize(
    ("name", "message"), [("gone", "No such"), ("pipe", "regular file"), ("big", "8 MiB")]
)
def test_unusable_files_are_refused(tmp_path, name, message):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "big").write_bytes(b" " * (MAX_BYTES + 1))
    with pytest.raises(PolicyError, match=message):
        read_source(str(tmp_path / name))


def test_what_a_cached_start_imports_leaves_yaml_out():
    code = (
        "import sys, policy_engine.policy.parser.session_settings as _; "
        "from policy_engine.policy import sources, values; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"yaml", "difflib"} & set(loaded)
