"""The built-in providers."""

from policy_engine.plugin import DeviceCheck, Provider, hookimpl

from . import (
    coreml,
    cpu,
    cuda,
    directml,
    migraphx,
    mlx,
    nnapi,
    openvino,
    qnn,
    tensorrt,
    tensorrt_rtx,
    webgpu,
    xnnpack,
)


@hookimpl
def ort_policy_providers() -> list[Provider]:
    return [
        coreml.PROVIDER,
        cpu.PROVIDER,
        cuda.PROVIDER,
        directml.PROVIDER,
        migraphx.PROVIDER,
        mlx.PROVIDER,
        nnapi.PROVIDER,
        openvino.PROVIDER,
        qnn.PROVIDER,
        tensorrt.PROVIDER,
        tensorrt_rtx.provider(),
        webgpu.PROVIDER,
        xnnpack.PROVIDER,
    ]


@hookimpl
def ort_policy_checks() -> list[DeviceCheck]:
    return [DeviceCheck("cuda", cuda.check_libraries)]
