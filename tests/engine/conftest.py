import subprocess

import pytest
import yaml

from policy_engine import Engine
from tests import standin


@pytest.fixture
def policy_of(install_plugin, write_policy):
    """A one-rule policy. `standins` maps candidate names to the stand-in provider's options."""
    install_plugin("standin_plugin", standin.SOURCE)

    def write(prefer, standins=(), measure=(), candidates=(), top=(), **rule):
        named = {
            name: {"provider": "standin", "options": options} for name, options in dict(standins).items()
        }
        measure = measure if measure is False else {"effort": "rapid", **dict(measure)}
        rules = [{"id": "only", "prefer": prefer, "measure": measure, **rule}]
        document = {"version": 1, "candidates": named | dict(candidates), "rules": rules, **dict(top)}
        return write_policy(yaml.safe_dump(document))

    return write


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
