"""Qualcomm's QNN, as the plugin wheel (2.x) or built into ORT. On x86-64 the wheel emulates the HTP."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from policy_engine.plugin import Context, Option, Provider, Scalar, Settings, Wheel

_MODES = ("default", "burst", "balanced", "low_balanced", "high_performance", "sustained_high_performance")
_MODES_THAT_SAVE = ("power_saver", "low_power_saver", "high_power_saver", "extreme_power_saver")
_WHEEL_PRIORITIES = ("normal_low", "high_plus", "critical", "critical_plus")
_WHEEL_ONLY = {
    **dict.fromkeys(
        (
            *("enable_htp_monolithic_lstm", "enable_block_quant_weight_optimization", "extended_udma"),
            *("enable_dx12_shared_memory_allocator", "dump_qnn_ep_input_graph", "enable_framework_op_trace"),
            *("enable_htp_fp16_clamp_overflow", "enable_htp_graph_splitting", "enable_htp_prepare_and_load"),
            *("htp_share_resource_optimization", "skip_backend_op_validation"),
        ),
        Option("bool", "wheel only"),
    ),
    **dict.fromkeys(("dump_qnn_ep_input_graph_dir", "framework_op_trace_dir"), Option("path", "wheel only")),
    **dict.fromkeys(
        ("htp_graph_splitting_num_prepare_threads", "htp_reused_io_limit_mb", "num_graph_prepare_threads"),
        Option("int", "wheel only"),
    ),
    "genie_log_level": Option("text", "wheel only", ("error", "warn", "info", "verbose")),
}
OPTIONS = {
    "backend_type": Option("text", "htp by default", ("htp", "gpu", "cpu", "saver", "ir")),
    "backend_path": Option("path", "the backend's library"),
    "htp_performance_mode": Option("text", "", (*_MODES, *_MODES_THAT_SAVE)),
    "htp_graph_finalization_optimization_mode": Option("int", "", ("0", "1", "2", "3")),
    "enable_htp_fp16_precision": Option(
        "bool", "on when built in; off in the wheel, where it needs `soc_model`", lowers_precision=True
    ),
    "htp_bf16_enable": Option("bool", lowers_precision=True),
    "qnn_context_priority": Option("text", "", ("low", "normal", "normal_high", "high", *_WHEEL_PRIORITIES)),
    "htp_arch": Option("text", "79 in the wheel only", ("0", "68", "69", "73", "75", "79", "81")),
    "soc_model": Option("text", "QNN's number for the chip (57 for SM8650); the wheel also takes its name"),
    "profiling_level": Option("text", "", ("off", "basic", "detailed", "optrace")),
    "op_packages": Option("path", "OpType:Path:Symbol, comma-separated"),
    **dict.fromkeys(("device_id", "vtcm_mb", "rpc_control_latency"), Option("int")),
    **dict.fromkeys(
        (
            *("offload_graph_io_quantization", "enable_htp_shared_memory_allocator"),
            *("enable_htp_spill_fill_buffer", "enable_vtcm_backup_buffer_sharing", "skip_qnn_version_check"),
            *("disable_file_mapped_weights", "dump_json_qnn_graph", "dump_qnn_ir_dlc"),
        ),
        Option("bool"),
    ),
    **dict.fromkeys(
        (
            *("profiling_file_path", "qnn_saver_path", "json_qnn_graph_dir"),
            *("dump_qnn_ir_dlc_dir", "qnn_ir_backend_path"),
        ),
        Option("path"),
    ),
    **_WHEEL_ONLY,
}


def _backend(options: Mapping[str, Scalar]) -> str:
    library = str(options.get("backend_path", "")).lower()
    named = next((name for name in ("cpu", "gpu") if f"qnn{name}" in library), "htp")
    return str(options.get("backend_type", named))


def _variants(context: Context) -> list[list[Settings]]:
    emulated = context.facts.get("cpu.arch") == "x86_64"
    if emulated or _backend(context.options) != "htp":
        return []
    groups = [[Settings(options={"htp_performance_mode": "burst"})]]
    if context.effort != "rapid":
        groups.append([Settings(options={"htp_graph_finalization_optimization_mode": 3})])
    return groups


def _remedies(context: Context, status: str) -> list[Settings]:
    is_imprecise = status == "wrong_output" and _backend(context.options) == "htp"
    return [Settings(options={"enable_htp_fp16_precision": False})] if is_imprecise else []


def _translate(options: Mapping[str, Scalar], from_wheel: bool) -> dict[str, Scalar]:
    if not from_wheel:
        foreign = [name for name in options if name in _WHEEL_ONLY]
        foreign += [str(value) for value in options.values() if value in _WHEEL_PRIORITIES]
        if options.get("htp_arch") == "79":
            foreign.append("htp_arch 79")
        if not str(options.get("soc_model", 0)).isdecimal():
            foreign.append("soc_model by name")
        if foreign:
            raise ValueError(f"only the plugin wheel of this provider takes {', '.join(foreign)}")
    if _backend(options) in ("cpu", "gpu") and (for_htp := [name for name in options if "htp_" in name]):
        raise ValueError(f"the {_backend(options)} backend ignores {', '.join(for_htp)}")
    passed = dict(options)
    # The wheel's backends lie in its package, where the system's loader does not look.
    if from_wheel and "backend_path" not in passed:
        locate = getattr(importlib.import_module("onnxruntime_qnn"), f"get_qnn_{_backend(passed)}_path", None)
        if locate:
            passed.pop("backend_type", None)
            passed["backend_path"] = locate()
    return passed


def _pick_devices(devices: Sequence[Any], options: Mapping[str, Scalar], _gpu: int) -> Sequence[Any]:
    wanted = {"gpu": "GPU", "cpu": "CPU"}.get(_backend(options), "NPU")
    return sorted(devices, key=lambda offered: offered.device.type.name != wanted)[:1]


PROVIDER = Provider(
    name="qnn",
    ort_name="QNNExecutionProvider",
    install="pip install onnxruntime-qnn",
    wheel=Wheel(distribution="onnxruntime-qnn", module="onnxruntime_qnn", min_ort="1.24.2"),
    emulated_on="x86_64",
    requires={
        "any": [
            {"soc.vendor": "qualcomm"},
            {
                "soc.vendor": {"exists": False},
                "any": [{"cpu.arch": "x86_64"}, {"os.name": "windows"}],
            },
        ]
    },
    needs="a Qualcomm chip, or an x86-64 CPU to emulate one",
    hardware=("npu", "dsp", "htp", "hexagon", "qualcomm"),
    options=OPTIONS,
    conflicts=[
        ("backend_type", "backend_path"),
        ("offload_graph_io_quantization", "session.disable_cpu_ep_fallback"),
    ],
    static_shapes=True,
    compiled="context",
    variants=_variants,
    remedies=_remedies,
    translate=_translate,
    pick_devices=_pick_devices,
)
