"""Microsoft's DirectML. It keeps no compiled work."""

from policy_engine.plugin import Context, Option, Provider, Settings, import_ort

_ORT_NAME = "DmlExecutionProvider"
_NO_DEVICE = (
    "(?i)No devices detected|No GPUs or NPUs detected|Failed to load dxcore"
    "|887A0002|887A0004|C0262002"  # no such adapter, too old a one, and the software adapter
)
OPTIONS = {
    "device_id": Option(
        "int", "DXGI's index; by default the engine's `device`, which counts from the fastest"
    ),
    "performance_preference": Option("text", "", ("default", "high_performance", "minimum_power")),
    "device_filter": Option("text", "npu and any need a build that lists NPUs", ("gpu", "npu", "any")),
    "disable_metacommands": Option("bool"),
}
_NO_METACOMMANDS = Settings(options={"disable_metacommands": True})


def _variants(context: Context) -> list[list[Settings]]:
    return [[_NO_METACOMMANDS]] if context.effort == "exhaustive" else []


def _adapter(rank: int) -> int | None:
    """Return DXGI's index of the adapter of this rank by speed. Given no index, ORT takes the fastest."""
    offered = (device for device in import_ort().get_ep_devices() if device.ep_name == _ORT_NAME)
    for about in (adapter.device.metadata for adapter in offered):
        if about.get("DxgiHighPerformanceIndex") == str(rank):
            return int(about["DxgiAdapterNumber"])
    return None


PROVIDER = Provider(
    name="directml",
    ort_name=_ORT_NAME,
    install="pip install onnxruntime-directml, in place of onnxruntime",
    requires={"os.name": "windows"},
    needs="Windows with a DirectX 12 GPU",
    hardware=("gpu", "dml"),
    options=OPTIONS,
    booleans=("false", "true"),
    conflicts=[("device_id", "performance_preference"), ("device_id", "device_filter")],
    device_option="device_id",
    device_id=_adapter,
    session={"enable_mem_pattern": False, "execution_mode": "sequential"},
    one_run_at_a_time=True,
    variants=_variants,
    # A driver's metacommands may compute in lower precision, and some are faulty.
    remedies=lambda _, status: [] if status == "low_coverage" else [_NO_METACOMMANDS],
    no_device=_NO_DEVICE,
)
