"""The SessionOptions attributes and session config entries that a policy or an application may set."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from policy_engine.errors import PolicyEngineError
from policy_engine.policy.parser.scalars import INT32_MAX, Field
from policy_engine.policy.problems import Invalid, quote, suggest
from policy_engine.types.declarations import Provider, Scalar, Settings

_BOOL, _TEXT, _PATH = Field("bool"), Field("text"), Field("path")
_INT, _LONG = Field("int", high=INT32_MAX), Field("int")

ATTRIBUTES: Mapping[str, Field] = {
    "enable_cpu_mem_arena": _BOOL,
    "enable_mem_pattern": _BOOL,
    "enable_mem_reuse": _BOOL,
    "execution_mode": Field("choice", choices=("sequential", "parallel")),
    "execution_order": Field("choice", choices=("default", "priority_based", "memory_efficient")),
    "graph_optimization_level": Field("choice", choices=("disable", "basic", "extended", "layout", "all")),
    "inter_op_num_threads": Field("int", high=4096),
    "intra_op_num_threads": Field("int", high=4096),
    "log_severity_level": Field("int", high=4),
    "log_verbosity_level": _INT,
    "logid": _TEXT,
    "use_deterministic_compute": _BOOL,
}

CONFIG_KEYS: Mapping[str, Field] = {
    "ep.dml.disable_graph_fusion": _BOOL,
    "ep.dml.disable_memory_arena": _BOOL,
    "ep.dml.enable_cpu_sync_spinning": _BOOL,
    "ep.dml.enable_graph_capture": _BOOL,
    "ep.dynamic.workload_type": Field("choice", choices=("Default", "Efficient")),
    "ep.nnapi.partitioning_stop_ops": _TEXT,
    "mlas.disable_kleidiai": _BOOL,
    "mlas.enable_gemm_fastmath_arm64_bfloat16": _BOOL,
    "mlas.kleidiai.conv_igemm_max_work": _LONG,
    "mlas.use_lut_gemm": _BOOL,
    "optimization.constant_folding_max_output_size_in_bytes": _LONG,
    "optimization.disable_specified_optimizers": _TEXT,
    "optimization.enable_cast_chain_elimination": _BOOL,
    "optimization.enable_gelu_approximation": _BOOL,
    "optimization.enable_memory_probe_recompute_config": _TEXT,
    "optimization.memory_optimizer_config": _PATH,
    "optimization.minimal_build_optimizations": Field("choice", choices=("save", "apply", "")),
    "session.allow_released_opsets_only": _BOOL,
    "session.disable_aot_function_inlining": _BOOL,
    "session.disable_cpu_ep_fallback": _BOOL,
    "session.disable_double_qdq_remover": _BOOL,
    "session.disable_model_compile": _BOOL,
    "session.disable_prepacking": _BOOL,
    "session.disable_qdq_constant_folding": _BOOL,
    "session.disable_quant_qdq": _BOOL,
    "session.dynamic_block_base": _INT._replace(low=1),
    "session.enable_dq_matmulnbits_fusion": _BOOL,
    "session.enable_quant_qdq_cleanup": _BOOL,
    "session.fail_on_suboptimal_compiled_model": _BOOL,
    "session.force_spinning_stop": _BOOL,
    "session.graph_optimizations_loop_level": Field("int", high=2),
    "session.inter_op.allow_spinning": _BOOL,
    "session.inter_op.spin_backoff_max": Field("int", low=1, high=64),
    "session.inter_op.spin_duration_us": _INT,
    "session.intra_op.allow_spinning": _BOOL,
    "session.intra_op.spin_backoff_max": Field("int", low=1, high=64),
    "session.intra_op.spin_duration_us": _INT,
    "session.intra_op_thread_affinities": _TEXT,
    "session.kernel_dispatch_policy": Field("choice", choices=("auto", "latency", "memory", "safe", "")),
    "session.layer_assignment_settings": _TEXT,
    "session.load_model_format": Field("choice", choices=("ORT", "ONNX")),
    "session.model_external_initializers_file_folder_path": _PATH,
    "session.name_based_layer_assignment": _TEXT,
    "session.node_partition_config_file": _PATH,
    "session.qdq_matmulnbits_accuracy_level": Field("int", high=4),
    "session.qdq_matmulnbits_block_size": _INT._replace(low=-1),
    "session.qdqisint8allowed": _BOOL,
    "session.resource_cuda_partitioning_settings": _PATH,
    "session.set_denormal_as_zero": _BOOL,
    "session.strict_shape_type_inference": _BOOL,
    "session.use_device_allocator_for_initializers": _BOOL,
    "session.use_env_allocators": _BOOL,
    "session.use_memory_mapped_ort_model": _BOOL,
    "session.use_ort_model_bytes_directly": _BOOL,
    "session.use_ort_model_bytes_for_initializers": _BOOL,
    "session.x64quantprecision": _BOOL,
}

_WRITES = "it makes ONNX Runtime write files"
_MANAGED = "the engine manages it"
_REFUSED_ATTRIBUTES = {
    "enable_profiling": _WRITES,
    "optimized_model_filepath": _WRITES,
    "profile_file_prefix": _WRITES,
    "use_per_session_threads": _MANAGED,
}
_REFUSED_CONFIG_PREFIXES = {
    "ep.context_": _MANAGED,
    "ep.enable_weightless": _MANAGED,
    "ep.share_ep_contexts": _MANAGED,
    "ep.stop_share_ep_contexts": _MANAGED,
    "session.collect_node_memory_stats_to_file": _WRITES,
    "session.compile_only": _MANAGED,
    "session.debug_layout_transformation": _WRITES,
    "session.moe_expert_counter_state_file": _WRITES,
    "session.optimized_model_external_initializers_": _WRITES,
    "session.record_ep_graph_assignment_info": _MANAGED,
    "session.save_": _WRITES,
}
_MIRRORS = {f"session.{name}": name for name in (*ATTRIBUTES, *_REFUSED_ATTRIBUTES)} | {
    "session.log_id": "logid"
}
_RUN_KEYS = (
    *("memory.enable_memory_arena_shrinkage", "disable_synchronize_execution_providers", "gpu_graph_id"),
    *("qnn.htp_perf_mode", "qnn.htp_perf_mode_post_run", "qnn.rpc_control_latency", "qnn.lora_config"),
)
ORT_SPELLINGS = {"ort_disable_all": "disable", "ort_sequential": "sequential", "ort_parallel": "parallel"}
ORT_SPELLINGS |= {f"ort_enable_{level}": level for level in ("basic", "extended", "layout", "all")}
# Pointer options that ORT's own providers take, refused even where no plugin is there to declare them.
_POINTER_KEY = (
    r"ep\.[^.]+\.(user_compute_stream|user_aux_stream_array|\w+_external_(alloc|free|empty_cache)"
    r"|context|webgpuinstance|webgpudevice|dawnproctable)"
)
_LONGEST_KEY, _LONGEST_VALUE = 1024, 8192  # ORT's limits


def attribute_name(written: str) -> str:
    name = written.lower()
    if name in _REFUSED_ATTRIBUTES:
        raise Invalid("refused-setting", f"{name} cannot be set: {_REFUSED_ATTRIBUTES[name]}", "remove it")
    if name in CONFIG_KEYS:
        raise Invalid("unknown-attribute", f"{name} is a session config key", "move it under `config`")
    if name not in ATTRIBUTES:
        message = f"unknown session attribute {quote(written)}"
        raise Invalid("unknown-attribute", message, suggest(name, ATTRIBUTES))
    return name


def attribute_value(name: str, text: str) -> Scalar:
    setting = ATTRIBUTES[name]
    value: Scalar = setting.parse(ORT_SPELLINGS.get(text.lower(), text) if setting.choices else text)
    return value


def config_key(written: str, providers: Iterable[Provider] = ()) -> str:
    """A known key in ORT's spelling, or an unknown one as written."""
    key = written.lower()
    if key in CONFIG_KEYS:
        return key
    if not 0 < len(written.encode(errors="replace")) <= _LONGEST_KEY:
        raise Invalid("out-of-range", f"a config key takes 1 to {_LONGEST_KEY} characters")
    if attribute := _MIRRORS.get(key) or _MIRRORS.get(f"session.{key}"):
        fix = f"set the attribute {attribute} under `session`"
        if attribute in _REFUSED_ATTRIBUTES:
            fix = f"the attribute {attribute} cannot be set either: {_REFUSED_ATTRIBUTES[attribute]}"
        raise Invalid("ineffective-config-key", f"the config key {key} does nothing from Python", fix)
    if key in _RUN_KEYS:
        raise Invalid("ineffective-config-key", f"{key} does nothing on a session", "set it on RunOptions")
    for prefix, reason in _REFUSED_CONFIG_PREFIXES.items():
        if key.startswith(prefix):
            raise Invalid("refused-setting", f"{key} cannot be set: {reason}", "remove it")
    if re.fullmatch(_POINTER_KEY, key) or key in _pointer_keys(providers):
        raise Invalid(
            "pointer-option", f"{key} holds a pointer, which means nothing in another process", "remove it"
        )
    return written


def config_value(key: str, text: str) -> str:
    """The value as ORT reads it. It takes `true` for false without a word, so booleans become digits."""
    _within_limit(text)
    if key not in CONFIG_KEYS:
        return {"true": "1", "false": "0"}.get(text.lower(), text)
    if key == "optimization.disable_specified_optimizers" and "," in text:
        raise Invalid("wrong-type", "a list with commas disables nothing", "separate the names with `;`")
    value = CONFIG_KEYS[key].parse(text)
    return str(int(value) if isinstance(value, bool) else value)


def read_overrides(overrides: Mapping[str, Any] | None, providers: Iterable[Provider] = ()) -> Settings:
    """An application's `{"session": {...}, "config": {...}}`. Config texts stay exactly as written."""
    known = tuple(providers)
    session: dict[str, Scalar] = {}
    config: dict[str, str] = {}
    place = "overrides"
    try:
        for section, entries in _entries({} if overrides is None else overrides):
            place = f"overrides[{section!r}]"
            if section.lower() not in ("session", "config"):
                raise Invalid("unknown-key", "unknown key", suggest(section, ("session", "config")))
            for written, value in _entries(entries):
                place = f"overrides[{section!r}][{written!r}]"
                if section.lower() == "session":
                    name = attribute_name(written)
                    session[name] = attribute_value(name, _as_text(value))
                else:
                    key = config_key(written, known)
                    is_text = isinstance(value, str)
                    config[written] = _within_limit(value) if is_text else config_value(key, _as_text(value))
    except Invalid as error:
        raise PolicyEngineError(f"{place}: {error.message}", error.help) from None
    return Settings(session=session, config=config)


def doubts_about(config: Mapping[str, str]) -> list[str]:
    """A sentence for each of an application's config entries that ORT may not read as it was meant."""
    doubts = []
    for key, text in sorted(config.items()):
        if key not in CONFIG_KEYS:
            doubts.append(f"unknown config key {key!r}; ONNX Runtime ignores keys that it does not know")
        elif CONFIG_KEYS[key] is _BOOL and text not in ("0", "1"):
            doubts.append(f"{key} is {text!r}, where ONNX Runtime knows only '0' and '1'")
    return doubts


def _within_limit(text: str) -> str:
    if len(text.encode(errors="replace")) > _LONGEST_VALUE:
        raise Invalid("out-of-range", f"a config value takes at most {_LONGEST_VALUE} characters")
    return text


def _entries(value: object) -> Iterable[tuple[str, Any]]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise Invalid("wrong-type", "expected a dict with text keys")
    return value.items()


def _as_text(value: Any) -> str:
    if hasattr(type(value), "__members__"):  # an enum, Python's or pybind11's
        return str(value.name)
    if isinstance(value, str | int | float) or hasattr(value, "__index__"):
        return str(value)
    if hasattr(value, "__fspath__"):
        return str(value.__fspath__())
    raise Invalid("wrong-type", f"expected text, a number or a boolean, not {type(value).__name__}")


def _pointer_keys(providers: Iterable[Provider]) -> set[str]:
    return {
        f"ep.{prefix}.{name}".lower()
        for provider in providers
        for name, option in provider.options.items()
        if option.type == "pointer"
        for prefix in (provider.name, provider.ort_name, provider.ort_name.removesuffix("ExecutionProvider"))
    }
