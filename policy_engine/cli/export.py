"""ort-policy export"""

import os
import time
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from click.core import ParameterSource

from policy_engine.cli import options
from policy_engine.cli.export_model import export_model
from policy_engine.cli.export_tuned import FORMATS, export_tuned
from policy_engine.cli.facts import facts_of_model, local_facts
from policy_engine.cli.fleet.shared import need_extra, not_empty, parse_share, trust_option
from policy_engine.cli.messages import print_warning, printable, write_text
from policy_engine.cli.output_folder import OutputFolder
from policy_engine.cli.tune_options import settled_option, tune_options
from policy_engine.errors import PolicyEngineError
from policy_engine.model.inspection import inspect_model
from policy_engine.model.pin import pinned_copy
from policy_engine.policy.parser.facts_file import load_facts
from policy_engine.policy.parser.loader import load_policy
from policy_engine.policy.problems import suggest
from policy_engine.policy.sources import locate
from policy_engine.registry.hooks import Export
from policy_engine.registry.plugins import load_registry
from policy_engine.resolver.options import read_options
from policy_engine.types.declarations import Facts

_MODULE_INDEX = "ort-policy-module.json"
_SIGNING_OPTIONS = {
    "gradle": {"trust", "min_sequence"},
    "java": {"trust", "min_sequence"},
    "java-rules": {"key", "share", "min_sequence"},
}


@click.command()
@click.option(
    "--format",
    "format_name",
    required=True,
    metavar="FORMAT",
    help="What to write: a format above, or one that a plugin adds.",
)
@options.policy_option
@click.option(
    "--facts",
    "facts_file",
    metavar="FILE",
    help="Plan for the device in this facts file. Default: this machine.",
)
@click.option(
    "--model",
    metavar="MODEL",
    help="The model that will run. Export reads its facts and estimates its coverage.",
)
@options.shape_option
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=options.parse_pairs,
    help="Give the format a setting. gradle and java take package=com.example. They and java-rules take "
    "facts=NAME,NAME for the facts that your app supplies. gradle takes ort=ARCHIVE:VERSION. "
    "armnn needs board=FILE.",
)
@click.option(
    "--out",
    metavar="PATH",
    help="Write to this file, or to this folder if the format has several files. Default: print the result.",
)
@trust_option(required=False)
@click.option(
    "--key",
    multiple=True,
    metavar="F.key",
    callback=not_empty,
    help="Sign java-rules with this Ed25519 key, given as in `fleet publish`. Repeatable.",
)
@click.option(
    "--canary", "share", metavar="5%", callback=parse_share, help="The share of phones that take the rules."
)
@click.option(
    "--min-sequence",
    type=click.IntRange(0, 10**14),
    default=0,
    metavar="N",
    help="Number the rules at least N. Their number is otherwise the time, in milliseconds since 1970.",
)
@tune_options
@settled_option
@click.pass_context
def export(
    context: click.Context,
    /,
    format_name: str,
    policy: str | None,
    facts_file: str | None,
    model: str | None,
    shapes: dict[str, tuple[int, ...]] | None,
    settings: dict[str, str] | None,
    out: str | None,
    trust: Sequence[str],
    key: Sequence[str],
    share: float | None,
    min_sequence: int,
    **tuning: Any,
) -> None:
    """Write a policy, a plan or a model for another runtime.

    \b
    The formats are:
    tuned       the winning model and its settings, for plain ONNX Runtime
    triton      the same, as a model repository for Triton
    gradle      an Android library module that applies the policy in an app
    java        the same, as Java source for a module of your own
    java-rules  a file of rules to send to an app that is already installed
    model       the model to ship, pinned to --shape and rewritten for phones
    json        the candidates and limits that the policy gives one device
    perf-test   an onnxruntime_perf_test command for each candidate
    armnn       the files that add Arm NN's driver to a board

    An app that is exported with --trust takes only rules that are signed with --key.

    The options from --inputs on are for tuned and triton. They and --shape work as in `tune` there.
    The format model also takes --inputs, to check its answers on them.
    """
    config, registry = read_options(policy=policy), load_registry()
    exporters, vocabulary = registry.exporters(), registry.vocabulary
    exporter = exporters.get(name := format_name.lower())
    if exporter or name in FORMATS:
        signing = {"trust", "key", "share", "min_sequence"}
        _refuse_options(context, name, signing - _SIGNING_OPTIONS.get(name, set()))
    if not exporter and name in FORMATS:
        _refuse_options(context, name, ["facts_file", "settings"])
        if not (model and out):
            raise click.UsageError(f"the format {name} needs --model MODEL and --out DIR")
        export_tuned(name, model, out, {**tuning, "policy": policy, "shapes": shapes})
        return
    if not exporter:
        raise PolicyEngineError(f"there is no format {format_name!r}", suggest(name, [*exporters, *FORMATS]))
    _refuse_options(context, name, tuning.keys() - {"inputs"} if name == "model" else tuning)
    settings = settings or {}
    for unknown in settings.keys() - set(exporter.settings):
        help = suggest(unknown, exporter.settings) if exporter.settings else "it has none, so leave out --set"
        raise PolicyEngineError(f"the format {exporter.name} has no setting {unknown!r}", help)
    if not (key or trust) and (share is not None or min_sequence):
        raise click.UsageError(
            "--canary and --min-sequence are for signed rules: add --key, or --trust for an app"
        )
    sequence = max(min_sequence, time.time_ns() // 10**6)
    for_app = {"format": name} if name == "gradle" else {}
    if key or trust:
        need_extra()
        from policy_engine.fleet import keys
    if trust:
        for_app |= {"keys": " ".join(keys.load_app_keys(trust)), "sequence": str(sequence)}
    loaded = load_policy(locate(config.policy), vocabulary)
    pinned = context.with_resource(pinned_copy(model, shapes))
    about_model = facts_of_model(registry, pinned)
    given = None if facts_file is None else load_facts(facts_file, vocabulary)

    @cache
    def device() -> Facts:
        return {**(local_facts(registry, config) if given is None else given), **about_model}

    @cache
    def ship() -> tuple[str, Facts]:
        path = Path(context.with_resource(TemporaryDirectory()), os.path.basename(str(model)))
        export_model(
            str(model), path, shapes, loaded, given and device(), vocabulary, tuning["inputs"] or None
        )
        return str(path), facts_of_model(registry, str(path))

    request = Export(
        loaded, vocabulary, device, model, about_model, settings | for_app, ship=ship if model else None
    )
    files = exporter.run(request if pinned == model else request._replace(shapes=shapes, pinned=pinned))
    if key:
        reach = 1 if share is None else share
        files = {path: keys.sign_for_apps(str(text), key, sequence, reach) for path, text in files.items()}
    if given is not None and not device.cache_info().misses:
        print_warning(f"--facts has no effect on the format {exporter.name}")
    if out and name in ("gradle", "java") and not trust:
        _keep_keys(Path(out), files, is_module=name == "gradle")
    if out is None:
        _print(files)
    elif name == "gradle":
        _write_module(files, out)
    else:
        read = {"the policy": loaded.files, "the facts file": [facts_file] if facts_file else []}
        read |= {f"the file of --set {setting}": [value] for setting, value in settings.items()}
        read |= {"a key": [*key, *trust]}
        _write(files, out, read | {"the model": _files_of(model)})


def _refuse_options(context: click.Context, format_name: str, names: Container[str]) -> None:
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"the format {format_name} does not take {option.opts[0]}")


def _print(files: Mapping[str, str | bytes]) -> None:
    texts = {path: text for path, text in files.items() if isinstance(text, str)}
    if len(texts) < len(files):
        raise PolicyEngineError("this format is not text, so it cannot be printed", "add --out PATH")
    for path, text in texts.items():
        click.echo(f"==> {path} <==\n{text}" if len(files) > 1 else text, nl=False)


def _files_of(model: str | None) -> list[str]:
    weights = inspect_model(model).external_files if model else ()
    return [model, *(str(Path(model).parent / file) for file in weights)] if model else []


def _keep_keys(out: Path, files: Iterable[str], is_module: bool) -> None:
    """Refuse to replace an app's keys with none, after which it would take unsigned rules."""
    replaced = out.glob("src/main/java/**/*") if is_module else (out / path for path in files)
    for path in replaced:
        if path.name == "Rules.java" and path.is_file() and b'KEYS = {"' in path.read_bytes():
            help = "give --trust again, or delete that file to have the app take unsigned rules"
            raise PolicyEngineError(f"{path} has keys, which this export would remove", help)


def _write_module(files: Mapping[str, str | bytes], out: str) -> None:
    """Replace only an earlier export's files, since a mistyped --out may hold the user's build script."""
    folder = OutputFolder(Path(out), _MODULE_INDEX)
    folder.check(list(files))
    with folder.staging() as staged:
        for path, content in files.items():
            Path(staged, path).parent.mkdir(parents=True, exist_ok=True)
            Path(staged, path).write_bytes(str(content).encode())
        folder.fill(staged, {"version": 1}, like=__file__)  # as readable as the runtime that it copies
    click.echo(printable(f"wrote the module {out}"), err=True)


def _write(files: Mapping[str, str | bytes], out: str, inputs: Mapping[str, Sequence[str]]) -> None:
    """`inputs` has the paths that must survive, by what they are."""
    is_folder = len(files) > 1 or os.path.isdir(out) or out.endswith(("/", os.sep))
    targets = {Path(out, path) if is_folder else Path(out): content for path, content in files.items()}
    repair = "give --out another path"
    for target in map(Path.resolve, targets):
        if file := next(filter(os.path.isfile, target.parents), None):
            raise PolicyEngineError(f"{file} is a file, and export needs a folder there", repair)
        for kind, paths in inputs.items():
            if target.is_file() and any(os.path.isfile(path) and target.samefile(path) for path in paths):
                raise PolicyEngineError(f"writing {target} would overwrite {kind}", repair)
    for target, content in targets.items():
        try:
            if isinstance(content, str):
                write_text(str(target), content)
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
        except BrokenPipeError:  # a reader that left is no fault
            raise
        except OSError as error:
            raise PolicyEngineError(f"cannot write {target}: {error.strerror}", repair) from None
    for target in targets:  # afterwards, since a reader that leaves ends the command
        click.echo(printable(f"wrote {target}"), err=True)
