"""The config.pbtxt of Triton's ONNX Runtime backend, for the settings of a session.json. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from google.protobuf.text_encoding import CEscape

from policy_engine.errors import ModelError, PolicyEngineError
from policy_engine.runtime.settings import LEVEL, THREADS
from policy_engine.types.declarations import Settings
from policy_engine.types.model_info import ModelInfo, Tensor

_TYPES = {"float16": "FP16", "float32": "FP32", "float64": "FP64", "bfloat16": "BF16"} | {
    name: name.upper()
    for name in ("bool", "string", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)))
}
_LEVELS = {"basic": -1, "extended": 1, "disable": 2}
_PARAMETERS = {
    THREADS: "intra_op_thread_count",
    "inter_op_num_threads": "inter_op_thread_count",
    "execution_mode": "execution_mode",
    "enable_cpu_mem_arena": "enable_mem_arena",
    "enable_mem_pattern": "enable_mem_pattern",
    "session.use_device_allocator_for_initializers": "session.use_device_allocator_for_initializers",
}
_VALUES = {"sequential": 0, "parallel": 1}
# By ORT's name: the kind of instance, and the backend's name.
_ACCELERATORS = {
    "CUDAExecutionProvider": ("gpu", "cuda"),
    "TensorrtExecutionProvider": ("gpu", "tensorrt"),
    "OpenVINOExecutionProvider": ("cpu", "openvino"),
}
_TENSORRT_NAMES = {"trt_max_workspace_size": "max_workspace_size_bytes"}
_TENSORRT_MODES = {"trt_fp16_enable": "FP16", "trt_int8_enable": "INT8"}


def check_signature(info: ModelInfo) -> None:
    """Raise where Triton cannot describe an input or an output."""
    for tensor in (*info.inputs, *info.outputs):
        if tensor.dtype not in _TYPES:
            raise ModelError(f"Triton has no type for {tensor.name!r}, which is a {tensor.dtype}")
        if tensor.shape is None:
            raise ModelError(
                f"Triton needs the rank of {tensor.name!r}, which the model does not state",
                "give it a shape, as onnx.shape_inference does",
            )


def triton_config(
    name: str, info: ModelInfo, settings: Mapping[str, Any], instances: int, needed: Settings
) -> tuple[str, list[str]]:
    """Return the text, and the settings that it cannot hold. Raises where one of those is `needed`."""
    session, lost = {**settings["session"], **settings["config"]}, list[str]()
    kind, accelerators = _accelerators(settings["providers"][:-1], lost)
    level = _LEVELS.get(session.pop(LEVEL)) if session.get(LEVEL) in (*_LEVELS, "all") else None
    parameters = {_PARAMETERS[key]: session.pop(key) for key in list(session) if key in _PARAMETERS}
    if missing := session.keys() & {*needed.session, *needed.config}:
        raise PolicyEngineError(
            f"this model needs {min(missing)} to answer rightly, and Triton has no such setting",
            "use --format tuned",
        )
    lines = [f"name: {_text(name)}", 'backend: "onnxruntime"', "max_batch_size: 0"]
    lines += (*_tensors("input", info.inputs), *_tensors("output", info.outputs))
    lines.append(f"instance_group [ {{ count: {instances} kind: KIND_{kind.upper()} }} ]")
    optimization = [*([f"  graph {{ level: {level} }}"] if level else []), *accelerators]
    if optimization:
        lines += ("optimization {", *optimization, "}")
    for key, value in parameters.items():
        lines.append(
            f'parameters {{ key: "{key}" value: {{ string_value: "{int(_VALUES.get(value, value))}" }} }}'
        )
    if libraries := ", ".join(map(_text, settings["custom_ops"])):
        lines.append(f"model_operations {{ op_library_filename: [ {libraries} ] }}")
    return "".join(f"{line}\n" for line in lines), [*lost, *session]


def _tensors(side: str, tensors: Sequence[Tensor]) -> Iterator[str]:
    for tensor in tensors:
        # Without batching, the backend takes a scalar as one element.
        dims = [size if isinstance(size, int) and size > 0 else -1 for size in tensor.shape or (1,)]
        yield f"{side} {{ name: {_text(tensor.name)} data_type: TYPE_{_TYPES[tensor.dtype]} dims: {dims} }}"


def _accelerators(providers: Sequence[Mapping[str, Any]], lost: list[str]) -> tuple[str, list[str]]:
    """Return the kind of instance, and these providers' lines. Options without a place go to `lost`."""
    kind, lines = "cpu", []
    for provider in providers:
        if provider["name"] not in _ACCELERATORS:
            raise PolicyEngineError(
                f"Triton's backend does not have the winner, {provider['name']}",
                "give a --policy that prefers only cpu, cuda, tensorrt or openvino",
            )
        (kind, name), options = _ACCELERATORS[provider["name"]], dict(provider["options"])
        options.pop("device_id", None)  # Triton gives each instance its own
        if name == "openvino":
            lost += options
            options = {}
        for key, mode in _TENSORRT_MODES.items():
            if options.pop(key, "").lower() in ("1", "true"):
                options["precision_mode"] = mode
        lines.append(f'    {kind}_execution_accelerator {{ name: "{name}"')
        for key, value in options.items():
            lines.append(
                f"      parameters {{ key: {_text(_TENSORRT_NAMES.get(key, key))} value: {_text(value)} }}"
            )
        lines.append("    }")
    return kind, ["  execution_accelerators {", *lines, "  }"] if lines else []


def _text(value: str) -> str:
    return f'"{CEscape(value.encode(errors="replace"), as_utf8=False)}"'
