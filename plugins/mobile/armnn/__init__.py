"""Arm NN's NNAPI driver, which an integrator adds to an Android board. It is not a provider of ORT."""

from policy_engine.plugin import DeviceCheck, Exporter, Fact, Host, Probe, hookimpl

from ...probes.android.properties import read_properties
from .performance import PROPERTIES, ratio


def _read(host: Host) -> dict[str, object]:
    found = read_properties(host)
    return {entry.fact: ratio(found[name]) for name, entry in PROPERTIES.items() if name in found}


@hookimpl
def ort_policy_probes() -> list[Probe]:
    facts = [
        Fact(entry.fact, "float", f"the property {name}", keyed=False) for name, entry in PROPERTIES.items()
    ]
    return [Probe(name="armnn", facts=facts, read=_read)]


@hookimpl
def ort_policy_checks() -> list[DeviceCheck]:
    from .checks import check_driver

    return [DeviceCheck("armnn", check_driver)]


@hookimpl
def ort_policy_exporters() -> list[Exporter]:
    from .export import export

    return [Exporter("armnn", export, settings=("board",))]
