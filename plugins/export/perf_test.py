"""`export --format perf-test`: the onnxruntime_perf_test command for each candidate."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import PurePath

from policy_engine.plugin import Candidate, Export, Provider, spell_options

_SAME = ("cpu", "nnapi", "xnnpack", "qnn", "coreml", "webgpu", "cuda", "tensorrt", "openvino", "migraphx")
_NAMES = {"directml": "dml"} | {name: name for name in _SAME}
_LEVELS = {"disable": "0", "basic": "1", "extended": "2", "layout": "3", "all": "99"}
_SWITCHES = {
    ("enable_cpu_mem_arena", False): "-A",
    ("enable_mem_pattern", False): "-M",
    ("execution_mode", "parallel"): "-P",
}
_DEFAULTS = (("enable_cpu_mem_arena", True), ("enable_mem_pattern", True), ("execution_mode", "sequential"))


def export(request: Export) -> dict[str, str]:
    facts, providers = request.device(), request.vocabulary.providers
    plan = request.plan()
    lines = [f"# {exclusion.candidate} is {exclusion.status}" for exclusion in plan.excluded]
    if request.shapes:
        lines.append(
            "# These run the model as it is. For pinned shapes, give them the file of --format model."
        )
    for candidate in plan.candidates:
        if candidate.provider not in _NAMES:
            lines.append(f"# {candidate.name}: onnxruntime_perf_test does not know its provider")
            continue
        if candidate.transform:
            lines.append(f"# {candidate.name}: onnxruntime_perf_test cannot apply {candidate.transform}")
            continue
        model = _model(candidate, request.model or "model.onnx")
        lost = [f"then {link.name}" for link in candidate.then]
        words = list(_arguments(candidate, providers[candidate.provider], facts.get("cpu.usable"), lost))
        lines.append(f"# {candidate.name}" + (f", without {json.dumps(lost)}" if lost else ""))
        lines.append(shlex.join([*words, "-I", "-m", "duration", "-t", "10", model]))
    return {"perf-test.sh": "".join(f"{line}\n" for line in lines)}


def _model(candidate: Candidate, original: str) -> str:
    path = PurePath(original)
    other = candidate.model and candidate.model.replace("\\", "/").replace("{stem}", path.stem)
    return re.sub("^-", "./-", str(path.parent / other) if other else original)


def _arguments(candidate: Candidate, provider: Provider, threads: object, lost: list[str]) -> Iterator[str]:
    """What it cannot express is added to `lost`."""
    yield from ("onnxruntime_perf_test", "-e", _NAMES[provider.name])
    options, config = spell_options(provider, candidate.options, from_wheel=False), dict(candidate.config)
    session = {**provider.session, **candidate.session}
    threads = session.pop("intra_op_num_threads", threads)
    threads = options.pop("intra_op_num_threads", threads)  # -x sets XNNPACK's pool too
    if provider.config_prefix:
        config, options = config | {provider.config_prefix + key: value for key, value in options.items()}, {}
    valued = {
        "-i": " ".join([*(f"NNAPI_FLAG_{flag}" for flag in candidate.flags), *_pairs(options, lost)]),
        "-C": " ".join(_pairs(config, lost)),
        "-x": threads,
        "-y": session.pop("inter_op_num_threads", None),
        "-o": _LEVELS.get(str(session.pop("graph_optimization_level", None))),
    }
    yield from (word for flag, value in valued.items() if value for word in (flag, str(value)))
    for setting in session.items():
        if setting in _SWITCHES:
            yield _SWITCHES[setting]
        elif setting not in _DEFAULTS:
            lost.append(setting[0])


def _pairs(entries: Mapping[str, str], lost: list[str]) -> Iterator[str]:
    for key, value in entries.items():
        if value and not re.search(r"[\s|]", key + value):
            yield f"{key}|{value}"
        else:
            lost.append(key)
