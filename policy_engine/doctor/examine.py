"""Examines a device. ONNX Runtime is only ever imported in a worker, since the import itself may crash."""

import importlib.metadata
import re
import time
from collections.abc import Callable
from dataclasses import asdict

from policy_engine.doctor.report import Report, Standing
from policy_engine.facts.gather import gather_facts
from policy_engine.policy.planner import INSTALLED, forced_plan
from policy_engine.policy.types import Policy
from policy_engine.policy.values import version_tuple
from policy_engine.registry.hooks import DeviceCheck, Finding, Host
from policy_engine.registry.installed import installed_version
from policy_engine.registry.plugins import Registry
from policy_engine.runtime.options import SessionSpec
from policy_engine.runtime.ort import INSTALL
from policy_engine.runtime.settings import THREADS
from policy_engine.tuning.worker import Deadline, Worker, WorkerError
from policy_engine.tuning.worker_calls import Opening, answer, get_ready, open_model
from policy_engine.types.declarations import CPU, Context, Facts, Provider, Settings
from policy_engine.types.plan import Candidate, Measure

TIME_LIMIT = 60.0
_SMALL_MODEL = """
<ir_version: 9, opset_import: ["": 17]>
check (float[1,1,4,4] x) => (float[1,1,3,3] y) <float[1,1,2,2] w = {1, 2, 3, 4}> { y = Conv(x, w) }
"""
_NO_DEVICE = "offers no such device"
_REINSTALL = "uninstall every onnxruntime build, then install one; on SIGILL, try another release"


def examine(host: Host, registry: Registry, policy: Policy, progress: Callable[[str], None]) -> Report:
    findings = [
        Finding("broken-plugin", problem, "repair or uninstall it", "error") for problem in registry.problems
    ]
    facts = _local_facts(host, registry, findings) if host.local else _probed(host, registry, findings)
    providers = sorted(
        registry.vocabulary.providers.values(), key=lambda provider: (provider.name != CPU, provider.name)
    )
    standings = []
    for provider in providers:
        standing = _by_facts(provider, facts, host.local, registry, policy)
        if standing is None:
            progress(f"trying {provider.name}")
            standing = _by_trial(provider, facts, host.device, registry)
        standings.append(standing)
    findings += _wasted_installs(standings, registry)
    findings += registry.run_checks(DeviceCheck, host, facts)
    runtime = f"{facts['ort.package']} {facts['ort.version']}" if "ort.version" in facts else None
    return Report(runtime, dict(sorted(registry.versions.items())), standings, findings, facts)


def _local_facts(host: Host, registry: Registry, findings: list[Finding]) -> Facts:
    try:
        with Worker() as worker:
            worker.call(Deadline(time.monotonic() + TIME_LIMIT), get_ready, ())
    except WorkerError as fault:
        message = fault.reason if fault.raised else f"importing ONNX Runtime fails: {fault.reason}"
        repair = INSTALL if "not installed" in message else _REINSTALL
        findings.append(Finding("ort-broken", message, repair, "error"))
        return _probed(host, registry, findings, without="ort")
    return _probed(host, registry, findings)


def _probed(host: Host, registry: Registry, findings: list[Finding], without: str = "") -> Facts:
    gathered = gather_facts(registry, host, without)
    if not gathered.facts:
        findings.append(
            Finding("no-facts", "no fact was found", "a dump is a folder with getprop.txt and the like")
        )
    for name in gathered.failed:
        findings.append(Finding("probe-failed", f"the probe {name} failed, so facts may be missing"))
    return gathered.facts


def _by_facts(
    provider: Provider, facts: Facts, local: bool, registry: Registry, policy: Policy
) -> Standing | None:
    """None where only a trial can tell."""
    name, installed = provider.name, facts.get(INSTALLED)
    if local and not isinstance(installed, frozenset):
        return Standing(name, "unknown", "ONNX Runtime does not work")
    is_installed = isinstance(installed, frozenset) and name in installed
    as_if_installed = {**facts, INSTALLED: frozenset({name})}
    for exclusion in forced_plan(policy, name, as_if_installed, registry.vocabulary).excluded:
        if exclusion.status == "denied":
            return Standing(name, "denied", exclusion.reason, "mend the cause, or `waive` the deny")
        if is_installed:
            return Standing(name, "unusable", exclusion.reason, "check the device, its driver and --device")
        return Standing(name, "absent", f"it needs {provider.needs or 'another device'}")
    if not local:
        return Standing(name, "possible", "no fact rules it out")
    if not is_installed:
        return Standing(name, "absent", "it is not installed", provider.install or None)
    least = _least_ort(provider)
    if version_tuple(str(facts["ort.version"])) < version_tuple(least):
        reason = f"its wheel needs ONNX Runtime {least} or later, and this is {facts['ort.version']}"
        return Standing(name, "unusable", reason, f'pip install "{facts["ort.package"]}>={least}"')
    return None


def _least_ort(provider: Provider) -> str:
    """A wheel newer than our declaration may ask for more."""
    if not provider.wheel or not installed_version(provider.wheel.distribution):
        return "0"
    requirements = "\n".join(importlib.metadata.requires(provider.wheel.distribution) or ())
    stated = re.findall(r"^onnxruntime *\(?>= *([\d.]+)", requirements, re.M)
    return str(max([provider.wheel.min_ort, *stated], key=version_tuple))


def _by_trial(provider: Provider, facts: Facts, device: int, registry: Registry) -> Standing:
    import numpy as np
    import onnx.parser

    name, deadline = provider.name, Deadline(time.monotonic() + TIME_LIMIT)
    model = onnx.parser.parse_model(_SMALL_MODEL).SerializeToString()
    try:
        spec = _untuned(provider, facts, device)
        with Worker() as worker:
            worker.call(deadline, open_model, Opening(model, spec, {registry.plugin_of[name]}))
            worker.call(deadline, answer, {"x": np.ones((1, 1, 4, 4), np.float32)})
    except WorkerError as fault:
        return Standing(name, "unusable", fault.reason, _repair(provider, fault.reason))
    except Exception as error:
        return Standing(name, "unusable", f"its plugin raised {error!r}", "repair or uninstall the plugin")
    return Standing(name, "usable", "it ran a small model")


def _untuned(provider: Provider, facts: Facts, device: int) -> SessionSpec:
    measure = Measure()
    where = Context(
        facts=facts, threads=1, device=device, effort=measure.effort, objective=measure.objective, options={}
    )
    defaults = provider.defaults(where) if provider.defaults else Settings()
    spec = SessionSpec(Candidate(provider.name, provider.name, session={THREADS: 1}), device)
    return spec.adding(**asdict(defaults)).adding(session=provider.session)


def _repair(provider: Provider, reason: str) -> str:
    if "API version" in reason:
        return "its wheel is too new for this ONNX Runtime: upgrade that, or install an older wheel"
    if missing := re.search(r"(\S+): cannot open shared object", reason):
        return f"install {missing[1]}, or put its folder on LD_LIBRARY_PATH ({provider.install})"
    if provider.wheel and _lacks_device(provider, reason):
        return f"if this machine has no such device: pip uninstall {provider.wheel.distribution}"
    return f"it needs {provider.needs}" if provider.needs else f"reinstall it: {provider.install}"


def _lacks_device(provider: Provider, reason: str) -> bool:
    return _NO_DEVICE in reason or bool(provider.no_device and re.search(provider.no_device, reason))


def _wasted_installs(standings: list[Standing], registry: Registry) -> list[Finding]:
    """A full build brings several providers, and has done its job where one of them works."""
    providers = registry.vocabulary.providers
    built_in = [
        standing
        for standing in standings
        if standing.provider != CPU and not providers[standing.provider].wheel
    ]
    spared = built_in if any(standing.status == "usable" for standing in built_in) else []
    wasted = [standing for standing in standings if standing.status == "unusable" and standing not in spared]
    message = f"installed, and unusable: {', '.join(standing.provider for standing in wasted)}"
    # One image often serves machines with and without a wheel's device.
    harmless = all(
        providers[standing.provider].wheel and _lacks_device(providers[standing.provider], standing.reason)
        for standing in wasted
    )
    return [Finding("unusable-provider", message, None, "warning" if harmless else "error")] if wasted else []
