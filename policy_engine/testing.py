"""A test kit for plugin authors. It works on a plugin's module, which need not be installed."""

import warnings
from collections.abc import Mapping
from types import ModuleType

from policy_engine.errors import PolicyEngineWarning
from policy_engine.policy.declarations import Context, FactValue, Provider, Settings, Vocabulary
from policy_engine.policy.nodes import from_python, start_of
from policy_engine.policy.read_conditions import read_match
from policy_engine.policy.reader import Reader
from policy_engine.policy.session_settings import CONFIG_KEYS, read_overrides
from policy_engine.probing.dump import DumpHost
from policy_engine.probing.gather import gather_facts
from policy_engine.probing.installed import EntryPoint, all_entry_points
from policy_engine.probing.probe import Host
from policy_engine.probing.registry import Registry

__all__ = ["DumpHost", "FakeHost", "check_plugin", "read_facts"]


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
    others = [each for each in all_entry_points() if each.built_in and each.target != own.target]
    registry = _loaded([*others, own])
    if found := read_facts(plugin, FakeHost()):
        raise AssertionError(f"on a device with no files, its probes find {found}")
    for name, provider in registry.vocabulary.providers.items():
        if registry.plugin_of[name] == own.name:
            _check_provider(provider, registry.vocabulary)


def _entry(plugin: ModuleType) -> EntryPoint:
    return EntryPoint(f"{plugin.__name__} under test", plugin.__name__, plugin.__name__, "0")


def _loaded(entries: list[EntryPoint]) -> Registry:
    registry = Registry(entries)
    if registry.problems:
        raise AssertionError("; ".join(registry.problems))
    return registry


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
                [each for group in provider.variants(context) for each in group] if provider.variants else []
            )
    named = {name for settings in used for name in settings.options}
    named |= {name for pair in provider.conflicts for name in pair} | {provider.device_option} - {""}
    if undeclared := named - {*provider.options, *provider.flags, *CONFIG_KEYS}:
        raise AssertionError(f"{provider.name} uses options that it does not declare: {sorted(undeclared)}")
    for settings in used:
        read_overrides({"session": settings.session, "config": settings.config})
