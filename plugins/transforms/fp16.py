"""`transform: fp16`: float16 inside the model, and the same inputs and outputs."""

from typing import TYPE_CHECKING

from policy_engine.plugin import Transform, hookimpl

from .conversion import convert

if TYPE_CHECKING:
    from onnx import ModelProto


def halve(model: "ModelProto") -> "ModelProto | None":
    before = _halves(model)
    result = convert(model, _halve_file)
    return result if _halves(result) > before else None


def _halves(model: "ModelProto") -> int:
    return sum(each.data_type == each.FLOAT16 for each in model.graph.initializer)


def _halve_file(source: str, target: str) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.shape_inference.infer_shapes_path(source)
    model = convert_float_to_float16(onnx.load(source), keep_io_types=True, disable_shape_infer=True)
    onnx.save(model, target, save_as_external_data=True)


@hookimpl
def ort_policy_transforms() -> list[Transform]:
    return [
        Transform(
            name="fp16",
            exact=False,
            applies=lambda info: "float32" in info.dtypes,
            apply=halve,
            doc="Computes in float16. It suits GPUs, and is slower on most CPUs.",
        )
    ]
