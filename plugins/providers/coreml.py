"""Apple's Core ML."""

from collections.abc import Mapping

from policy_engine.plugin import Context, Option, Provider, Scalar, Settings

from ..mobile.coverage import estimator

OPTIONS = {
    "ModelFormat": Option("text", "MLProgram by default for float16 models", ("NeuralNetwork", "MLProgram")),
    "MLComputeUnits": Option("text", "", ("ALL", "CPUOnly", "CPUAndGPU", "CPUAndNeuralEngine")),
    "SpecializationStrategy": Option("text", "", ("Default", "FastPrediction")),
    "RequireStaticInputShapes": Option("bool"),
    "EnableOnSubgraphs": Option("bool"),
    "AllowLowPrecisionAccumulationOnGPU": Option("bool", lowers_precision=True),
    "ProfileComputePlan": Option("bool", "MLProgram only"),
    "ModelCacheDirectory": Option("path", "unlike the engine's own, such a cache misses a changed model"),
}


def _defaults(context: Context) -> Settings:
    types = context.facts.get("model.dtypes")
    is_half = isinstance(types, frozenset) and "float16" in types  # which NeuralNetwork does not take
    return Settings(options={"ModelFormat": "MLProgram"} if is_half else {})


def _variants(context: Context) -> list[list[Settings]]:
    groups = [] if _defaults(context).options else [[Settings(options={"ModelFormat": "MLProgram"})]]
    if context.effort != "rapid":
        groups.append(
            [Settings(options={"MLComputeUnits": units}) for units in ("CPUAndNeuralEngine", "CPUAndGPU")]
        )
    if context.effort == "exhaustive":
        groups.append([Settings(options={"SpecializationStrategy": "FastPrediction"})])
    return groups


def _remedies(context: Context, status: str) -> list[Settings]:
    """NeuralNetwork computes in float16 off the CPU, and a float32 MLProgram stays float32.

    Each format also has operators that the other lacks.
    """
    is_program = "MLProgram" in (context.options.get("ModelFormat"), *_defaults(context).options.values())
    if not is_program and "ModelFormat" not in context.options:
        return [Settings(options={"ModelFormat": "MLProgram"})]
    # For a format that is given, the GPU is more exact than the Neural Engine.
    return [Settings(options={"MLComputeUnits": "CPUAndGPU"})] if status == "wrong_output" else []


def _translate(options: Mapping[str, Scalar], _from_wheel: bool) -> Mapping[str, Scalar]:
    if options.get("ProfileComputePlan") and options.get("ModelFormat") != "MLProgram":
        raise ValueError("ProfileComputePlan does nothing without ModelFormat: MLProgram")
    return options


PROVIDER = Provider(
    name="coreml",
    ort_name="CoreMLExecutionProvider",
    estimate=estimator("coreml"),
    install="pip install onnxruntime, on macOS",
    requires={"os.name": ["macos", "ios"]},
    needs="macOS or iOS",
    hardware=("gpu", "npu", "ane", "apple"),
    options=OPTIONS,
    cache_options=lambda folder: {"ModelCacheDirectory": folder},
    cache_in_place=True,  # Core ML specializes a model anew for every path
    defaults=_defaults,
    remedies=_remedies,
    variants=_variants,
    translate=_translate,
)
