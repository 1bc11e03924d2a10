"""A small vocabulary, and policies loaded from memory."""

from policy_engine.errors import PolicyError
from policy_engine.policy.parser.loader import load_policy, read_policy
from policy_engine.policy.planner import make_plan
from policy_engine.types.declarations import Fact, Flag, Option, Provider, Vocabulary

FACTS = [
    Fact("android.api_level", "int"),
    Fact("cpu.load", "float"),
    Fact("gpu.vendor", "text"),
    Fact("memory.limit", "int", size=True),
    Fact("model.quantized", "bool"),
    Fact("nvidia.driver", "version"),
    Fact("ort.providers", "set"),
    Fact("soc.model", "text"),
    Fact("soc.vendor", "text"),
]
CUDA_OPTIONS = {
    "cudnn_conv_algo_search": Option("text", choices=("EXHAUSTIVE", "HEURISTIC")),
    "gpu_mem_limit": Option("size"),
    "loadConfig": Option("json"),
    "use_tf32": Option("bool"),
    "stream": Option("pointer"),
}
NVIDIA = {
    "requires": {"gpu.vendor": "nvidia"},
    "needs": "an NVIDIA GPU",
    "install": "install onnxruntime-gpu",
}
TENSORRT_OPTIONS = {"trt_builder_optimization_level": Option("int")}
PROVIDERS = [
    Provider(name="cpu", ort_name="CPUExecutionProvider"),
    Provider(name="xnnpack", ort_name="XnnpackExecutionProvider"),
    Provider(
        name="nnapi",
        ort_name="NnapiExecutionProvider",
        flags={"USE_FP16": Flag(), "CPU_DISABLED": Flag(min_api_level=29)},
    ),
    Provider(name="cuda", ort_name="CUDAExecutionProvider", options=CUDA_OPTIONS, **NVIDIA),
    Provider(name="tensorrt", ort_name="TensorrtExecutionProvider", options=TENSORRT_OPTIONS, **NVIDIA),
]
VOCABULARY = Vocabulary({fact.name: fact for fact in FACTS}, {entry.name: entry for entry in PROVIDERS})
ROOT = "/policies/root.yaml"

EXAMPLE = """\
version: 1
candidates:
  npu:
    provider: nnapi
    flags: [USE_FP16, CPU_DISABLED]
    accuracy: {min_cosine: 0.999}
  gpu:
    provider: tensorrt
    options: {trt_builder_optimization_level: 4}
    then: [cuda]
  lean:
    provider: cpu
    session: {intra_op_num_threads: 1, enable_cpu_mem_arena: false}
    config: {session.intra_op.allow_spinning: false}
defaults:
  measure: {objective: latency, tolerance: 5%, effort: normal, timeout: 2m, budget: 5m}
  require: {accuracy: {atol: 1e-4, rtol: 1e-3}, min_coverage: 25%}
rules:
  - id: old-phones
    match: {android.api_level: {lt: 27}}
    prefer: [lean]
  - id: flagships
    match:
      soc.vendor: qualcomm
      soc.model: {glob: "sm8*"}
      android.api_level: {gte: 29}
    prefer: [npu, xnnpack, cpu]
    measure: {tolerance: 20%}
    require: {min_coverage: 75%, max_partitions: 2, max_p95: 40ms}
  - id: servers
    match: {label.pool: gpu}
    prefer: [gpu, cuda]
    on_failure: error
  - id: rest
    prefer: [cpu, auto]
deny:
  - id: stale-driver
    match: {nvidia.driver: {lt: 580.65}}
    providers: [cuda, tensorrt]
    reason: the image is built for CUDA 13
"""


def reading(root, known_issues="version: 1", **others):
    files = {f"/policies/{name}.yaml": text for name, text in others.items()}
    files |= {ROOT: root, "builtin:known-issues": known_issues}

    def read(name):
        if name not in files:
            raise PolicyError(f"cannot read {name}")
        return files[name] if isinstance(files[name], bytes) else files[name].encode()

    return read


def load(root, **others):
    return load_policy(ROOT, VOCABULARY, reading(root, **others))


def problems(root, **others):
    return read_policy(ROOT, VOCABULARY, reading(root, **others))[1]


def codes(root, **others):
    return [problem.code for problem in problems(root, **others)]


def plan(root, facts, **others):
    return make_plan(load(root, **others), facts, VOCABULARY)


def with_rule(fields):
    return f"version: 1\nrules:\n  - id: r\n    prefer: [cpu]\n    {fields}\n"


def with_candidate(fields):
    return f"version: 1\ncandidates:\n  c: {{{fields}}}\n"
