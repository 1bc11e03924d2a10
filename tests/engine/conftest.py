import subprocess

import pytest

from policy_engine import Engine


@pytest.fixture
def decide(policy_of, conv_model):
    """Decides for the small model on one thread, where the CPU has no variant to try."""
    return lambda *args, **keywords: Engine(policy_of(*args, **keywords), workers=1024).decide(conv_model)


@pytest.fixture
def children(monkeypatch):
    """Every process that this one starts from here on."""
    started, real = [], subprocess.Popen

    class Recorded(real):
        def __init__(self, *args, **keywords):
            super().__init__(*args, **keywords)
            started.append(self)

    monkeypatch.setattr(subprocess, "Popen", Recorded)
    return started
