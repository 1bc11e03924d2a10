"""NVIDIA's TensorRT. Follow it with `then: [cuda]`, or the nodes that it leaves run on the CPU."""

from policy_engine.plugin import Context, Option, Provider, Settings, hookimpl
from policy_engine.policy.declarations import Scalar

from .cuda import NVIDIA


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


@hookimpl
def ort_policy_providers() -> list[Provider]:
    return [
        Provider(
            name="tensorrt",
            ort_name="TensorrtExecutionProvider",
            options=OPTIONS,
            booleans=("False", "True"),  # it refuses 0 and 1
            cache_options=_cache_options,
            variants=_variants,
            **NVIDIA | {"install": NVIDIA["install"] + "; TensorRT 10 is a separate install"},
        )
    ]
