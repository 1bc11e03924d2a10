"""Microsoft's DirectML. It keeps no compiled work."""

from policy_engine.plugin import Context, Option, Provider, Settings, hookimpl

OPTIONS = {
    "device_id": Option("int", "the adapter's index; the engine's `device` by default"),
    "performance_preference": Option("text", "", ("default", "high_performance", "minimum_power")),
    "device_filter": Option("text", "npu and any need a build that lists NPUs", ("gpu", "npu", "any")),
    "disable_metacommands": Option("bool"),
}


def _variants(context: Context) -> list[list[Settings]]:
    return [[Settings(options={"disable_metacommands": True})]] if context.effort == "exhaustive" else []


@hookimpl
def ort_policy_providers() -> list[Provider]:
    return [
        Provider(
            name="directml",
            ort_name="DmlExecutionProvider",
            install="pip install onnxruntime-directml, in place of onnxruntime",
            requires={"os.name": "windows"},
            needs="Windows with a DirectX 12 GPU",
            options=OPTIONS,
            booleans=("false", "true"),
            conflicts=[("device_id", "performance_preference"), ("device_id", "device_filter")],
            device_option="device_id",
            session={"enable_mem_pattern": False, "execution_mode": "sequential"},
            one_run_at_a_time=True,
            variants=_variants,
        )
    ]
