"""Facts about the ONNX Runtime that is installed here."""

import contextlib
import importlib.util
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from policy_engine import PolicyEngineError
from policy_engine.plugin import (
    DeviceCheck,
    Fact,
    Facts,
    Finding,
    Host,
    Probe,
    built_in_providers,
    declared_providers,
    hookimpl,
    import_ort,
    installed_version,
)

from . import spellings

FACTS = (
    Fact("ort.version", "version", "ONNX Runtime's version"),
    Fact(
        "ort.package",
        "text",
        "the distribution that it came from, such as onnxruntime-gpu",
        values=spellings.ORT_PACKAGES,
        aliases={"onnxruntime-cpu": "onnxruntime", "onnxruntime-cuda": "onnxruntime-gpu"},
        form=r"[a-z\d-]+",
    ),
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
    built_in = built_in_providers()
    release = re.match(r"\d+(\.\d+)*", ort.__version__)
    return {
        "ort.version": release[0] if release else None,
        "ort.package": _normalise(getattr(ort, "package_name", "") or "onnxruntime"),
        "ort.cuda": cuda_of_build(),
        "ort.providers": {
            provider.name
            for provider in declared_providers().values()
            # Registering a wheel's library would run its code outside a trial, so its presence is enough.
            if provider.ort_name in built_in
            or (provider.wheel and installed_version(provider.wheel.distribution))
        },
    }


def cuda_of_build() -> str | None:
    """Read from the package's own record, without importing it."""
    package = importlib.util.find_spec("onnxruntime") if sys.modules.get("onnxruntime", True) else None
    if package and package.origin:
        with contextlib.suppress(OSError):
            record = Path(package.origin).with_name("capi") / "build_and_package_info.py"
            if found := re.search(r"cuda_version = .(\d[\d.]*)", record.read_text("utf-8", "replace")):
                return found[1]
    return None


@hookimpl
def ort_policy_checks() -> list[DeviceCheck]:
    return [DeviceCheck("ort", _check_builds)]


def _check_builds(host: Host, facts: Facts) -> Iterator[Finding]:
    if not host.local:
        return
    from importlib import metadata

    builds = sorted(
        name
        for name in {_normalise(found.metadata.json.get("name", "")) for found in metadata.distributions()}
        if "onnxruntime" in name
        and any(file.as_posix() == "onnxruntime/__init__.py" for file in metadata.files(name) or ())
    )
    folders = [str(metadata.distribution(name).locate_file("")) for name in builds]
    # Builds in different folders of the path only hide one another.
    if clashing := [name for name, folder in zip(builds, folders, strict=True) if folders.count(folder) > 1]:
        yield Finding(
            "overlapping-builds",
            f"{' and '.join(clashing)} are installed over one another, so their files are mixed",
            f"pip uninstall {' '.join(clashing)}, then install one of them",
            "error",
        )


def _normalise(name: object) -> str:
    return re.sub(r"[-_.]+", "-", str(name)).lower()
