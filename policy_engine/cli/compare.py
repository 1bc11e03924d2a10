"""ort-policy compare"""

import os
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from policy_engine.cli import options
from policy_engine.cli.display import Screen, new_table, plain, progress_on_stderr
from policy_engine.cli.main import INCONCLUSIVE, PROBLEM_FOUND
from policy_engine.cli.messages import print_json, printable
from policy_engine.cli.outputs import claim
from policy_engine.cli.tune_options import custom_ops_option
from policy_engine.policy.parser import scalars
from policy_engine.policy.problems import Invalid
from policy_engine.wording import Data, plural

if TYPE_CHECKING:
    from policy_engine.runtime.context import Context
    from policy_engine.types.plan import Accuracy

_STYLES = {"passed": "green", "failed": "red", "inconclusive": "yellow", "skipped": "dim"}
_FILE: dict[str, Any] = {"metavar": "FILE", "type": click.Path(dir_okay=False)}


def _parse_share(_: click.Context, __: click.Parameter, written: str) -> float:
    try:
        return scalars.share(written.strip(), most_percent=10_000)
    except Invalid:
        raise click.BadParameter(f"{written!r} is not a percentage with its sign, such as 10%") from None


def _find_python(_: click.Context, __: click.Parameter, written: str | None) -> str | None:
    if written is not None and not (written := shutil.which(given := written)):
        raise click.BadParameter(f"{given!r} is no program that can be run; give one like .venv/bin/python")
    return written


@click.command()
@click.argument("old")
@click.argument("new", required=False)
@click.option(
    "--inputs",
    multiple=True,
    required=True,
    metavar="PATH",
    help="An .npz file, or a folder of them. Repeatable.",
)
@click.option(
    "--max-slowdown",
    default="10%",
    metavar="PERCENT",
    callback=_parse_share,
    help="How much slower the new side may be. Default: 10%.",
)
@click.option(
    "--new-python",
    metavar="EXE",
    callback=_find_python,
    help="Run the new side on this Python's ONNX Runtime.",
)
@options.policy_option
@click.option("--accuracy", metavar="BOUND", help="A bound as a policy has it, such as '{min_cosine: 0.99}'.")
@options.name_option
@custom_ops_option
@click.option("--record", metavar="DIR", help="Write the answers of OLD into this folder, as goldens.")
@options.json_option
@click.option("--junit", **_FILE, help="Also write the result as JUnit XML.")
@click.option("--markdown", **_FILE, help="Also write the result for a pull request.")
@click.pass_context
def compare(
    context: click.Context,
    /,
    old: str,
    new: str | None,
    max_slowdown: float,
    new_python: str | None,
    record: str | None,
    as_json: bool,
    junit: str | None,
    markdown: str | None,
    **given: Any,
) -> None:
    """Tell whether a new model, or a new ONNX Runtime, may ship.

    It runs both sides on the same inputs, and compares their answers and their latency. OLD is a model, or a
    folder of goldens. With --new-python, NEW is OLD unless you give it.

    The exit status is 0 for yes, 1 for slower or other answers, and 3 if it cannot tell.

    Example: ort-policy compare old.onnx new.onnx --inputs samples/
    """
    from policy_engine.comparing import formats
    from policy_engine.comparing.comparison import Comparison
    from policy_engine.comparing.sides import Side
    from policy_engine.model.identity import identify

    if record:
        if new or new_python or as_json or junit or markdown:
            raise click.UsageError("--record takes one model, and compares nothing")
        _record(old, record, given)
        return
    has_goldens = os.path.isdir(old)
    if not (new or (new_python and not has_goldens)):
        raise click.UsageError("give NEW: the model to compare with OLD")
    if junit and markdown and os.path.realpath(junit) == os.path.realpath(markdown):
        raise click.UsageError("give --junit and --markdown a file each")
    outputs = {
        formats.to_junit: claim(junit, formats.JUNIT_MARK),
        formats.to_markdown: claim(markdown, formats.MARKDOWN_MARK),
    }
    asked, bound = _read(str(new) if has_goldens else old, given)
    new_side = Side(identify(new or old, None, None, asked.store), new_python or sys.executable)
    with progress_on_stderr() as progress:
        comparison = Comparison(asked, bound, progress)
        if has_goldens:
            result = comparison.with_goldens(old, new_side)
        else:
            result = comparison.with_model(Side(asked.model, sys.executable), new_side, max_slowdown)
    for render, output in outputs.items():  # first, since a reader that leaves ends the command
        if output:
            output.write(render(result))
    if as_json:
        print_json(result)
    else:
        _show(result)
    context.exit({"failed": PROBLEM_FOUND, "inconclusive": INCONCLUSIVE}.get(result["status"], 0))


def _read(model: str, given: Data) -> tuple["Context", "Accuracy"]:
    """Return the model's context on the inputs, and the bound that the policy and the options give."""
    from policy_engine.policy.parser.reader import read_document
    from policy_engine.policy.parser.terms import read_accuracy
    from policy_engine.resolver.options import read_options
    from policy_engine.resolver.request import Request
    from policy_engine.resolver.resolver import Resolver

    resolver = Resolver(read_options(given["policy"])._replace(force=None))
    context = resolver.context(Request(model, given["name"], given["inputs"], custom_ops=given["custom_ops"]))
    bound = context.plan.require.accuracy
    if given["accuracy"] is not None:
        text = os.fsencode(given["accuracy"])
        with read_document("--accuracy", resolver.registry.vocabulary, text) as (reader, root):
            bound = read_accuracy(reader, root, bound)
    return context, bound


def _record(model: str, out: str, given: Data) -> None:
    from policy_engine.cli.output_folder import OutputFolder
    from policy_engine.comparing import goldens
    from policy_engine.comparing.comparison import Comparison
    from policy_engine.comparing.sides import Side

    if os.path.realpath(out) in map(os.path.realpath, given["inputs"]):
        raise click.UsageError(
            "give --record another folder than --inputs, or the goldens would become inputs"
        )
    context, bound = _read(model, given)
    folder = OutputFolder(Path(out), goldens.INDEX)
    folder.check(goldens.file_names(len(context.workload.shapes)), given["inputs"])
    with progress_on_stderr() as progress, folder.staging() as staged:
        version, rights = Comparison(context, bound, progress).record(Side(context.model, sys.executable))
        index = goldens.write_goldens(staged, os.path.basename(model), version, rights)
        folder.fill(staged, index, like=given["inputs"][0])
    click.echo(printable(f"recorded the answers to {plural(len(rights), 'sample')} in {out}"))


def _show(result: Data) -> None:
    from policy_engine.comparing.formats import CHECKS, HEADLINES, rows_of

    screen = Screen()
    screen.print(plain(HEADLINES[result["status"]], f"bold {_STYLES[result['status']]}"))
    verdicts = new_table("check", "status", "reason", header=False)
    for name in CHECKS:
        status = result[name]["status"]
        verdicts.add_row(name, plain(status, _STYLES[status]), plain(result[name]["reason"]))
    figures = new_table("", "old", "new", "change", right=("change",))
    for row in rows_of(result):
        figures.add_row(*map(plain, row))
    for table in (verdicts, figures):
        table.columns[0].no_wrap = True
        screen.line()
        screen.print(table)
