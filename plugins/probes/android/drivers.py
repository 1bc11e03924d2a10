"""NNAPI's drivers: from the runtime on the device itself, and otherwise from whatever lists them."""

import ctypes
import re
from collections.abc import Mapping
from typing import Any

from policy_engine.plugin import Host, version_tuple

from .properties import api_level
from .vintf import HAL, Driver, declared_drivers, read_manifests

REFERENCE = "nnapi-reference"
LIBRARY = "libneuralnetworks.so"
_FIRST_API, _FIRST_DISCOVERY, _FIRST_UPDATABLE = 27, 29, 31
_TYPE_CPU = 2


def read_nnapi(host: Host, properties: Mapping[str, str]) -> dict[str, object]:
    level = api_level(properties)
    if level is not None and level < _FIRST_API:
        return {"nnapi.drivers": set(), "nnapi.accelerators": set(), "nnapi.accelerated": False}
    listed = listed_drivers(host, properties)
    names = None if listed is None else {driver.instance for driver in listed} - {REFERENCE}
    services = {
        name.removeprefix("init.svc.")
        for name, state in properties.items()
        if name.startswith("init.svc.") and "neuralnetworks" in name and state == "running"
    }
    facts: dict[str, object] = {
        "nnapi.drivers": names,
        "nnapi.accelerators": None if names is None else set(filter(_may_accelerate, names)),
        "nnapi.hal_version": max(
            (driver.version for driver in listed or ()), key=version_tuple, default=None
        ),
        "nnapi.feature_level": _stated_level(level, properties),
        "nnapi.services": services or None,
    }
    facts |= discover(level) if host.local and level and level >= _FIRST_DISCOVERY else {}
    found = facts["nnapi.accelerators"]
    return facts | {"nnapi.accelerated": None if found is None else bool(found)}


def listed_drivers(host: Host, properties: Mapping[str, str]) -> set[Driver] | None:
    """None where no driver was seen, and one could still be in a list that was not read."""
    manifests = read_manifests(host, properties)
    drivers = {driver for path, text in manifests.items() for driver in declared_drivers(path, text)}
    # An app may run neither command.
    hidl, aidl = (None, None) if host.local else (host.run("lshal"), host.run("service list"))
    for version, instance in re.findall(rf"{HAL}@([\d.]+)::IDevice/([\w.-]+)", hidl or ""):
        drivers.add(Driver(instance, version))
    drivers |= {Driver(instance, "2.0") for instance in re.findall(rf"{HAL}\.IDevice/([\w.-]+)", aidl or "")}
    before_aidl = (api_level(properties) or _FIRST_UPDATABLE) < _FIRST_UPDATABLE
    # A complaint such as `lshal: inaccessible or not found` is no list.
    listed = "::" in (hidl or "") and ("[" in (aidl or "") or before_aidl)
    complete = listed or any(path.endswith("/manifest.xml") for path in manifests)
    return drivers if drivers or complete else None


def discover(level: int) -> dict[str, object]:
    """Asks the runtime, which knows each driver's type."""
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError:
        return {}
    types = {}
    for index in range(_ask(library.ANeuralNetworks_getDeviceCount, ctypes.c_uint32)):
        device = ctypes.c_void_p(_ask(library.ANeuralNetworks_getDevice, ctypes.c_void_p, index))
        name = _ask(library.ANeuralNetworksDevice_getName, ctypes.c_char_p, device).decode()
        types[name] = _ask(library.ANeuralNetworksDevice_getType, ctypes.c_int32, device)
    types.pop(REFERENCE, None)
    facts: dict[str, object] = {
        "nnapi.drivers": set(types),
        "nnapi.accelerators": {
            name for name, kind in types.items() if kind != _TYPE_CPU and _may_accelerate(name)
        },
    }
    if level >= _FIRST_UPDATABLE:
        library.ANeuralNetworks_getRuntimeFeatureLevel.restype = ctypes.c_int64
        constant = library.ANeuralNetworks_getRuntimeFeatureLevel()
        facts["nnapi.feature_level"] = constant - (1_000_000 if constant > 1_000_000 else _FIRST_API - 1)
    return facts


def _ask(function: Any, result_type: Any, *arguments: object) -> Any:
    result = result_type()
    if status := function(*arguments, ctypes.byref(result)):
        raise OSError(f"{function.__name__} returned {status}")
    return result.value


def _may_accelerate(name: str) -> bool:
    return not re.search(r"^(nnapi-)?sample|(^|[-_])cpu$", name.lower())


def _stated_level(level: int | None, properties: Mapping[str, str]) -> int | None:
    if level is not None and level < _FIRST_UPDATABLE:
        return level - _FIRST_API + 1
    stated = properties.get("persist.device_config.nnapi_native.current_feature_level", "")
    return int(stated) if stated.isdecimal() else None
