"""NVIDIA's TensorRT for RTX, a plugin wheel that brings its own libraries."""

import ctypes
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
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

from ..probes.gpu.nvidia import free_memory
from .cuda import NVIDIA
from .tensorrt import TF32_HINT, tf32_switch

_PACKAGE = "onnxruntime-ep-nv-tensorrt-rtx"  # it only depends on the one for CUDA 13
_MODULE = "onnxruntime_ep_nv_tensorrt_rtx"
OPTIONS = {
    "enable_cuda_graph": Option("bool", "it needs one shape"),
    "nv_weight_streaming_budget": Option("text", "how much of the weights stays on the GPU: 512M or 50%"),
    "nv_multi_rotary_cache_concat_offset": Option("int"),
    **dict.fromkeys(("nv_max_workspace_size", "nv_max_shared_mem_size"), Option("size")),
    **dict.fromkeys(
        (
            *("nv_dump_subgraphs", "nv_detailed_build_log", "nv_enable_profiling", "nv_multi_profile_enable"),
            *("nv_use_external_data_initializer", "nv_use_sync_gpu_allocator"),
            *("nv_persistent_context_memory", "nv_weight_stripped_engine_enable_experimental"),
        ),
        Option("bool"),
    ),
    **dict.fromkeys(
        ("nv_profile_min_shapes", "nv_profile_opt_shapes", "nv_profile_max_shapes", "nv_op_types_to_exclude"),
        Option("text"),
    ),
    **dict.fromkeys(("nv_runtime_cache_path", "nv_profiling_output_file"), Option("path")),
    **dict.fromkeys(("user_compute_stream", "user_aux_stream_array"), Option("pointer")),
}
_CAPABILITIES = (["8.6", "8.9"], {"gte": 12}, {"exists": False})


def _variants(context: Context) -> list[list[Settings]]:
    worthwhile = context.effort == "exhaustive" and context.objective != "memory"
    return [[Settings(options={"nv_persistent_context_memory": True})]] if worthwhile else []


def _remedies(_context: Context, status: str) -> list[Settings]:
    """CUDA's asynchronous allocator fails on some systems."""
    return [Settings(options={"nv_use_sync_gpu_allocator": True})] if status == "failed" else []


def _preload() -> None:
    """On Linux the wheel brings CUDA's runtime, under a name that the loader does not look for."""
    wheel = find_spec(_MODULE)  # none for a build of ORT that has the provider
    for library in Path(wheel.origin).parent.glob("libcudart.so.*") if wheel and wheel.origin else ():
        ctypes.CDLL(str(library))


def _pick_devices(devices: Sequence[Any], _options: Mapping[str, Scalar], gpu: int) -> Sequence[Any]:
    """It offers only the GPUs that it supports, each with the id that it would run on."""
    return [
        device for at, device in enumerate(devices) if int(device.ep_options.get("device_id", at)) == gpu
    ][:1]


def provider() -> Provider:
    """The declaration, which names the wheel that is installed now."""
    installed = next(filter(installed_version, (f"{_PACKAGE}-cu13", f"{_PACKAGE}-cu12")), _PACKAGE)
    capable = {"any": [{"nvidia.compute_capability": test} for test in _CAPABILITIES]}
    return Provider(
        name="tensorrt-rtx",
        ort_name="NvTensorRTRTXExecutionProvider",
        install=f"pip install {_PACKAGE}",
        wheel=Wheel(distribution=installed, module=_MODULE, min_ort="1.24"),
        requires={"all": [NVIDIA["requires"], capable]},
        needs="a visible NVIDIA GPU of compute capability 8.6, 8.9, or 12.0 and up",
        hardware=("gpu", "nvidia"),
        options=OPTIONS,
        preload=_preload,
        compiled="context",
        variants=_variants,
        remedies=_remedies,
        precision_hint=TF32_HINT,
        no_device="only supports RTX devices",
        libraries=tf32_switch,
        free_memory=free_memory,
        pick_devices=_pick_devices,
    )
