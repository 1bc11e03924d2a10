import os
import subprocess
import sys

import pytest

LOGURU_FIRST = "from loguru import logger; import policy_engine"
LOGURU_LAST = "import policy_engine; from loguru import logger"
LOOKED_UP_FIRST = f"import policy_engine, importlib.util; importlib.util.find_spec('loguru'); {LOGURU_LAST}"
ORDERS = [LOGURU_FIRST, LOGURU_LAST, LOOKED_UP_FIRST]
# loguru names a message after the module that logs it.
LOG = "exec('log.debug(\"fine\"); log.info(\"coarse\")', {'__name__': 'policy_engine.api', 'log': log})"


def stderr_of(setup, after="", **variables):
    code = f"{setup}\nfrom policy_engine import log\n{LOG}\n{after}"
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=True
    ).stderr


@pytest.mark.parametrize("imports", ORDERS)
def test_an_application_that_uses_loguru_gets_no_message_unasked(imports):
    assert stderr_of(imports) == ""


@pytest.mark.parametrize("imports", ORDERS)
def test_enabling_the_package_in_loguru_shows_its_messages(imports):
    assert "coarse" in stderr_of(f"{imports}; logger.enable('policy_engine')")


@pytest.mark.parametrize("imports", ["", LOGURU_FIRST])
def test_the_variable_shows_the_messages_of_its_level(imports):
    assert "coarse" in stderr_of(imports, ORT_POLICY_LOG="info")


def test_the_variable_hides_finer_messages():
    assert "fine" not in stderr_of("", ORT_POLICY_LOG="info")


def test_a_message_that_nobody_wants_does_not_import_loguru():
    assert stderr_of("import sys", after="assert 'loguru' not in sys.modules") == ""


def test_loguru_keeps_its_own_loader():
    after = "import loguru; assert loguru.__spec__.loader.get_source('loguru')"
    assert stderr_of(LOGURU_LAST, after) == ""
