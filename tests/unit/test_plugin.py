import ast

import pytest

import policy_engine
from policy_engine import plugin
from tests.support.commands import ROOT

PUBLIC = {f"{module.__name__}.{name}" for module in (policy_engine, plugin) for name in module.__all__}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_built_in_plugins_import_only_public_names():
    used = {
        (path.name, name)
        for path in (ROOT / "plugins").rglob("*.py")
        for name in imported_by(path)
        if name.partition(".")[0] == "policy_engine"
    }
    assert ("cpu.py", "policy_engine.plugin.Provider") in used
    assert {(file, name) for file, name in used if name not in PUBLIC} == set()


@pytest.mark.parametrize("name", plugin.__all__)
def test_a_public_name_loads(name):
    assert hasattr(plugin, name)
