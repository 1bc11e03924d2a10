"""A user of whichever ort-policy is first on the path: `python -P user.py write|surface`, in a work folder.

`write` fills the folder with a cache, a fleet store, hosts and reports. `surface` lists all that is public.
"""

import inspect
import json
import sys
from importlib import import_module, metadata, resources
from importlib.util import find_spec
from pathlib import Path

import click
import numpy as np
import onnxruntime
from click.testing import CliRunner

import policy_engine

SIGN = "--store store --key ops.key"
LOOK = "--store store --trust ops.pub --reports reports"
PULL = "fleet pull --store store --trust ops.pub --report-to reports --cache-dir cache --workers 1024"
FEED = {"x": np.linspace(-1, 1, 512, dtype=np.float32).reshape(2, 256)}
JSON_COMMANDS = (
    "tune real.onnx --policy stable.yaml --cache-dir cache --workers 1024 --json",
    "explain --policy builtin:android --facts phone.json --model real.onnx --json",
    "export --format json --policy builtin:android --facts phone.json --model real.onnx",
    "facts --json",
    "doctor --json",
    "cache list --cache-dir cache --json",
    "lint mistaken.yaml --format json",
    "diff stable.yaml canary.yaml --fleet reports --json",
    f"fleet status {LOOK} --hosts --json",
    f"fleet check {LOOK} --json",
    "fleet history --store store --trust ops.pub --json",
)
# What is below these keys depends on what a measurement found.
MEASURED = ("variants", "placement", "session", "config")
TEXTS = {
    "stable.yaml": "version: 1\nrules: [{id: stable, prefer: [nnapi, cpu], measure: {effort: rapid}}]",
    "canary.yaml": "version: 1\nrules: [{id: canary, prefer: [cpu], measure: {effort: rapid}}]",
    "mistaken.yaml": "version: 1\nrules: [{id: a, prefer: [cpu]}, {id: b, prefer: [cpu]}]",
    "phone.json": '{"os.name": "android", "android.api_level": 31, "cpu.arch": "arm64"}',
}


def arguments(name):
    """Those of `decide` for the model of this name."""
    if name == "expected":
        right = onnxruntime.InferenceSession("expected.onnx").run(None, FEED)
        return {"inputs": FEED, "expected": right, "overrides": {"session": {"enable_mem_pattern": False}}}
    return {"real": {"inputs": FEED}, "seeded": {"shapes": {"x": (2, 256)}}}[name]


def decide(name, policy="stable.yaml", **keywords):
    engine = policy_engine.Engine(policy, cache_dir="cache", workers=1024, **keywords)
    return engine.decide(f"{name}.onnx", **arguments(name))


def main_command():
    return metadata.distribution("ort-policy").entry_points["ort-policy"].load()


def run(line, statuses=(0,)):
    result = CliRunner().invoke(main_command(), line.split(), catch_exceptions=False)
    assert result.exit_code in statuses, f"{line}: {result.output}"
    return result.stdout


def pull(host):
    return run(f"{PULL} --to {host} --host-id {host} --label host={host} --verify real.onnx")


def write():
    # Only the release runs this, so its private names stay. It then keeps a compiled model whatever it saves.
    package = "measure" if find_spec("policy_engine.measure") else "trials"
    compiling = import_module(f"policy_engine.{package}.compiling")
    compiling._LEAST_GAIN = compiling._LEAST_SHARE = -1e9
    for name, text in TEXTS.items():
        Path(name).write_text(text)
    sources = {name: decide(name).source for name in ("real", "seeded", "expected")}
    assert set(sources.values()) == {"measured"}
    run("fleet keygen --out ops")
    run(f"fleet publish stable.yaml {SIGN}")
    pull("steady")
    pull("early")
    run(f"fleet publish canary.yaml {SIGN} --canary-match label.host=early")
    pull("early")
    return json.loads(run("cache list --cache-dir cache --json"))


def surface():
    import prometheus_client

    decision = decide("real")
    found = [f"Decision.{name}" for name in dir(decision) if not name.startswith("_")]
    for module in map(import_module, ("policy_engine", "policy_engine.plugin", "policy_engine.testing")):
        for name in module.__all__:
            found += described(f"{module.__name__}.{name}", getattr(module, name))
    found += flags("ort-policy", main_command())
    for line in JSON_COMMANDS:
        found += keys(f"JSON of {line.partition(' -')[0]}: ", json.loads(run(line, (0, 1, 3))))
    for family in prometheus_client.REGISTRY.collect():
        if family.name.startswith("ort_policy"):
            found += [f"metric {sample.name}{sorted(sample.labels)}" for sample in family.samples]
    schema = json.loads(resources.files("policy_engine_schemas").joinpath("policy.schema.json").read_bytes())
    found += [f"policy key {'.'.join(path)}" for path in policy_keys(schema, schema, (), set())]
    return sorted({*found, *(f"hook {name}" for name in sys.modules["listener"].CALLED)})


def described(name, thing):
    yield name
    # Only the engine makes a Decision.
    if inspect.isfunction(thing) or (inspect.isclass(thing) and thing is not policy_engine.Decision):
        yield from parameters(name, thing)
    for base in thing.__mro__ if inspect.isclass(thing) else ():
        if issubclass(base, Exception):
            yield f"{name} is a {base.__name__}"
        if base.__module__.startswith("policy_engine"):
            for member in {*vars(base), *inspect.get_annotations(base)}:
                if not member.startswith("_"):
                    yield from described(f"{name}.{member}", getattr(thing, member, None))


def parameters(name, function):
    try:
        every = inspect.signature(function).parameters.values()
    except ValueError:  # a class that keeps a built-in constructor
        return
    named = [found for found in every if found.kind not in (found.VAR_POSITIONAL, found.VAR_KEYWORD)]
    yield f"{name} requires {sorted(found.name for found in named if found.default is found.empty)}"
    for position, parameter in enumerate(named):
        yield f"{name}({parameter.name})"
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{name}({parameter.name}) at {position}"
        if isinstance(parameter.default, str | int | float | None):
            yield f"{name}({parameter.name}={json.dumps(parameter.default)})"


def flags(name, command):
    yield name
    for option in command.params:
        for flag in (*option.opts, *option.secondary_opts) if isinstance(option, click.Option) else ():
            yield f"{name} {flag}"
            yield from (f"{name} {flag} {choice}" for choice in getattr(option.type, "choices", ()))
    context = click.Context(command)
    for verb in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from flags(f"{name} {verb}", command.get_command(context, verb))


def keys(prefix, data):
    for item in data if isinstance(data, list) else ():
        yield from keys(prefix, item)
    for key, value in data.items() if isinstance(data, dict) else ():
        yield prefix + key
        if key not in MEASURED:
            yield from keys(f"{prefix}{key}/", value)


def policy_keys(root, node, path, seen):
    """By their place in a policy, however the schema arranges its definitions."""
    if not isinstance(node, dict) or len(path) > 5 or (id(node), path) in seen:
        return
    seen.add((id(node), path))
    for name, inner in node.get("properties", {}).items():
        yield (*path, name)
        yield from policy_keys(root, inner, (*path, name), seen)
    for inner in (node.get("additionalProperties"), *node.get("patternProperties", {}).values()):
        yield from policy_keys(root, inner, (*path, "*"), seen)
    alike = [node.get(word) for word in ("items", "then", "else")]
    alike += [inner for word in ("anyOf", "oneOf", "allOf") for inner in node.get(word, ())]
    if "$ref" in node:
        alike.append(root["$defs"][node["$ref"].removeprefix("#/$defs/")])
    for inner in alike:
        yield from policy_keys(root, inner, path, seen)


def origins():
    """The files that ran, and the installation that named the entry points."""
    modules = [module for name, module in sys.modules.items() if name.startswith("policy_engine")]
    return [
        str(metadata.distribution("ort-policy").locate_file("")),
        *(module.__file__ for module in modules),
    ]


if __name__ == "__main__":
    result = {"write": write, "surface": surface}[sys.argv[1]]()
    print(json.dumps({"result": result, "origins": origins()}))
