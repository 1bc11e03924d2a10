"""Intel's OpenVINO, as the plugin wheel or built into `onnxruntime-openvino`.

The two forms share a name and not their options: the wheel ignores most of the built-in form's. A policy
writes the built-in names, and those that are OpenVINO properties reach both forms through `load_config`.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from policy_engine.plugin import (
    Context,
    Option,
    Provider,
    Scalar,
    Settings,
    Wheel,
    installed_version,
)

from .variants import fewer_threads

OPTIONS = {
    "device_type": Option(
        "text", "CPU (the default), GPU, GPU.n or NPU; built in, also AUTO:, HETERO:, MULTI:"
    ),
    "precision": Option(
        "text", "FP32 by default on the CPU", ("FP32", "FP16", "BF16", "ACCURACY"), ("FP16", "BF16")
    ),
    "num_of_threads": Option("int", "the CPU budget by default"),
    "num_streams": Option("int", "how many runs may proceed at once"),
    "performance_hint": Option("text", "", ("LATENCY", "THROUGHPUT")),
    "enable_cpu_pinning": Option("bool", "off by default: processes that pin all take the same cores"),
    "model_priority": Option("text", "", ("LOW", "MEDIUM", "HIGH", "DEFAULT")),
    "cache_dir": Option("path"),
    "load_config": Option("json", "OpenVINO properties by device; they win over the options above"),
    "reshape_input": Option("text", "name[dims], comma-separated"),
    "enable_causallm": Option("bool"),
    "enable_opencl_throttling": Option("bool", "built-in form only"),
    "enable_qdq_optimizer": Option("bool", "built-in form only"),
    "layout": Option("text", "built-in form only"),
    "hint_enable_gqa": Option("bool", "wheel only"),
    "dump_subgraphs": Option("path", "wheel only"),
    "context": Option("pointer"),
}
_BUILT_IN_ONLY = ("enable_opencl_throttling", "enable_qdq_optimizer", "layout")
_WHEEL_ONLY = ("hint_enable_gqa", "dump_subgraphs")
_PROPERTIES = {
    "num_of_threads": "INFERENCE_NUM_THREADS",
    "num_streams": "NUM_STREAMS",
    "performance_hint": "PERFORMANCE_HINT",
    "enable_cpu_pinning": "ENABLE_CPU_PINNING",
    "model_priority": "MODEL_PRIORITY",
    "cache_dir": "CACHE_DIR",
}
# The built-in form sets these properties itself, after load_config, so it must get them as options.
_BUILT_IN_OPTIONS = ("num_of_threads", "num_streams", "model_priority", "cache_dir")
_PRECISIONS = {"FP32": "f32", "FP16": "f16", "BF16": "bf16"}


def _device(options: Mapping[str, Scalar]) -> str:
    return str(options.get("device_type", "CPU")).upper()


def _defaults(context: Context) -> Settings:
    if _device(context.options) != "CPU":
        return Settings()
    return Settings(
        # Left alone, OpenVINO takes every core, and may compute in bfloat16 where the CPU has it.
        options={"num_of_threads": context.threads, "enable_cpu_pinning": False, "precision": "FP32"},
        # ORT's pool only runs the nodes that are left over, and its spinning would starve OpenVINO's.
        config={"session.intra_op.allow_spinning": "0"},
    )


def _variants(context: Context) -> list[list[Settings]]:
    groups = []
    if _device(context.options) == "CPU" and context.effort != "rapid":
        groups.append([Settings(options={"num_of_threads": count}) for count in fewer_threads(context)])
    if context.objective == "throughput" or context.effort == "exhaustive":
        groups.append([Settings(options={"performance_hint": "THROUGHPUT"})])
    return groups


def _remedies(context: Context, status: str) -> list[Settings]:
    """The GPU and the NPU compute in float16 by default. The NPU has no float32, only a more exact mode."""
    device = _device(context.options)
    if status != "wrong_output" or device == "CPU":
        return []
    return [Settings(options={"precision": "FP32" if device.startswith("GPU") else "ACCURACY"})]


def _translate(options: Mapping[str, Scalar], from_wheel: bool) -> dict[str, Scalar]:
    for name in _BUILT_IN_ONLY if from_wheel else _WHEEL_ONLY:
        if name in options:
            raise ValueError(f"{name} is an option of the {'built-in form' if from_wheel else 'wheel'} only")
    passed, device = dict(options), _device(options)
    properties = {
        key: str(value).lower() if isinstance(value := passed.pop(name), bool) else str(value)
        for name, key in _PROPERTIES.items()
        if name in options and (from_wheel or name not in _BUILT_IN_OPTIONS)
    }
    if from_wheel:
        passed.pop("device_type", None)
        precision = str(passed.pop("precision", ""))
        if precision in _PRECISIONS:
            properties["INFERENCE_PRECISION_HINT"] = _PRECISIONS[precision]
        elif precision:
            properties["EXECUTION_MODE_HINT"] = precision
    else:
        passed["device_type"] = device
    config = json.loads(str(passed.pop("load_config", "{}")))
    section = device.partition(":")[0].partition(".")[0]
    for name in () if from_wheel else _BUILT_IN_OPTIONS:
        if _PROPERTIES[name] in config.get(section, {}):
            passed[name] = config[section].pop(_PROPERTIES[name])
    if properties:
        config[section] = properties | config.get(section, {})
    return passed | ({"load_config": json.dumps(config)} if config else {})


def _pick_devices(devices: Sequence[Any], options: Mapping[str, Scalar], _gpu: int) -> Sequence[Any]:
    wanted = _device(options)
    return [device for device in devices if device.ep_metadata.get("ov_device") in (wanted, f"{wanted}.0")][
        :1
    ]


PROVIDER = Provider(
    name="openvino",
    ort_name="OpenVINOExecutionProvider",
    install="pip install onnxruntime-ep-openvino",
    wheel=Wheel(distribution="onnxruntime-ep-openvino", module="onnxruntime_ep_openvino", min_ort="1.23"),
    requires={"cpu.arch": "x86_64"},
    needs="Intel hardware (on other x86-64 CPUs, use the onnxruntime-openvino build instead)",
    hardware=("gpu", "npu", "intel"),
    options=OPTIONS,
    booleans=("false", "true"),
    compiled="context",
    defaults=_defaults,
    variants=_variants,
    remedies=_remedies,
    no_device=r"Device \S+ is not available",
    libraries=lambda: {"the openvino package": installed_version("openvino")},  # the Windows build loads it
    translate=_translate,
    pick_devices=_pick_devices,
)
