"""WebGPU over Vulkan, Metal or Direct3D 12, as the plugin wheel or built into `onnxruntime-webgpu`."""

from collections.abc import Mapping, Sequence
from typing import Any

from policy_engine.plugin import Context, Option, Provider, Scalar, Settings, Wheel

from .variants import has_convolutions

_WHEEL_ONLY = {
    **dict.fromkeys(("enableInt64", "enableRobustness"), Option("bool", "wheel only")),
    **dict.fromkeys(
        ("maxNumPendingDispatches", "multiRotaryCacheConcatOffset", "sessionBufferPoolGenerations"),
        Option("int", "wheel only"),
    ),
    "kvCacheQuantizationBits": Option("int", "wheel only", ("0", "4", "8"), ("4", "8")),
}
OPTIONS = {
    "preferredLayout": Option("text", "NHWC by default", ("NHWC", "NCHW")),
    "powerPreference": Option("text", "", ("high-performance", "low-power")),
    "dawnBackendType": Option("text", "", ("D3D12", "Vulkan")),
    "validationMode": Option("text", "", ("disabled", "wgpuOnly", "basic", "full")),
    "enableGraphCapture": Option("bool", "`run` then raises: it needs I/O binding, and `measure: false`"),
    "forceCpuNodeNames": Option("text", "one name a line"),
    "deviceId": Option("int", "a context's id, not a GPU's index"),
    "maxStorageBufferBindingSize": Option("size"),
    **dict.fromkeys(("enablePIXCapture", "preserveDevice"), Option("bool")),
    **dict.fromkeys(
        (f"{kind}BufferCacheMode" for kind in ("storage", "uniform", "queryResolve", "default")),
        Option("text", "", ("disabled", "lazyRelease", "simple", "bucket")),
    ),
    **dict.fromkeys(("webgpuInstance", "webgpuDevice", "dawnProcTable"), Option("pointer")),
    **_WHEEL_ONLY,
}
_NCHW = Settings(options={"preferredLayout": "NCHW"})


def _variants(context: Context) -> list[list[Settings]]:
    worthwhile = has_convolutions(context) and context.effort != "rapid"
    return [[_NCHW]] if worthwhile else []


def _translate(options: Mapping[str, Scalar], from_wheel: bool) -> Mapping[str, Scalar]:
    if not from_wheel and (foreign := [name for name in options if name in _WHEEL_ONLY]):
        raise ValueError(f"only the plugin wheel of this provider takes {', '.join(foreign)}")
    return options


def _pick_devices(devices: Sequence[Any], _options: Mapping[str, Scalar], gpu: int) -> Sequence[Any]:
    return devices[gpu : gpu + 1]


PROVIDER = Provider(
    name="webgpu",
    ort_name="WebGpuExecutionProvider",
    install="pip install onnxruntime-ep-webgpu",
    wheel=Wheel(distribution="onnxruntime-ep-webgpu", module="onnxruntime_ep_webgpu", min_ort="1.24.4"),
    needs="a GPU with a Vulkan, Metal or Direct3D 12 driver (on Linux, libvulkan.so.1 too)",
    hardware=("gpu", "vulkan"),
    options=OPTIONS,
    config_prefix="ep.webgpuexecutionprovider.",
    session={"enable_mem_pattern": False, "execution_mode": "sequential"},
    variants=_variants,
    # That layout has other kernels, and needs no transposes.
    remedies=lambda context, _: [_NCHW] if has_convolutions(context) else [],
    no_device="Failed to get a WebGPU adapter",
    translate=_translate,
    pick_devices=_pick_devices,
)
