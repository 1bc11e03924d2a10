"""Loads the plugins and collects what they declare. A broken one costs its own contribution and a warning."""

import importlib
import os
import sys
import threading
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import pluggy

from policy_engine import hookspecs
from policy_engine.checks import SEVERITIES, Finding
from policy_engine.errors import PolicyEngineWarning
from policy_engine.exporting import Exporter
from policy_engine.policy.declarations import Fact, Provider, Vocabulary
from policy_engine.probing.guard import Outcome, run_guarded, run_here
from policy_engine.probing.installed import EntryPoint, all_entry_points
from policy_engine.probing.probe import ModelProbe, Probe
from policy_engine.probing.validation import probe_fault, provider_fault

PLUGIN_TIME_LIMIT = 10.0
CHECK_TIME_LIMIT = 120.0
PROBES_HOOK = "ort_policy_probes"
PROVIDERS_HOOK = "ort_policy_providers"


class Registry:
    """The loaded plugins and their declarations."""

    def __init__(self, entries: Sequence[EntryPoint]) -> None:
        self.versions: dict[str, str] = {}  # of each loaded plugin's distribution
        self.plugin_of: dict[str, str] = {}  # by provider name
        self.problems: tuple[str, ...] = ()
        self._hung: set[str] = set()  # never called again, so that each costs one wait
        self._facts: dict[str, Fact] = {}
        self._providers: dict[str, Provider] = {}
        self._probes: dict[str, tuple[str, Probe | ModelProbe]] = {}
        # One manager a plugin, since pluggy abandons a call at the first implementation that raises.
        self._managers: dict[str, pluggy.PluginManager] = {}

        # Built-in plugins come first here, so that a newcomer can never take their names.
        claimed: dict[str, EntryPoint] = {}
        self.built_in = frozenset(entry.name for entry in entries if entry.built_in)
        for entry in entries:
            owner = claimed.setdefault(entry.name, entry)
            if owner is entry:
                self._load(entry)
            else:
                self._note(entry.name, f"of {entry.distribution} has a name taken by {owner.distribution}")

        self._order = sorted(self._managers, key=lambda name: (claimed[name].built_in, name))
        self.vocabulary = Vocabulary(self._facts, self._providers)
        self.probes = tuple(
            probe for name in self._order for plugin, probe in self._probes.values() if plugin == name
        )

    def call(self, hook_name: str, **kwargs: object) -> list[tuple[str, Any]]:
        """The result of each plugin that implements the hook. One that fails is left out, with a warning."""
        results = []
        for plugin in self._order:
            if self._implements(plugin, hook_name):
                result, failure = self._call_one(plugin, hook_name, kwargs)
                if failure:
                    _warn(f"plugin '{plugin}' in {hook_name} {failure}")
                else:
                    results.append((plugin, result))
        return results

    def run_checks(self, kind: Any, *arguments: object) -> list[Finding]:
        """The findings of every check of one kind. A check that breaks is a finding itself."""
        findings: list[Finding] = []
        for plugin, checks in self.call("ort_policy_checks"):
            for check in checks if isinstance(checks, list | tuple) else ():
                if isinstance(check, kind):
                    found, failure = run_guarded(partial(_findings_of, check, arguments), CHECK_TIME_LIMIT)
                    broken = Finding("broken-check", f"check '{check.name}' of plugin '{plugin}' {failure}")
                    findings += [broken] if failure else found
        return findings

    def exporters(self) -> dict[str, Exporter]:
        """Built-in ones come last in a call, so that a newcomer cannot take their names."""
        offered = (
            each
            for _, result in self.call("ort_policy_exporters")
            if isinstance(result, list | tuple)
            for each in result
        )
        return {each.name.lower(): each for each in offered if isinstance(each, Exporter)}

    def _load(self, entry: EntryPoint) -> None:
        manager, failure = self._run(entry.name, partial(_import_and_register, entry))
        if failure:
            self._note(entry.name, f"was not loaded: {entry.target} {failure}")
            return
        self._managers[entry.name] = manager
        self.versions[entry.name] = entry.version
        for hook_name, hook in vars(manager.hook).items():
            if not hook.has_spec() and not all(impl.optionalhook for impl in hook.get_hookimpls()):
                self._note(entry.name, f"implements {hook_name}, which is not a hook of this version")
        self._add_providers(entry.name)
        self._add_probes(entry.name)

    def _add_providers(self, plugin: str) -> None:
        for provider in self._declared(plugin, PROVIDERS_HOOK):
            if fault := provider_fault(provider, self.plugin_of):
                self._note(plugin, f"in {PROVIDERS_HOOK} {fault}")
            else:
                self._providers[provider.name] = provider
                self.plugin_of[provider.name] = plugin

    def _add_probes(self, plugin: str) -> None:
        for probe in self._declared(plugin, PROBES_HOOK):
            if fault := probe_fault(probe, self._probes, self._facts):
                self._note(plugin, f"in {PROBES_HOOK} {fault}")
            else:
                self._probes[probe.name] = (plugin, probe)
                for fact in probe.facts:
                    self._facts.setdefault(fact.name, fact)

    def _declared(self, plugin: str, hook_name: str) -> Sequence[Any]:
        if not self._implements(plugin, hook_name):
            return ()
        result, failure = self._call_one(plugin, hook_name, {})
        if not failure and isinstance(result, list | tuple):
            return result
        self._note(plugin, f"in {hook_name} {failure or f'returned {type(result).__name__}, not a list'}")
        return ()

    def _implements(self, plugin: str, hook_name: str) -> bool:
        hook = getattr(self._managers[plugin].hook, hook_name)
        return plugin not in self._hung and bool(hook.get_hookimpls())

    def _call_one(self, plugin: str, hook_name: str, kwargs: dict[str, object]) -> tuple[Any, str | None]:
        def call() -> object:
            result = next(iter(getattr(self._managers[plugin].hook, hook_name)(**kwargs)), None)
            # A generator runs the plugin's code as it is read, so that too belongs under the guard.
            return list(result) if isinstance(result, Iterator) else result

        return self._run(plugin, call)

    def _run(self, plugin: str, call: Callable[[], object]) -> Outcome:
        """Our own plugins do not wait on anything here, and a thread for each would slow every start."""
        outcome = run_here(call) if plugin in self.built_in else run_guarded(call, PLUGIN_TIME_LIMIT)
        if outcome.overran:
            self._hung.add(plugin)
        return outcome

    def _note(self, plugin: str, problem: str) -> None:
        self.problems += (f"plugin '{plugin}' {problem}",)


def _findings_of(check: Any, arguments: Sequence[object]) -> list[Finding]:
    found = list(check.run(*arguments))
    if not all(isinstance(each, Finding) and each.severity in SEVERITIES for each in found):
        raise TypeError("it must give Finding objects, each with a known severity")
    return found


def _import_and_register(entry: EntryPoint) -> pluggy.PluginManager:
    module, _, attributes = entry.target.partition(":")
    plugin = reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
    manager = pluggy.PluginManager(hookspecs.PROJECT)
    manager.add_hookspecs(hookspecs)
    manager.register(plugin, entry.name)
    return manager


def _warn(problem: str) -> None:
    warnings.warn(" ".join(problem.split()), PolicyEngineWarning, stacklevel=3)


_lock = threading.Lock()
_loaded: dict[frozenset[str] | None, tuple[list[str], Registry]] = {}


def load_registry(only: Collection[str] | None = None) -> Registry:
    """Load every plugin, or those that `only` names. The result is kept while sys.path is unchanged."""
    wanted = None if only is None else frozenset(only)
    with _lock:
        if wanted in _loaded and _loaded[wanted][0] == sys.path:
            return _loaded[wanted][1]
        registry = Registry([entry for entry in all_entry_points() if wanted is None or entry.name in wanted])
        _loaded[wanted] = (list(sys.path), registry)  # taken afterwards, as a plugin may extend the path
    for problem in registry.problems:
        _warn(problem)
    return registry


def _renew_lock() -> None:
    """The thread that held the lock does not exist in a forked child."""
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
