"""Loads the plugins and collects what they declare. A broken one costs its own contribution and a warning."""

import importlib
import os
import sys
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import pluggy

from policy_engine.errors import PolicyEngineWarning
from policy_engine.registry import hooks
from policy_engine.registry.guard import Guarded, run_guarded, run_here
from policy_engine.registry.hooks import SEVERITIES, Exporter, Finding, ModelProbe, Probe
from policy_engine.registry.installed import EntryPoint, all_entry_points
from policy_engine.registry.validation import metric_fault, probe_fault, provider_fault, transform_fault
from policy_engine.types.declarations import Fact, Metric, Provider, Transform, Vocabulary
from policy_engine.types.plan import Accuracy

PLUGIN_TIME_LIMIT = 10.0
CHECK_TIME_LIMIT = 120.0


class Registry:
    """The loaded plugins and their declarations."""

    def __init__(self, entries: Sequence[EntryPoint]) -> None:
        self.versions: dict[str, str] = {}  # of each loaded plugin's distribution
        self.plugin_of: dict[str, str] = {}  # by provider name
        self.plugin_of_transform: dict[str, str] = {}
        self.plugin_of_metric: dict[str, str] = {}
        self.problems: tuple[str, ...] = ()
        self._hung: set[str] = set()  # never called again, so that each costs one wait
        self._facts: dict[str, Fact] = {}
        self._providers: dict[str, Provider] = {}
        self._transforms: dict[str, Transform] = {}
        self._metrics: dict[str, Metric] = {}
        self._probes: dict[str, tuple[str, Probe | ModelProbe]] = {}
        self._manager = pluggy.PluginManager(hooks.PROJECT)
        self._manager.add_hookspecs(hooks)

        # Built-in plugins come first here, so that a newcomer can never take their names.
        claimed: dict[str, EntryPoint] = {}
        self.built_in = frozenset(entry.name for entry in entries if entry.built_in)
        for entry in entries:
            owner = claimed.setdefault(entry.name, entry)
            if owner is entry:
                self._load(entry)
            else:
                self._note(entry.name, f"of {entry.distribution} has a name taken by {owner.distribution}")

        self._order = sorted(self.versions, key=lambda name: (claimed[name].built_in, name))
        self.vocabulary = Vocabulary(self._facts, self._providers, self._transforms, self._metrics)
        self.probes = tuple(
            probe for name in self._order for plugin, probe in self._probes.values() if plugin == name
        )

    @property
    def built_in_facts(self) -> set[str]:
        """The names of the facts that the built-in probes declare."""
        own = (probe for plugin, probe in self._probes.values() if plugin in self.built_in)
        return {fact.name for probe in own for fact in probe.facts}

    def metrics_in(self, bounds: Iterable[Accuracy]) -> list[Metric]:
        """The metrics that these bounds limit."""
        keys = {key for bound in bounds for key, _ in bound.metrics}
        return [metric for metric in self._metrics.values() if metric.key in keys]

    def call(self, hook_name: str, **kwargs: object) -> list[tuple[str, Any]]:
        """The result of each plugin that implements the hook. One that fails is left out, with a warning."""
        results = []
        for plugin in self._order:
            if self._hookimpls(plugin, hook_name):
                result, failure = self._call_one(plugin, hook_name, kwargs)
                if failure:
                    _warn(f"plugin '{plugin}' in {hook_name} {failure}")
                else:
                    results.append((plugin, result))
        return results

    def is_heard(self, hook_name: str) -> bool:
        """Whether a plugin implements the hook. A built-in one can decline for now, by `is_listening()`."""
        return any(
            impl.plugin_name not in self.built_in or getattr(impl.plugin, "is_listening", lambda: True)()
            for impl in getattr(self._manager.hook, hook_name).get_hookimpls()
        )

    def run_checks(self, kind: Any, *arguments: object) -> list[Finding]:
        """The findings of every check of one kind. A check that breaks is a finding itself."""
        findings: list[Finding] = []
        for plugin, check in self._offered("ort_policy_checks", kind):
            found, failure = run_guarded(partial(_findings_of, check, arguments), CHECK_TIME_LIMIT)
            if failure:
                found = [Finding("broken-check", f"check '{check.name}' of plugin '{plugin}' {failure}")]
            findings += found
        return findings

    def exporters(self) -> dict[str, Exporter]:
        """The formats of `export`, by name. Built-in ones come last, so a newcomer cannot replace them."""
        offered = self._offered("ort_policy_exporters", Exporter)
        return {exporter.name.lower(): exporter for _, exporter in offered}

    def _offered(self, hook_name: str, kind: type) -> Iterator[tuple[str, Any]]:
        """The objects of one kind that a hook lists, each with its plugin."""
        for plugin, result in self.call(hook_name):
            if isinstance(result, list | tuple):
                yield from ((plugin, item) for item in result if isinstance(item, kind))

    def _load(self, entry: EntryPoint) -> None:
        plugin, failure = self._run(entry.name, partial(_import_target, entry.target))
        failure = failure or run_here(partial(self._manager.register, plugin, entry.name)).failure
        if failure:
            self._note(entry.name, f"was not loaded: {entry.target} {failure}")
            return
        self.versions[entry.name] = entry.version
        for name, hook in vars(self._manager.hook).items():
            if not hook.has_spec() and not all(
                impl.optionalhook for impl in self._hookimpls(entry.name, name)
            ):
                self._note(entry.name, f"implements {name}, which is not a hook of this version")
        for name in () if entry.built_in else self._unmarked_hooks(plugin):
            self._note(entry.name, f"has {name} without @hookimpl, so it is never called")
        self._add_declarations(entry.name)

    def _unmarked_hooks(self, plugin: object) -> list[str]:
        named = (name for name in dir(plugin) if name.startswith("ort_policy_"))
        functions = (name for name in named if callable(getattr(plugin, name)))
        return [name for name in functions if self._manager.parse_hookimpl_opts(plugin, name) is None]

    def _add_declarations(self, plugin: str) -> None:
        for provider in self._declared(plugin, "providers", provider_fault, self.plugin_of):
            self._providers[provider.name] = provider
            self.plugin_of[provider.name] = plugin
        for probe in self._declared(plugin, "probes", probe_fault, self._probes, self._facts):
            self._probes[probe.name] = (plugin, probe)
            for fact in probe.facts:
                self._facts.setdefault(fact.name, fact)
        for transform in self._declared(plugin, "transforms", transform_fault, self.plugin_of_transform):
            self._transforms[transform.name] = transform
            self.plugin_of_transform[transform.name] = plugin
        for metric in self._declared(plugin, "accuracy_metrics", metric_fault, self.plugin_of_metric):
            self._metrics[metric.name] = metric
            self.plugin_of_metric[metric.name] = plugin

    def _declared(
        self, plugin: str, kind: str, find_fault: Callable[..., str | None], *taken: object
    ) -> Iterator[Any]:
        """Yield a plugin's sound declarations of one kind, and note the others."""
        hook_name = f"ort_policy_{kind}"
        if not self._hookimpls(plugin, hook_name):
            return
        result, failure = self._call_one(plugin, hook_name, {})
        if failure or not isinstance(result, list | tuple):
            self._note(plugin, f"in {hook_name} {failure or f'returned {type(result).__name__}, not a list'}")
            return
        for declaration in result:
            if fault := find_fault(declaration, *taken):
                self._note(plugin, f"in {hook_name} {fault}")
            else:
                yield declaration

    def _hookimpls(self, plugin: str, hook_name: str) -> list[pluggy.HookImpl]:
        every = getattr(self._manager.hook, hook_name).get_hookimpls()
        return [impl for impl in reversed(every) if impl.plugin_name == plugin and plugin not in self._hung]

    def _call_one(self, plugin: str, hook_name: str, kwargs: dict[str, object]) -> Guarded:
        """Call one plugin's hook. pluggy's own call would end at the first plugin that raises."""

        def call() -> object:
            hookimpls = self._hookimpls(plugin, hook_name)
            results = [hook.function(*(kwargs[name] for name in hook.argnames)) for hook in hookimpls]
            result = next((result for result in results if result is not None), None)
            # A generator runs the plugin's code as it is read, so that too belongs under the guard.
            return list(result) if isinstance(result, Iterator) else result

        return self._run(plugin, call)

    def _run(self, plugin: str, call: Callable[[], object]) -> Guarded:
        """Run a plugin's code under guard. Built-in ones never wait here, so they are spared a thread."""
        result = run_here(call) if plugin in self.built_in else run_guarded(call, PLUGIN_TIME_LIMIT)
        if result.overran:
            self._hung.add(plugin)
        return result

    def _note(self, plugin: str, problem: str) -> None:
        self.problems += (f"plugin '{plugin}' {problem}",)


def _import_target(target: str) -> object:
    module, _, attributes = target.partition(":")
    return reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))


def _findings_of(check: Any, arguments: Sequence[object]) -> list[Finding]:
    found = list(check.run(*arguments))
    if not all(isinstance(item, Finding) and item.severity in SEVERITIES for item in found):
        raise TypeError("it must give Finding objects, each with a known severity")
    return found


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


def declared_providers() -> Mapping[str, Provider]:
    """Every plugin's providers, by name. Do not call it on import, or in a hook that declares something."""
    return load_registry().vocabulary.providers


def _renew_lock() -> None:
    """The thread that held the lock does not exist in a forked child."""
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
