"""NVIDIA's TensorRT. Follow it with `then: [cuda]`, or the nodes that it leaves run on the CPU."""

import importlib
import os
from collections.abc import Mapping
from typing import Any

from policy_engine.plugin import Context, Option, Provider, Scalar, Settings, import_ort

from ..probes.gpu.nvidia_libraries import cuda_libraries, cuda_major, tensorrt_package, tensorrt_version
from .cuda import NVIDIA, preload

_TF32_SWITCH = "NVIDIA_TF32_OVERRIDE"
# ORT has no option for it, and the variable would change every library in the process.
TF32_HINT = f"TensorRT uses TF32 unless the process starts with {_TF32_SWITCH}=0"


def _named(option: Option, *stems: str) -> dict[str, Option]:
    return {f"trt_{stem}": option for stem in stems}


OPTIONS = {
    "device_id": Option("int", "the engine's `device` by default"),
    "trt_builder_optimization_level": Option("int", "3 by default", ("0", "1", "2", "3", "4", "5")),
    "trt_max_workspace_size": Option("size"),
    **_named(Option("bool", lowers_precision=True), "fp16_enable", "bf16_enable", "int8_enable"),
    **_named(
        Option("bool"),
        *("int8_use_native_calibration_table", "layer_norm_fp32_fallback", "sparsity_enable", "dla_enable"),
        *("engine_cache_enable", "timing_cache_enable", "force_timing_cache", "engine_hw_compatible"),
        *("weight_stripped_engine_enable", "engine_decryption_enable", "dump_ep_context_model"),
        *("dump_subgraphs", "detailed_build_log", "build_heuristics_enable", "force_sequential_engine_build"),
        *("context_memory_sharing_enable", "cuda_graph_enable"),
    ),
    **_named(
        Option("int"),
        *("dla_core", "ep_context_embed_mode", "max_partition_iterations"),
        *("min_subgraph_size", "auxiliary_streams"),
    ),
    **_named(
        Option("path"),
        *("engine_cache_path", "engine_cache_prefix", "timing_cache_path", "int8_calibration_table_name"),
        *("ep_context_file_path", "onnx_model_folder_path", "engine_decryption_lib_path"),
        "extra_plugin_lib_paths",
    ),
    **_named(
        Option("text"),
        *("tactic_sources", "op_types_to_exclude", "preview_features"),
        *("profile_min_shapes", "profile_opt_shapes", "profile_max_shapes"),
    ),
    "user_compute_stream": Option("pointer"),
}


def _cache_options(folder: str) -> dict[str, Scalar]:
    return {
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": folder,
        "trt_timing_cache_enable": True,
        "trt_timing_cache_path": folder,
    }


def _variants(context: Context) -> list[list[Settings]]:
    """Each variant builds an engine, which takes minutes."""
    exhaustive = context.effort == "exhaustive"
    return [[Settings(options={"trt_builder_optimization_level": 5})]] if exhaustive else []


def _remedies(context: Context, status: str) -> list[Settings]:
    is_half = status == "wrong_output" and bool(context.options.get("trt_fp16_enable"))
    return [Settings(options={"trt_layer_norm_fp32_fallback": True})] if is_half else []


def tf32_switch() -> dict[str, str | None]:
    return {_TF32_SWITCH: os.environ.get(_TF32_SWITCH)}


def _libraries() -> dict[str, str | None]:
    return cuda_libraries() | {"TensorRT": tensorrt_version()} | tf32_switch()


def _preload() -> None:
    preload()
    if tensorrt_package(cuda_major()):
        importlib.import_module("tensorrt_libs")  # which loads them


def _register_operators(session_options: Any, options: Mapping[str, str]) -> None:
    """ORT registers TensorRT's plugins as operators only for a provider that comes through `providers=`."""
    bindings = import_ort().capi.onnxruntime_pybind11_state
    bindings.register_tensorrt_plugins_as_custom_ops(session_options, options)


_UNLIKE_CUDA: dict[str, Any] = {
    "install": NVIDIA["install"] + "; TensorRT 10 is a separate install",
    "preload": _preload,
}
PROVIDER = Provider(
    name="tensorrt",
    ort_name="TensorrtExecutionProvider",
    options=OPTIONS,
    booleans=("False", "True"),  # it refuses 0 and 1
    cache_options=_cache_options,
    variants=_variants,
    remedies=_remedies,
    precision_hint=TF32_HINT,
    libraries=_libraries,
    attached=_register_operators,
    **NVIDIA | _UNLIKE_CUDA,
)
