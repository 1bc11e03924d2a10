"""The NNAPI drivers that a device's VINTF manifests declare."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from xml.etree import ElementTree

from policy_engine.plugin import Host

HAL = "android.hardware.neuralnetworks"


class Driver(NamedTuple):
    instance: str
    version: str  # 1.n for HIDL; 2.n for AIDL n, and 2.0 where n is not known


def read_manifests(host: Host, properties: Mapping[str, str]) -> dict[str, str]:
    """The texts of the device's own manifests, by path. Those for another SKU do not count."""
    paths = ["/vendor/manifest.xml", "/odm/etc/manifest.xml"]
    for partition, sku_kind in (("vendor", "vendor"), ("odm", "hardware")):
        folder, sku = f"/{partition}/etc/vintf", properties.get(f"ro.boot.product.{sku_kind}.sku")
        for_sku = f"manifest_{sku}.xml" in host.listdir(folder)
        paths.append(f"{folder}/manifest_{sku}.xml" if for_sku else f"{folder}/manifest.xml")
        paths += [f"{folder}/manifest/{name}" for name in host.listdir(f"{folder}/manifest")]
    return {path: text for path in paths if path.endswith(".xml") and (text := host.read(path))}


def declared_drivers(path: str, manifest: str) -> Iterator[Driver]:
    if HAL not in manifest:
        return
    try:
        root = ElementTree.fromstring(manifest.strip())
    except ElementTree.ParseError as error:
        raise ValueError(f"{path} is malformed: {error}") from None
    # A compatibility matrix names the HAL too, without providing it.
    for hal in root.findall("hal") if root.tag == "manifest" else ():
        if _texts(hal, "name") != [HAL]:
            continue
        written = _texts(hal, "version")
        versions = [f"2.{number}" for number in written or ["1"]] if hal.get("format") == "aidl" else written
        named = [(None, instance) for instance in _texts(hal, "interface/instance")]
        named += re.findall(r"(?:@([\d.]+)::)?IDevice/(\S+)", " ".join(_texts(hal, "fqname")))
        for own, instance in named:
            yield from (Driver(instance, version) for version in ([own] if own else versions or ["1.0"]))


def _texts(element: ElementTree.Element, path: str) -> list[str]:
    return [text for child in element.findall(path) if (text := (child.text or "").strip())]
