"""AMD's MIGraphX, which replaced the ROCm provider."""

import os
from collections.abc import Mapping
from pathlib import Path

from policy_engine.plugin import Context, Option, Provider, Scalar, Settings

from .cuda import ARENA_STRATEGY

_DRM = Path("/sys/class/drm")
_PRECISIONS = [f"migraphx_{kind}_enable" for kind in ("fp16", "bf16", "fp8", "int8")]
OPTIONS = {
    "device_id": Option("int", "the engine's `device` by default"),
    **dict.fromkeys(_PRECISIONS, Option("bool", lowers_precision=True)),
    **dict.fromkeys(
        ("migraphx_int8_use_native_calibration_table", "migraphx_exhaustive_tune"), Option("bool")
    ),
    **dict.fromkeys(("migraphx_int8_calibration_table_name", "migraphx_model_cache_dir"), Option("path")),
    "migraphx_mem_limit": Option("size"),
    "migraphx_arena_extend_strategy": ARENA_STRATEGY,
    **{f"migraphx_external_{name}": Option("pointer") for name in ("alloc", "free", "empty_cache")},
}
_OVERRIDING_VARIABLES = {name: f"ORT_{name.upper()}" for name in (*_PRECISIONS, "migraphx_exhaustive_tune")}
_OVERRIDING_VARIABLES["migraphx_model_cache_dir"] = "ORT_MIGRAPHX_MODEL_CACHE_PATH"


def _translate(options: Mapping[str, Scalar], _from_wheel: bool) -> Mapping[str, Scalar]:
    for name, value in options.items():
        variable = _OVERRIDING_VARIABLES.get(name, "")
        if os.environ.get(variable, "") not in ("", str(int(value) if isinstance(value, bool) else value)):
            raise ValueError(f"{variable} is set, and would silently override {name}")
    return options


def _variants(context: Context) -> list[list[Settings]]:
    return [[Settings(options={"migraphx_exhaustive_tune": True})]] if context.effort == "exhaustive" else []


def _libraries() -> dict[str, str | None]:
    """A library's file is named after its full version."""
    folder = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib")
    return {
        name: max((file.name for file in folder.glob(f"{name}.so.*")), key=len, default=None)
        for name in ("libmigraphx_c", "libamdhip64")
    }


def _free_memory(device: int) -> int | None:
    cards = sorted(file.parent.resolve() for file in _DRM.glob("renderD*/device/mem_info_vram_total"))
    if len(cards) != 1 or device:  # HIP numbers several GPUs in an order of its own
        return None
    total, used = (int((cards[0] / f"mem_info_vram_{name}").read_text()) for name in ("total", "used"))
    return total - used


PROVIDER = Provider(
    name="migraphx",
    ort_name="MIGraphXExecutionProvider",
    install="pip install onnxruntime-migraphx, in place of onnxruntime",
    replaces=["rocm"],
    requires={"gpu.vendor": "amd"},
    needs="an AMD GPU",
    hardware=("gpu", "amd"),
    options=OPTIONS,
    device_option="device_id",
    cache_options=lambda folder: {"migraphx_model_cache_dir": folder},
    variants=_variants,
    libraries=_libraries,
    free_memory=_free_memory,
    translate=_translate,
)
