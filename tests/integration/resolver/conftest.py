import pytest

from policy_engine import Engine


@pytest.fixture
def decide(policy_of, conv_model):
    """Decides for the small model on one thread, where the CPU has no variant to try."""
    return lambda *args, **keywords: Engine(policy_of(*args, **keywords), workers=1024).decide(conv_model)
