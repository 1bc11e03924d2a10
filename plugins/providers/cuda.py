"""NVIDIA's CUDA provider, and what TensorRT shares with it."""

import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from policy_engine.plugin import (
    Context,
    Facts,
    Finding,
    Host,
    Option,
    Provider,
    Settings,
    import_ort,
    version_tuple,
)

from ..probes.gpu.nvidia import free_memory
from ..probes.gpu.nvidia_libraries import cuda_libraries, nvidia_versions, torch_cuda
from .variants import has_convolutions

ARENA_STRATEGY = Option("text", "", ("kNextPowerOfTwo", "kSameAsRequested"))
OPTIONS = {
    "device_id": Option("int", "the engine's `device` by default"),
    "gpu_mem_limit": Option("size", "bounds the arena only"),
    "arena_extend_strategy": ARENA_STRATEGY,
    "cudnn_conv_algo_search": Option("text", "best left to tuning", ("EXHAUSTIVE", "HEURISTIC", "DEFAULT")),
    "use_tf32": Option("bool", "off, unless tuning finds it faster and accurate", lowers_precision=True),
    "enable_cuda_graph": Option("bool", "it needs I/O binding and one shape, and so `measure: false`"),
    **dict.fromkeys(
        (
            *("do_copy_in_default_stream", "cudnn_conv_use_max_workspace", "cudnn_conv1d_pad_to_nc1d"),
            *("prefer_nhwc", "enable_skip_layer_norm_strict_mode", "use_ep_level_unified_stream"),
            *("fuse_conv_bias", "tunable_op_enable", "tunable_op_tuning_enable"),
        ),
        Option("bool"),
    ),
    "enable_cudnn": Option("bool", "from ONNX Runtime 1.28; without it, operators that need cuDNN fail"),
    "external_data_loader_reading_threads": Option("int", "in ONNX Runtime 1.32"),
    **dict.fromkeys(
        ("external_data_loader_chunk_bytes", "external_data_loader_pinned_memory_bytes"),
        Option("size", "in ONNX Runtime 1.32"),
    ),
    **dict.fromkeys(("sdpa_kernel", "tunable_op_max_tuning_duration_ms"), Option("int")),
    **dict.fromkeys(
        ("user_compute_stream", "gpu_external_alloc", "gpu_external_free", "gpu_external_empty_cache"),
        Option("pointer"),
    ),
}
_DRIVER_FOR_CUDA = {13: 580}
_CUDNN_OPTIONAL_FROM = (1, 28)


@cache
def preload() -> None:
    """ORT finds the CUDA libraries of pip's packages only once something has loaded them."""
    if torch_cuda():
        is_needed = "torch" not in sys.modules  # which has loaded them, as ORT would say on stdout
    else:
        is_needed = any(map(nvidia_versions, ("cuda-runtime", "cublas", "cudnn")))
    if is_needed:
        import_ort().preload_dlls()


NVIDIA: dict[str, Any] = {
    "install": 'pip install "onnxruntime-gpu[cuda,cudnn]", in place of onnxruntime',
    "requires": {
        "any": [
            {"gpu.vendor": "nvidia"},
            {"nvidia.driver": {"gte": 1}, "gpu.vendor": {"exists": False}, "gpu.count": {"exists": False}},
        ]
    },
    "needs": "a visible NVIDIA GPU with a working driver",
    "hardware": ("gpu", "nvidia"),
    "device_option": "device_id",
    "preload": preload,
    "free_memory": free_memory,
}


def _variants(context: Context) -> list[list[Settings]]:
    groups = [[Settings(options={"use_tf32": True})]]
    if has_convolutions(context) and context.effort != "rapid":
        groups.append([Settings(options={"cudnn_conv_algo_search": way}) for way in ("HEURISTIC", "DEFAULT")])
        groups.append([Settings(options={"prefer_nhwc": True})])
    return groups


def check_libraries(host: Host, facts: Facts) -> Iterator[Finding]:
    if "ort.cuda" not in facts:
        return
    major, version = _major(facts["ort.cuda"]), version_tuple(str(facts.get("ort.version", 0)))
    for fact, name, needed in (("cuda.version", "CUDA", major), ("cudnn.version", "cuDNN", 9)):
        if _major(facts.get(fact, 0)) != needed:
            found = f"only {facts[fact]} loads" if fact in facts else "none loads"
            is_optional = name == "cuDNN" and version >= _CUDNN_OPTIONAL_FROM
            who = "TensorRT and some of CUDA's operators need" if is_optional else "this ONNX Runtime needs"
            yield Finding(
                "cuda-library-missing",
                f"{who} {name} {needed}, and {found}",
                'pip install "onnxruntime-gpu[cuda,cudnn]", or put the libraries on the loader\'s path',
                "warning" if is_optional else "error",
            )
    least = _DRIVER_FOR_CUDA.get(major, 0)
    if _major(facts.get("nvidia.driver", least)) < least:
        message = f"CUDA {major} needs driver {least} or later, and this is {facts['nvidia.driver']}"
        yield Finding(
            "nvidia-driver-too-old", message, "upgrade it, or install onnxruntime-gpu<1.27", "error"
        )


def _major(version: object) -> int:
    return int(str(version).partition(".")[0])


PROVIDER = Provider(
    name="cuda",
    ort_name="CUDAExecutionProvider",
    options=OPTIONS,
    # With ORT's own default, a model that TF32 makes inaccurate would lose the GPU altogether.
    defaults=lambda _: Settings(options={"use_tf32": False}),
    variants=_variants,
    libraries=cuda_libraries,
    **NVIDIA,
)
