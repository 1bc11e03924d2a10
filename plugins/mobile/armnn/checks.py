"""What `doctor` finds wrong with an integration of the driver."""

import difflib
from collections.abc import Iterable, Iterator, Mapping

from policy_engine.plugin import Facts, Finding, Host

from ...probes.android.drivers import listed_drivers
from ...probes.android.properties import api_level, read_properties
from ...probes.android.vintf import Driver, declared_drivers, read_manifests
from . import service as driver
from .performance import DEFAULT, MEASURED_DEFAULT, PROPERTIES, ratio
from .service import Service

_EXPORT = "`export --format armnn` writes it"


def check_driver(host: Host, _facts: Facts) -> Iterator[Finding]:
    properties, services = read_properties(host), driver.read_services(host)
    manifests, level = read_manifests(host, properties), api_level(properties)
    declared = {found for path, text in manifests.items() for found in declared_drivers(path, text)}
    listed = [
        found.version for found in listed_drivers(host, properties) or () if found.instance == driver.INSTANCE
    ]
    hal = max([service.hal for service in services] or listed, default=None)
    for service in services:
        yield from _service_line(service)
        yield from _manifest(service, declared, bool(manifests))
    if not services and host.listdir("/vendor/etc/init") and f"init.svc.{driver.NAME}" not in properties:
        for found in sorted(declared):
            if found.instance == driver.INSTANCE:
                message = f"the manifest declares armnn {found.version}, and no init service starts it"
                yield Finding("armnn-manifest", message, "add the driver to PRODUCT_PACKAGES", "error")
    if hal and level:
        yield from _hal_version(hal, level, properties)
    yield from _misspelt(properties)
    is_there = hal or f"init.svc.{driver.NAME}" in properties or properties.keys() & PROPERTIES.keys()
    if is_there and (hal := hal or (driver.newest_hal(level) if level else None)):
        yield from _left_at_default(properties, hal)


def _hal_version(hal: str, level: int, properties: Mapping[str, str]) -> Iterator[Finding]:
    launched = properties.get("ro.product.first_api_level", "")  # an upgraded device keeps its old HALs
    newest = driver.newest_hal(level)
    if level < driver.FIRST_API or (int(launched) if launched.isdecimal() else level) >= driver.WITHOUT_HIDL:
        cause = "has no NNAPI" if level < driver.FIRST_API else "takes no HIDL driver"
        yield Finding(
            "armnn-hal-version", f"API {level} {cause}", "the driver is for Android 8.1 to 13", "error"
        )
    elif hal != newest:
        effect = "cannot load it" if hal > newest else "then gives it fewer operators"
        message = f"the driver has HAL {hal}, and API {level} goes with {newest}, so NNAPI {effect}"
        help = f"build {driver.executable(newest)}"
        yield Finding("armnn-hal-version", message, help, "error" if hal > newest else "warning")


def _manifest(service: Service, declared: set[Driver], has_manifests: bool) -> Iterator[Finding]:
    instance = service.options.get("n") or driver.INSTANCE
    versions = sorted(found.version for found in declared if found.instance == instance)
    help = f"declare exactly @{service.hal}::IDevice/{instance}; {_EXPORT}"
    if not has_manifests:
        yield Finding("armnn-manifest", "no VINTF manifest could be read to check the service against", help)
    elif versions[-1:] != [service.hal]:
        found = (
            ", ".join(f"@{other.version}::IDevice/{other.instance}" for other in sorted(declared))
            or "no driver"
        )
        message = f"the service is @{service.hal}::IDevice/{instance}, and the manifest declares {found}"
        yield Finding("armnn-manifest", message, help, "error")


def _service_line(service: Service) -> Iterator[Finding]:
    options, place = service.options, f"the service in {service.file}"
    backends = list(filter(None, options.get("c", "").split(",")))
    if not backends:
        yield Finding(
            "armnn-no-backend", f"{place} has no -c, so the driver exits", "add -c GpuAcc,CpuAcc", "error"
        )
    for backend in backends:
        # NpuAcc is another vendor's backend, and no slip for CpuAcc.
        alike = [known for known in driver.BACKENDS if known[0].lower() == backend[:1].lower()]
        if (meant := _nearest(backend, alike)) and meant != backend:
            yield Finding(
                "armnn-no-backend", f"{place} names the backend {backend}", f"write {meant}", "error"
            )
    if "GpuAcc" in backends and backends[0].startswith("Cpu"):
        message = f"{place} lists a CPU backend first, so it counts as a CPU, and CPU_DISABLED drops it"
        yield Finding("armnn-backend-order", message, "put GpuAcc first")
    if options.get("m") == driver.UPDATE:
        message = f"{place} is left in tuning mode, which slows each first run, and needs a writable file"
        yield Finding("armnn-tuning-on", message, f"ship it with -m {driver.USE}", "error")
    for flag, choices in (("m", (driver.USE, driver.UPDATE)), ("o", driver.LEVELS)):
        if flag in options and (options[flag] not in choices or not options.get("t")):
            help = f"give -t FILE, and one of {', '.join(choices)} in that letter case"
            yield Finding(
                "armnn-tuning-ignored", f"{place} has -{flag} {options[flag]}, which the driver ignores", help
            )


def _misspelt(properties: Mapping[str, str]) -> Iterator[Finding]:
    for name, value in properties.items():
        if name in PROPERTIES:
            if ratio(value) is None:
                message = f"{name} is {value!r}, not a number, so the driver takes {DEFAULT}"
                yield Finding("armnn-property-misspelt", message, "write a ratio such as 0.5", "error")
        elif "armnn" in name.lower() and not name.startswith(("init.", "ro.boottime.")):
            meant = _nearest(name[name.lower().index("armnn") :], PROPERTIES)
            if meant:
                message = f"the driver never reads the property {name}"
                yield Finding(
                    "armnn-property-misspelt", message, f"write {meant}, in that letter case", "error"
                )


def _left_at_default(properties: Mapping[str, str], hal: str) -> Iterator[Finding]:
    read = [name for name, entry in PROPERTIES.items() if hal in entry.hals]
    values = {name: properties.get(name, str(DEFAULT)) for name in read}
    if left := [name for name, text in values.items() if ratio(text) == DEFAULT and text != MEASURED_DEFAULT]:
        yield Finding(
            "armnn-property-default",
            f"{len(left)} of the {len(read)} performance properties of HAL {hal} are at their default "
            f"of {DEFAULT}, which claims ten times the CPU's speed: "
            f"{', '.join(left[:3])}{', ...' if len(left) > 3 else ''}",
            f"set measured ratios; {_EXPORT}. If it really is {DEFAULT}, write {MEASURED_DEFAULT}",
        )


def _nearest(word: str, names: Iterable[str]) -> str | None:
    spellings = {name.lower(): name for name in names}
    return next(map(spellings.get, difflib.get_close_matches(word[:100].lower(), spellings, n=1)), None)
