"""A test kit for plugin authors. It works on a plugin's module, which need not be installed."""

import dis
import inspect
import os
import re
import tempfile
import warnings
from collections.abc import Mapping
from itertools import pairwise
from types import ModuleType
from typing import TYPE_CHECKING, Any

from policy_engine.errors import PolicyEngineWarning
from policy_engine.facts.dump import DumpHost
from policy_engine.facts.gather import gather_facts
from policy_engine.model.inspection import inspect_model
from policy_engine.model.onnx_files import MODEL_FILE
from policy_engine.model.workload import read_workload
from policy_engine.policy.parser.conditions import read_match
from policy_engine.policy.parser.nodes import from_python, start_of
from policy_engine.policy.parser.reader import Reader
from policy_engine.policy.parser.session_settings import CONFIG_KEYS, read_overrides
from policy_engine.policy.problems import nearest
from policy_engine.registry import hooks
from policy_engine.registry.hooks import Host
from policy_engine.registry.installed import EntryPoint, all_entry_points
from policy_engine.registry.plugins import Registry, load_registry
from policy_engine.registry.validation import transform_fault
from policy_engine.review.lint.values import is_possible
from policy_engine.runtime import compiled
from policy_engine.runtime.options import SessionSpec, Unavailable
from policy_engine.runtime.session import open_session, outputs_of
from policy_engine.tuning.accuracy import compare, right_answer
from policy_engine.tuning.transform_order import apply_in_order
from policy_engine.types.declarations import (
    CPU,
    Context,
    Fact,
    FactValue,
    Provider,
    Rewrite,
    Settings,
    Transform,
    Vocabulary,
)
from policy_engine.types.model_info import ModelInfo
from policy_engine.types.plan import Accuracy, Candidate

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["DumpHost", "FakeHost", "check_plugin", "check_transform", "read_facts"]

_SAME_HOOK = 0.85  # how alike two names of a hook must be


class FakeHost:
    """A device made of file texts by path, and of outputs by command."""

    local = False

    def __init__(
        self,
        files: Mapping[str, str] | None = None,
        commands: Mapping[str, str] | None = None,
        device: int = 0,
    ) -> None:
        self.device = device
        self._files = files or {}
        self._commands = commands or {}

    def read(self, path: str) -> str | None:
        return self._files.get(path)

    def listdir(self, path: str) -> list[str]:
        folder = path.rstrip("/") + "/"
        below = (name.removeprefix(folder) for name in self._files if name.startswith(folder))
        return sorted({name.partition("/")[0] for name in below})

    def run(self, command: str) -> str | None:
        return self._commands.get(command)


def read_facts(plugin: ModuleType, host: Host) -> dict[str, FactValue]:
    """What the plugin's probes find. Where the engine would warn about one, this raises."""
    with warnings.catch_warnings(action="error", category=PolicyEngineWarning):
        return gather_facts(_loaded([_entry(plugin)]), host).facts


def check_plugin(plugin: ModuleType) -> None:
    """Raises where the plugin's declarations are wrong, or clash with the built-in ones."""
    own = _entry(plugin)
    others = [entry for entry in all_entry_points() if entry.built_in and entry.target != own.target]
    registry = _loaded([*others, own])
    _check_hook_names(plugin)
    if not any(_is_marked(function) for _, function in inspect.getmembers(plugin, inspect.isroutine)):
        raise AssertionError(f"{plugin.__name__} has no hooks: it needs a function marked with @hookimpl")
    if found := read_facts(plugin, FakeHost()):
        raise AssertionError(f"on a device with no files, its probes find {found}")
    for probe in _loaded([own]).probes:
        for fact in probe.facts:
            _check_fact(fact)
    for name, provider in registry.vocabulary.providers.items():
        if registry.plugin_of[name] == own.name:
            _check_provider(provider, registry.vocabulary)
    for name, transform in registry.vocabulary.transforms.items():
        if registry.plugin_of_transform[name] == own.name:
            _check_declaration(transform)


def check_transform(
    transform: Transform, model: "str | os.PathLike[str] | ModelProto", feeds: Any
) -> "ModelProto | None":
    """Apply a transform as the engine would, and return its model, or None if it changes nothing.

    Raises where the result does not run, or has other inputs or outputs; and for an exact transform, where
    its answers miss the default accuracy bound. `feeds` takes what `inputs=` does.
    """
    from policy_engine.tuning.pipeline import BadResult, Pipeline

    _check_declaration(transform)
    source = os.fspath(model) if isinstance(model, str | os.PathLike) else model.SerializeToString()
    info = inspect_model(source)
    samples = read_workload(info, feeds, None, None).feeds
    if not samples:
        raise AssertionError("there are no feeds to check it on")
    if not transform.applies(info):
        return None
    providers = load_registry().vocabulary.providers
    spec = SessionSpec(Candidate(CPU, CPU))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        pipeline = Pipeline(source, spec, providers, folder, samples)
        pipeline.begin()
        before = pipeline.to_proto()
        try:
            changed = apply_in_order([transform], lambda _: pipeline.apply(transform, samples[::2]))
        except BadResult as error:
            raise AssertionError(f"{transform.name}: {error}") from None
        if not changed:
            if pipeline.differs_from(before):
                raise AssertionError(f"{transform.name} changed its model and counted no match")
            if not isinstance(transform, Rewrite) and _forgets_to_return(transform.apply):
                raise AssertionError(f"`apply` of {transform.name} never returns a model; return the new one")
            return None
        result = pipeline.to_proto()
        pipeline.save(saved := tempfile.mkdtemp(dir=folder))
        original, made = (
            open_session(one, spec, providers) for one in (source, os.path.join(saved, MODEL_FILE))
        )
        try:
            compiled.signature_changes(compiled.signature_of(original), compiled.signature_of(made))
        except Unavailable as error:
            raise AssertionError(f"{transform.name}: {error}") from None
        references = [right_answer([outputs_of(original, feed) for _ in range(2)]) for feed in samples]
        answers = [outputs_of(made, feed) for feed in samples]
    if fault := compare(references, answers, Accuracy(check=transform.exact)).fault:
        raise AssertionError(f"{transform.name} is not exact: {fault}")
    return result


def _check_hook_names(plugin: ModuleType) -> None:
    """Find the misspelt hooks that the registry passes over: those without the prefix and the mark."""
    known = [name for name in vars(hooks) if name.startswith(f"{hooks.PROJECT}_")]
    for name, function in inspect.getmembers(plugin, inspect.isfunction):
        if not _is_marked(function) and (meant := nearest(name, known, _SAME_HOOK)):
            raise AssertionError(f"{name} is never called: name it {meant}, and mark it with @hookimpl")


def _is_marked(function: object) -> bool:
    return hasattr(function, f"{hooks.PROJECT}_impl")


def _forgets_to_return(function: object) -> bool:
    """Whether a function does some work, and yet can only return a constant such as None."""
    steps = list(dis.get_instructions(function)) if inspect.isfunction(function) else []
    may_return_model = any(
        step.opname == "RETURN_VALUE" and (step.is_jump_target or before.opname != "LOAD_CONST")
        for before, step in pairwise(steps)
    )
    return not may_return_model and any(step.opname.startswith("CALL") for step in steps)


def _check_declaration(transform: Transform) -> None:
    if fault := transform_fault(transform, {}):
        raise AssertionError(f"the plugin {fault}")
    second = "a profiler" if isinstance(transform, Rewrite) else "samples" if transform.calibrates else None
    try:
        inspect.signature(transform.apply).bind(*(["model", second] if second else ["model"]))
    except TypeError:
        wanted = f"a model and {second}" if second else "a model alone"
        raise AssertionError(f"`apply` of {transform.name} must take {wanted}") from None
    transform.applies(ModelInfo(0, (), (), (), (), (), ()))


def _entry(plugin: ModuleType) -> EntryPoint:
    return EntryPoint(f"{plugin.__name__} under test", plugin.__name__, plugin.__name__, "0")


def _loaded(entries: list[EntryPoint]) -> Registry:
    registry = Registry(entries)
    if registry.problems:
        raise AssertionError("; ".join(registry.problems))
    return registry


def _check_fact(fact: Fact) -> None:
    if not (isinstance(fact.values, list | tuple) and isinstance(fact.aliases, Mapping)):
        raise AssertionError(f"{fact.name} needs a tuple as its `values`, and a dict as its `aliases`")
    for text in (*fact.values, *fact.aliases, *fact.aliases.values()):
        if not isinstance(text, str) or text != text.lower():
            raise AssertionError(f"{fact.name} declares {text!r}, which is not text in lower case")
    if (fact.values or fact.form) and fact.type not in ("text", "set"):
        raise AssertionError(f"{fact.name} has `values` or a `form`, which only text and sets take")
    try:
        re.compile(fact.form)
    except (re.error, TypeError) as error:
        raise AssertionError(f"`form` of {fact.name} is not a regular expression: {error}") from None
    for alias, value in fact.aliases.items():
        if alias in fact.values:
            raise AssertionError(f"{fact.name} has {alias!r} both as a value and as an alias")
        if not is_possible(fact, value):
            raise AssertionError(f"the alias {alias!r} of {fact.name} leads to {value!r}, which is no value")


def _check_provider(provider: Provider, vocabulary: Vocabulary) -> None:
    reader, span = Reader(vocabulary), start_of(provider.name)
    read_match(reader, from_python(provider.requires or {}, span), span)
    if reader.problems:
        raise AssertionError(f"`requires` of {provider.name}: {reader.problems[0].message}")
    used = [Settings(session=provider.session)]
    if provider.cache_options:
        used.append(Settings(options=provider.cache_options("folder")))
    for effort in ("rapid", "normal", "exhaustive"):
        for facts in ({}, {"model.ops": frozenset({"conv"})}):
            context = Context(
                facts=facts, threads=4, device=0, effort=effort, objective="latency", options={}
            )
            used += [provider.defaults(context)] if provider.defaults else []
            used += (
                [variant for group in provider.variants(context) for variant in group]
                if provider.variants
                else []
            )
    named = {name for settings in used for name in settings.options}
    named |= {name for pair in provider.conflicts for name in pair} | {provider.device_option} - {""}
    if undeclared := named - {*provider.options, *provider.flags, *CONFIG_KEYS}:
        raise AssertionError(f"{provider.name} uses options that it does not declare: {sorted(undeclared)}")
    for settings in used:
        read_overrides({"session": settings.session, "config": settings.config})
