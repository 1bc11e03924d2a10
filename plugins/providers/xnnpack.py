"""XNNPACK: fast CPU kernels for Arm, with a thread pool of its own."""

from policy_engine.plugin import Context, Option, Provider, Settings

from ..mobile.coverage import estimator
from .variants import fewer_threads


def _defaults(context: Context) -> Settings:
    # Two pools would fight for the cores, so ORT's own gets one thread and does not spin.
    return Settings(
        options={"intra_op_num_threads": context.threads},
        session={"intra_op_num_threads": 1},
        config={"session.intra_op.allow_spinning": "0"},
    )


def _variants(context: Context) -> list[list[Settings]]:
    if context.threads == 1:
        return []
    return [
        [Settings(session={"intra_op_num_threads": context.threads})],  # where heavy nodes stay with ORT
        [Settings(options={"intra_op_num_threads": count}) for count in fewer_threads(context)],
    ]


PROVIDER = Provider(
    name="xnnpack",
    ort_name="XnnpackExecutionProvider",
    estimate=estimator("xnnpack"),
    install="no pip wheel has it; use onnxruntime-android, or build ORT with --use_xnnpack",
    options={"intra_op_num_threads": Option("int", "its own pool; the CPU budget by default")},
    replaces=["acl", "armnn"],
    on_cpu=True,
    defaults=_defaults,
    variants=_variants,
)
