"""The public Python names, as their source declares them, without their bodies."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Iterator
from types import ModuleType

import policy_engine
from policy_engine import plugin, testing
from policy_engine.registry import hooks

_TEST_KIT = ("check_plugin", "check_transform", "read_facts", "FakeHost", "DumpHost")
# What the engine alone uses, though it has no underscore. The manual promises whatever it shows.
_INTERNAL = {
    "Budget": ("__init__",),
    "Candidate": ("is_lossy", "is_baseline", "chain", "from_dict"),
    "Export": ("vocabulary", "ship"),
    "Metric": ("key",),
    "ModelInfo": (
        "optional_inputs",
        "external_files",
        "ort_format",
        "drops_out",
        "is_random",
        "is_quantized",
    ),
    "Profiler": ("__init__", "begin", "answers"),
    "Rule": ("spans", "damaged", "own_keys"),
    "Trial": ("untried", "without_rewrites"),
}
_WITHOUT_SOURCE = {
    "__version__": "__version__: str",
    "PHONE": "PHONE: str  # the provider of a Target, for a model that is exported to an app",
    "Scalar": "Scalar = str | int | float | bool",
    "Facts": "Facts = Mapping[str, Scalar | frozenset[str]]  # by name",
    "Condition": "Condition  # a `match`: a FactTest, or `parts` under the `operator` all, any or not",
    "hookimpl": "@hookimpl  # marks a function as a hook",
}


def parts() -> Iterator[str]:
    yield "# Python"
    yield "These are all the public names. Other modules are private."
    yield from ("## `policy_engine`", *_blocks(policy_engine, policy_engine.__all__))
    yield from ("## Hooks", *_blocks(hooks, [name for name in vars(hooks) if name.startswith("ort_policy_")]))
    yield from ("## `policy_engine.plugin`", *_blocks(plugin, plugin.__all__))
    yield from ("## `policy_engine.testing`", *_blocks(testing, _TEST_KIT))


def _blocks(module: ModuleType, names: "list[str] | tuple[str, ...]") -> Iterator[str]:
    for name in names:
        yield f"### `{name}`"
        yield f"```python\n{_WITHOUT_SOURCE.get(name) or _stub(module, name)}\n```"


def _stub(module: ModuleType, name: str) -> str:
    value = getattr(module, name)
    source = inspect.getsource(sys.modules[value.__module__])
    [node] = (each for each in ast.parse(source).body if getattr(each, "name", "") == value.__name__)
    assert isinstance(node, ast.ClassDef | ast.FunctionDef)
    lines = _declaration(node, source.splitlines())
    return textwrap.dedent("\n".join(lines)).replace(f" {value.__name__}(", f" {name}(", 1)


def _declaration(node: ast.ClassDef | ast.FunctionDef, source: list[str]) -> Iterator[str]:
    """Yield the lines of a heading and a docstring, and those of a class's public members."""
    first = node.body[0]
    if any(ast.unparse(decorator) == "property" for decorator in node.decorator_list):
        yield " " * node.col_offset + "@property"
    end = first.end_lineno if ast.get_docstring(node) else _start(first, source)
    yield "\n".join(source[node.lineno - 1 : end]) + ("" if ast.get_docstring(node) else " ...")
    for member in node.body if isinstance(node, ast.ClassDef) else ():
        if isinstance(member, ast.AnnAssign) and _is_public(node, ast.unparse(member.target)):
            yield from source[_start(member, source) : member.end_lineno]
        elif isinstance(member, ast.FunctionDef) and _is_public(node, member.name):
            yield from ("", *_declaration(member, source))


def _start(node: ast.stmt, source: list[str]) -> int:
    """Return the index of a statement's first line, counting the comments above it."""
    index = node.lineno - 1
    while source[index - 1].lstrip().startswith("#"):
        index -= 1
    return index


def _is_public(owner: ast.ClassDef | ast.FunctionDef, name: str) -> bool:
    return (name == "__init__" or not name.startswith("_")) and name not in _INTERNAL.get(owner.name, ())
