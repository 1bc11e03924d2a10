"""Apple's MLX, a plugin wheel that brings its own libraries. It has no options."""

import os

from policy_engine.plugin import Provider, Wheel

_TF32_SWITCH = "MLX_ENABLE_TF32"


PROVIDER = Provider(
    name="mlx",
    ort_name="MLXExecutionProvider",
    install="pip install onnxruntime-ep-mlx",
    # Each of its releases asks for another ORT, so pip knows the least one.
    wheel=Wheel(distribution="onnxruntime-ep-mlx", module="onnxruntime_ep_mlx", locator="library_path"),
    requires={"os.name": "macos", "cpu.arch": "aarch64"},
    needs="a Mac with Apple silicon",
    hardware=("gpu", "apple"),
    one_thread=True,
    precision_hint=f"MLX may use TF32 unless the process starts with {_TF32_SWITCH}=0",
    libraries=lambda: {_TF32_SWITCH: os.environ.get(_TF32_SWITCH)},
)
