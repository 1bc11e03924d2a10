"""Turns a candidate into SessionOptions, or into a `providers=` list."""

import contextlib
import importlib
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from policy_engine.errors import ModelError, PolicyEngineError
from policy_engine.model.pin import Pin
from policy_engine.policy.values import version_tuple
from policy_engine.registry.installed import installed_version
from policy_engine.runtime.ort import built_in_providers, import_ort
from policy_engine.runtime.settings import NO_SPINNING, THREADS, THREADS_VARIABLE
from policy_engine.types.declarations import CPU, Provider, Scalar
from policy_engine.types.plan import Candidate

CPU_ORT_NAME = "CPUExecutionProvider"
DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_ENUMS = {
    "graph_optimization_level": (
        "GraphOptimizationLevel",
        {
            "disable": "ORT_DISABLE_ALL",
            "basic": "ORT_ENABLE_BASIC",
            "extended": "ORT_ENABLE_EXTENDED",
            "layout": "ORT_ENABLE_LAYOUT",
            "all": "ORT_ENABLE_ALL",
        },
    ),
    "execution_mode": ("ExecutionMode", {"sequential": "ORT_SEQUENTIAL", "parallel": "ORT_PARALLEL"}),
    "execution_order": ("ExecutionOrder", {}),
}
_registration = threading.Lock()
_registered: set[str] = set()


class Unavailable(PolicyEngineError):
    """A provider cannot be attached here."""


class NoDevice(Unavailable):
    """A provider has no device here, so another try would end the same way."""


class SessionSpec(NamedTuple):
    """Everything about a session except its model. It crosses to trial processes as it is."""

    candidate: Candidate  # with all its settings
    device: int = 0
    custom_ops: tuple[str, ...] = ()
    pin: Pin | None = None
    default_threads: int | None = None  # ORT's own count here, unless the policy or the caller set one

    def adding(self, **sections: Mapping[str, Scalar]) -> "SessionSpec":
        """With more `options`, `session` or `config` entries."""
        merged: dict[str, Any] = {
            name: {**getattr(self.candidate, name), **more} for name, more in sections.items()
        }
        return self._replace(candidate=self.candidate._replace(**merged))

    def for_derived_model(self) -> "SessionSpec":
        """Return the spec of another model than the original, which has its own weights."""
        config = {key: text for key, text in self.candidate.config.items() if key != DATA_FOLDER}
        return self._replace(candidate=self.candidate._replace(config=config))


def session_options(spec: SessionSpec, providers: Mapping[str, Provider]) -> Any:
    ort = import_ort()
    options = ort.SessionOptions()
    for name, value in spec.candidate.session.items():
        if name in _ENUMS:
            enum, members = _ENUMS[name]
            value = getattr(getattr(ort, enum), members.get(str(value), str(value).upper()))
        setattr(options, name, value)
    if _leaves_threads_to_ort(spec):
        options.intra_op_num_threads = 0
    # Before the providers, some of which read the config as they are added.
    for key, text in spec.candidate.config.items():
        options.add_session_config_entry(key, text)
    if spec.pin and spec.pin.by_name:
        for dimension, size in spec.pin.by_name.items():
            options.add_free_dimension_override_by_name(dimension, size)
    for library in spec.custom_ops:
        try:
            options.register_custom_ops_library(library)
        except Exception as error:
            raise ModelError(f"cannot load the operator library {library}: {error}") from error
    for link in accelerated(spec.candidate):
        _check_session(providers[link.provider], spec.candidate)
        _attach(options, providers[link.provider], link, spec.device)
    return options


def _leaves_threads_to_ort(spec: SessionSpec) -> bool:
    """Return whether ORT should count the threads itself, since only then does it give each its own core.

    Without that, Linux wakes a thread that does not spin on its caller's core, where it gains nothing.
    ORT ignores the process's affinity, so the process must have every CPU.
    """
    count, config = spec.candidate.session.get(THREADS, 1), spec.candidate.config
    if count == 1 or count != spec.default_threads or not NO_SPINNING.items() <= config.items():
        return False
    if THREADS_VARIABLE in os.environ or "session.intra_op_thread_affinities" in config:
        return False
    return sys.platform == "linux" and os.sched_getaffinity(0) == set(range(os.cpu_count() or 0))


def providers_argument(spec: SessionSpec, providers: Mapping[str, Provider]) -> list[Any]:
    entries: list[Any] = []
    for link in accelerated(spec.candidate):
        provider = providers[link.provider]
        if uses_wheel(provider):
            raise PolicyEngineError(
                f"{provider.name} is an ORT plugin, and `providers=` would silently run on the CPU instead",
                "pass decision.session_options() and no providers, or call decision.create_session()",
            )
        spelt = spell_options(provider, link.options, False, spec.device)
        if spelt and provider.config_prefix:
            raise PolicyEngineError(
                f"{provider.name} would silently ignore options that come through `providers=`",
                "pass decision.session_options() and no providers, or call decision.create_session()",
            )
        if provider.preload:
            provider.preload()
        entries.append((provider.ort_name, spelt) if spelt else provider.ort_name)
    return [*entries, CPU_ORT_NAME]


def accelerated(candidate: Candidate) -> list[Candidate]:
    return [link for link in candidate.chain if link.provider != CPU]


def free_device_memory(spec: SessionSpec, providers: Mapping[str, Provider]) -> int | None:
    """Return the free bytes of the spec's GPU, or None where its providers cannot tell."""
    for link in accelerated(spec.candidate):
        provider = providers[link.provider]
        if provider.free_memory:
            with contextlib.suppress(Exception):  # a figure is not worth a candidate
                return provider.free_memory(int(link.options.get(provider.device_option, spec.device)))
    return None


def uses_wheel(provider: Provider) -> bool:
    """A provider that is built into this ORT wins over a wheel that happens to be installed beside it."""
    installed = provider.wheel is not None and bool(installed_version(provider.wheel.distribution))
    return installed and provider.ort_name not in built_in_providers()


def obstacle(candidate: Candidate, providers: Mapping[str, Provider]) -> str | None:
    """Why Python cannot run the candidate, as far as that shows without loading a library."""
    version = import_ort().__version__
    for link in accelerated(candidate):
        provider = providers[link.provider]
        if link.flags:
            return (
                f"Python cannot pass {provider.name} flags ({', '.join(link.flags)}), "
                "and the candidate never runs without them"
            )
        wheel = provider.wheel if uses_wheel(provider) else None
        if wheel and version_tuple(version) < version_tuple(wheel.min_ort):
            return f"{wheel.distribution} needs ONNX Runtime {wheel.min_ort} or later, and this is {version}"
        try:
            _check_session(provider, candidate)
            spell_options(provider, link.options, wheel is not None)
        except Unavailable as error:
            return error.message
    return None


def _check_session(provider: Provider, candidate: Candidate) -> None:
    """ORT would put such a setting right without a word."""
    for name, needed in provider.session.items():
        if candidate.session.get(name, needed) != needed:
            raise Unavailable(f"{provider.name} needs {name} to be {str(needed).lower()}")


def _attach(options: Any, provider: Provider, link: Candidate, device: int) -> None:
    from_wheel = uses_wheel(provider)
    spelt = spell_options(provider, link.options, from_wheel, device)
    try:
        if provider.preload:
            provider.preload()
        if from_wheel:
            options.add_provider_for_devices(_plugin_devices(provider, link.options, device), spelt)
        else:
            for key, text in spelt.items() if provider.config_prefix else ():
                options.add_session_config_entry(provider.config_prefix + key, text)
            options.add_provider(provider.ort_name, spelt)
            if provider.attached:
                provider.attached(options, spelt)
    except Unavailable:
        raise
    except Exception as error:
        raise Unavailable(f"{provider.name} does not load: {error}") from error


def spell_options(
    provider: Provider, options: Mapping[str, Scalar], from_wheel: bool, device: int = 0
) -> dict[str, str]:
    # Added here and never cached, since identical GPUs share a decision.
    if device and provider.device_option and provider.device_option not in options:
        rivals = [name for pair in provider.conflicts if provider.device_option in pair for name in pair]
        if rival := options.keys() & rivals:
            raise Unavailable(f"{provider.name} cannot take both the engine's `device` and {min(rival)}")
        number = provider.device_id(device) if provider.device_id else device
        if number is None:
            raise NoDevice(f"{provider.name} has no device {device} here")
        options = {provider.device_option: number, **options}
    for one, other in provider.conflicts:
        if one in options and other in options:
            raise Unavailable(f"{provider.name} cannot take both {one} and {other}")
    try:
        translated = provider.translate(options, from_wheel) if provider.translate else options
    except Exception as error:
        raise Unavailable(f"{provider.name}: {error}") from error
    return {
        key: provider.booleans[value] if isinstance(value, bool) else str(value)
        for key, value in translated.items()
    }


def _plugin_devices(provider: Provider, options: Mapping[str, Scalar], device: int) -> Sequence[Any]:
    assert provider.wheel is not None
    ort = import_ort()

    def offered() -> list[Any]:
        return [found for found in ort.get_ep_devices() if found.ep_name == provider.ort_name]

    with _registration:
        # The application may have registered the library itself.
        if provider.ort_name not in _registered and not offered():
            library = getattr(importlib.import_module(provider.wheel.module), provider.wheel.locator)()
            ort.register_execution_provider_library(provider.ort_name, library)
            _registered.add(provider.ort_name)
    devices = offered()
    picked = provider.pick_devices(devices, options, device) if provider.pick_devices else devices[:1]
    if not picked:
        needs = f": it needs {provider.needs}" if provider.needs else ""
        raise NoDevice(f"{provider.wheel.distribution} offers no such device here{needs}")
    return list(picked)
