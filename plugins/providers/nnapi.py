"""Android's NNAPI. It has flags and no options, and keeps no compiled work."""

from policy_engine.plugin import Flag, Provider

from ..mobile.coverage import estimator

FLAGS = {
    "USE_FP16": Flag(
        doc="lets drivers compute float32 in float16; it admits no float16 model",
        min_api_level=28,
        lowers_precision=True,
    ),
    "USE_NCHW": Flag(doc="keeps the NCHW layout, which is usually slower", min_api_level=29),
    "CPU_DISABLED": Flag(doc="leaves out NNAPI's devices of type CPU", min_api_level=29),
    "CPU_ONLY": Flag(doc="uses only those devices, for reference results", min_api_level=29),
}


PROVIDER = Provider(
    name="nnapi",
    ort_name="NnapiExecutionProvider",
    estimate=estimator("nnapi"),
    install="no pip wheel has it; use onnxruntime-android, or Termux's python-onnxruntime",
    requires={"any": [{"os.name": "android"}, {"android.api_level": {"gte": 1}}]},
    needs="Android",
    hardware=("npu", "dsp", "android"),
    flags=FLAGS,
    conflicts=[("CPU_DISABLED", "CPU_ONLY")],
    static_shapes=True,
)
