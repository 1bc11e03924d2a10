import os
import subprocess
import sys
import textwrap

import pytest
import yaml

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from tests.support import models, standin
from tests.support.skips import pytest_make_collect_report, pytest_runtest_makereport  # noqa: F401


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, tmp_path_factory, monkeypatch):
    """Every test starts with an empty cache and none of the user's settings."""
    for name in [name for name in os.environ if name.startswith(("ORT_POLICY", "AWS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")  # so that no test can reach a metadata address
    folder = tmp_path / "cache"
    monkeypatch.setenv("ORT_POLICY_CACHE_DIR", str(folder))
    monkeypatch.setenv(
        "_ORT_POLICY_SESSIONS", str(tmp_path_factory.mktemp("sessions"))
    )  # no test is another's worker
    monkeypatch.setattr("policy_engine.registry.installed._cache", None)  # an earlier test's engine set it
    return folder


@pytest.fixture(autouse=True)
def calm_machine(request, monkeypatch):
    """What else runs here must not change a result, unless the test is about that."""
    if "shipped_settings" not in request.fixturenames:
        monkeypatch.setattr("policy_engine.tuning.stats._DISTURBED", 2)


@pytest.fixture
def shipped_settings():
    """Leaves busy detection on."""


@pytest.fixture
def conv_model(tmp_path):
    return models.conv(tmp_path / "conv.onnx")


@pytest.fixture
def write_policy(tmp_path):
    def write(text, name="policy.yaml"):
        path = tmp_path / name
        path.write_text(textwrap.dedent(text))
        return path

    return write


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Installs a module as a distribution with an entry point, for this process and those that it starts."""
    names = []

    def install(name, source, version="1.0"):
        site = tmp_path / f"site-{name}-{version}"
        metadata = site / f"{name}-{version}.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        (metadata / "entry_points.txt").write_text(f"[ort_policy]\n{name} = {name}\n")
        (site / f"{name}.py").write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        sys.modules.pop(name, None)
        names.append(name)
        return site

    yield install
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def policy_of(install_plugin, write_policy):
    """A one-rule policy. `standins` maps candidate names to the stand-in provider's options."""
    install_plugin("standin_plugin", standin.SOURCE)

    def write(prefer, standins=(), measure=(), candidates=(), top=(), **rule):
        named = {
            name: {"provider": "standin", "options": options} for name, options in dict(standins).items()
        }
        quick = {"effort": "rapid", "rewrite": "STANDIN_REWRITES" in os.environ}
        measure = measure if measure is False else quick | dict(measure)
        rules = [{"id": "only", "prefer": prefer, "measure": measure, **rule}]
        document = {"version": 1, "candidates": named | dict(candidates), "rules": rules, **dict(top)}
        return write_policy(yaml.safe_dump(document))

    return write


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
