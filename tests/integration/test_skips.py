import os
import subprocess
import sys

import pytest

from tests.support.commands import ROOT, write_files
from tests.support.skips import ALLOWED

SUITE = {
    "pytest.ini": "",
    "tests/integration/faults/test_module.py": "import pytest\npytest.importorskip('an_absent_module')",
    "tests/integration/faults/test_cache.py": """
import pytest
def test_listed(): pytest.skip("this system allows no private mounts")
def test_for_another_reason(): pytest.skip("no time")
@pytest.mark.skip(reason="CUDA is installed here")
def test_for_another_tests_reason(): pass
@pytest.mark.xfail
def test_expected_to_fail(): assert False
""",
}


@pytest.mark.parametrize(
    ("ci", "summary"), [("true", "1 failed, 1 skipped, 1 xfailed, 2 errors"), ("", "4 skipped, 1 xfailed")]
)
def test_in_ci_only_a_listed_test_may_skip(tmp_path, ci, summary):
    write_files(tmp_path, SUITE | {"conftest.py": (ROOT / "tests/support/skips.py").read_text()})
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:platformdirs",
        "-q",
        "--continue-on-collection-errors",
    ]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"CI": ci}, capture_output=True, text=True
    )
    assert result.stdout.splitlines()[-1].startswith(summary)


@pytest.mark.parametrize("test", [test for test, *_ in ALLOWED])
def test_a_listed_test_exists(test):
    file, _, name = test.partition("::")
    assert f"def {name}" in (ROOT / file).read_text()
