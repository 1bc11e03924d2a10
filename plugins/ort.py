"""Facts about the ONNX Runtime that is installed here."""

import importlib.util
import os
import re
import sys
from collections.abc import Collection, Iterator

from policy_engine.errors import PolicyEngineError
from policy_engine.plugin import DeviceCheck, Fact, Finding, Host, Probe, Provider, hookimpl
from policy_engine.policy.declarations import Facts
from policy_engine.probing.hosts import LocalHost
from policy_engine.probing.installed import distributions, normalise
from policy_engine.probing.registry import load_registry
from policy_engine.runtime.ort import built_in_providers, import_ort

FACTS = (
    Fact("ort.version", "version", "ONNX Runtime's version"),
    Fact("ort.package", "text", "the distribution that it came from, such as onnxruntime-gpu"),
    Fact("ort.cuda", "version", "the CUDA that it was built for"),
    Fact("ort.providers", "set", "the providers that are built in, or installed as wheels", keyed=False),
)


@hookimpl
def ort_policy_probes() -> list[Probe]:
    return [Probe(name="ort", facts=FACTS, read=read_ort)]


def read_ort(host: Host) -> dict[str, object]:
    if not host.local:
        return {}
    try:
        ort = import_ort()
    except PolicyEngineError:
        return {}
    # Registering a plugin library would run its code here, outside a trial, so an installed wheel is enough.
    built_in, installed = built_in_providers(), distributions()
    providers = load_registry().vocabulary.providers.values()
    release = re.match(r"\d+(\.\d+)*", ort.__version__)
    return {
        "ort.version": release[0] if release else None,
        "ort.package": normalise(getattr(ort, "package_name", "") or "onnxruntime"),
        "ort.cuda": cuda_of_build(),
        "ort.providers": {
            provider.name
            for provider in providers
            if provider.ort_name in built_in or _has_wheel(provider, installed)
        },
    }


def cuda_of_build() -> str | None:
    """Read from the package's own record, without importing it."""
    package = importlib.util.find_spec("onnxruntime") if sys.modules.get("onnxruntime", True) else None
    folder = os.path.dirname(package.origin or "") if package else ""
    record = LocalHost().read(os.path.join(folder, "capi", "build_and_package_info.py")) if folder else None
    found = re.search(r"cuda_version = .(\d[\d.]*)", record) if record and "cuda" in record else None
    return found[1] if found else None


@hookimpl
def ort_policy_checks() -> list[DeviceCheck]:
    return [DeviceCheck("ort", _check_builds)]


def _check_builds(host: Host, facts: Facts) -> Iterator[Finding]:
    if not host.local:
        return
    import importlib.metadata

    builds = sorted(
        name
        for name in distributions()
        if "onnxruntime" in name
        and any(file.as_posix() == "onnxruntime/__init__.py" for file in importlib.metadata.files(name) or ())
    )
    folders = [str(importlib.metadata.distribution(name).locate_file("")) for name in builds]
    # Builds in different folders of the path only hide one another.
    if clashing := [name for name, folder in zip(builds, folders, strict=True) if folders.count(folder) > 1]:
        yield Finding(
            "overlapping-builds",
            f"{' and '.join(clashing)} are installed over one another, so their files are mixed",
            f"pip uninstall {' '.join(clashing)}, then install one of them",
            "error",
        )


def _has_wheel(provider: Provider, installed: Collection[str]) -> bool:
    return provider.wheel is not None and normalise(provider.wheel.distribution) in installed
