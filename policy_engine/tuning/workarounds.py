"""Finds the least that has to be turned off where ONNX Runtime breaks a model. Pure."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from policy_engine.runtime.settings import BUFFER_REUSE, DISABLED_PASSES, LEVEL, overlaps
from policy_engine.types.declarations import Settings

# ORT has no call that lists its passes, and ignores a name that it does not know. Fusions come first, since
# turning off a pass that prepares for them may hide the same fault, at a higher price.
_PASSES = """
    ClipQuantRewrite ConvAddFusion ConvBNFusion ConvMulFusion DivMulFusion FuseReluClip GemmSumFusion
    GemmTransposeFusion LabelEncoderFusion MatMul_BatchNormalization_Fusion NotWhereFusion Pad_Fusion
    ReluQuantRewrite BiasDropoutFusion BiasGeluFusion BiasSkipLayerNormFusion BiasSoftmaxFusion
    DoubleQDQPairsRemover DynamicQuantizeMatMulFusion EmbedLayerNormFusion FastGeluFusion
    GatherSliceToSplitFusion GatherToSliceFusion GemmActivationFusion GroupQueryAttentionFusion
    GroupQueryAttentionPreNormFusion MatMulActivationFusion MatMulAddFusion MatMulIntegerToFloatFusion
    MatMulNBitsFusion MatMulScaleFusion MatmulTransposeFusion QuickGeluFusion ReshapeFusion
    SimplifiedLayerNormFusion SkipLayerNormFusion SliceConcatToSpaceToDepthFusion SwiGluFusion
    WeightBiasQuantization WhereDummyDq AttentionFusion ConvActivationFusion ConvAddActivationFusion
    GeluFusionL1 GeluFusionL2 LayerNormFusionL1 LayerNormFusionL2 CastChainElimination CastElimination
    EliminateDropout EliminateIdentity EliminateSlice ExpandElimination NoopElimination
    PreShapeNodeElimination UnsqueezeElimination QDQFinalCleanupTransformer QDQPropagationTransformer
    QDQS8ToU8Transformer QDQSelectorActionTransformer TransposeOptimizer
    TransposeOptimizer_CPUExecutionProvider NhwcTransformer NchwcTransformer CommonSubexpressionElimination
    ConstantSharing ConstantFolding
""".split()  # noqa: SIM905

AS_WRITTEN = Settings(session={LEVEL: "disable", BUFFER_REUSE: False})


class Workaround(NamedTuple):
    """Settings that mend a model, and what they do, as the end of a sentence."""

    settings: Settings
    effect: str


def find_workaround(mends: Callable[[Settings], bool], fixed: Settings) -> Workaround | None:
    """Return the cheapest settings that mend the model. Those that the application `fixed` are left alone."""

    def works(settings: Settings) -> bool:
        return not overlaps(settings, fixed) and mends(settings)

    if works(no_reuse := Settings(session={BUFFER_REUSE: False})):
        return Workaround(no_reuse, f"{BUFFER_REUSE} is off")
    if culprit := _bisect(_PASSES, lambda names: works(_without_passes(names))):
        return Workaround(_without_passes([culprit]), f"the optimizer pass {culprit} is off")
    for level in ("extended", "basic", "disable"):
        if works(lower := Settings(session={LEVEL: level})):
            return Workaround(lower, f"the optimization level is {level}")
    return Workaround(AS_WRITTEN, f"optimization and {BUFFER_REUSE} are off") if works(AS_WRITTEN) else None


def _without_passes(names: Sequence[str]) -> Settings:
    return Settings(config={DISABLED_PASSES: ";".join(names)})


def _bisect(names: Sequence[str], works_without: Callable[[Sequence[str]], bool]) -> str | None:
    """Return the one name that has to go, if there is one."""
    if not works_without(names):
        return None
    while len(names) > 1:
        first, second = names[: len(names) // 2], names[len(names) // 2 :]
        names = first if works_without(first) else second
    return names[0] if works_without(names) else None
