"""Facts about the ONNX Runtime that is installed here."""

import re
from collections.abc import Collection

from policy_engine.errors import PolicyEngineError
from policy_engine.plugin import Fact, Host, Probe, Provider, hookimpl
from policy_engine.probing.installed import distributions, normalise
from policy_engine.probing.registry import load_registry
from policy_engine.runtime.ort import built_in_providers, import_ort

FACTS = (
    Fact("ort.version", "version", "ONNX Runtime's version"),
    Fact("ort.package", "text", "the distribution that it came from, such as onnxruntime-gpu"),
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
        "ort.providers": {
            provider.name
            for provider in providers
            if provider.ort_name in built_in or _has_wheel(provider, installed)
        },
    }


def _has_wheel(provider: Provider, installed: Collection[str]) -> bool:
    return provider.wheel is not None and normalise(provider.wheel.distribution) in installed
