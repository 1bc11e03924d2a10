"""The driver's init service: its HAL versions, and its line in an .rc file."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from policy_engine.plugin import Host

NAME = "neuralnetworks_hal_service_armnn"
INSTANCE = "armnn"
BACKENDS = ("GpuAcc", "CpuAcc", "CpuRef")
LEVELS = ("rapid", "normal", "exhaustive")
USE, UPDATE = "UseTunedParameters", "UpdateTunedParameters"
FIRST_API, WITHOUT_HIDL = 27, 34
_LONG = {"compute": "c", "service-name": "n", "cl-tuned-parameters-file": "t"}
_LONG |= {"cl-tuned-parameters-mode": "m", "cl-tuning-level": "o"}


class Service(NamedTuple):
    """The driver's entry in an .rc file."""

    file: str
    hal: str
    options: dict[str, str]  # by their short names


def newest_hal(api_level: int) -> str:
    return f"1.{min(api_level - FIRST_API, 3)}"


def executable(hal: str) -> str:
    return f"android.hardware.neuralnetworks@{hal}-service-armnn"


def read_services(host: Host) -> list[Service]:
    """As init reads them: by file name, where the first of a name stands unless another overrides it."""
    services: dict[str, Service] = {}
    for folder in ("/vendor/etc/init", "/odm/etc/init"):
        for name in host.listdir(folder):
            # Over adb, each file is a round trip.
            if name.endswith(".rc") and re.search("armnn|neuralnetworks|nnapi", name.lower()):
                for service_name, overrides, service in _parse(
                    f"{folder}/{name}", host.read(f"{folder}/{name}") or ""
                ):
                    if overrides or service_name not in services:
                        services[service_name] = service
    return list(services.values())


def _parse(path: str, text: str) -> Iterator[tuple[str, bool, Service]]:
    text = re.sub(r"(?m)(^|\s)#.*", "", text).replace("\\\n", " ")
    for section in re.split(r"(?m)^\s*(?=(?:service|on|import)\s)", text):
        if found := re.match(r"service\s+(\S+)\s+\S*@(\d\.\d)-service-armnn\S*(.*)", section):
            overrides = bool(re.search(r"(?m)^\s*override\s*$", section))
            yield found[1], overrides, Service(path, found[2], _options(found[3].replace('"', "").split()))


def _options(words: list[str]) -> dict[str, str]:
    options = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if found := re.fullmatch(r"--([\w-]+)(?:=(.*))?|-[fapsvAIE]*([cntmo])(.*)", word):
            value = found[2] or found[4] or ("" if following.startswith("-") else following)
            options[found[3] or _LONG.get(found[1], found[1])] = value
    return options
