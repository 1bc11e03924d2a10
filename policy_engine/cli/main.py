"""The entry point: finds the command, and turns whatever goes wrong into a message and an exit status."""

import importlib
import io
import os
import sys
import warnings
from collections import Counter
from typing import Any, NoReturn

import click

from policy_engine.cli.messages import print_error, print_warning
from policy_engine.errors import FleetError, NoCandidateError, PolicyEngineError
from policy_engine.version import VERSION

# Each is a module that holds a command of the same name.
COMMANDS = (
    "run",
    "learn",
    "status",
    "tune",
    "profile",
    "compare",
    "explain",
    "facts",
    "doctor",
    "cache",
    "init",
    "lint",
    "test",
    "diff",
    "export",
    "fleet",
)

PROBLEM_FOUND = 1
COULD_NOT_RUN = 2
INCONCLUSIVE = 3
INTERRUPTED = 130  # these two are what a shell reports for SIGINT and SIGPIPE
PIPE_CLOSED = 141


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"policy_engine.cli.{cmd_name}"), cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_repeats(command, ctx, rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:  # caught here, before click makes it a status of 1
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
            ctx.exit(PIPE_CLOSED)

    def main(self, *args: Any, **kwargs: Any) -> NoReturn:
        kwargs["standalone_mode"] = False  # so that click hands its errors over
        if isinstance(sys.stdout, io.TextIOWrapper):  # a locale may lack the letters of a label
            sys.stdout.reconfigure(errors="backslashreplace")
        status: int | None
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_warning(str(message))
            try:
                status = super().main(*args, **kwargs)
            except (Exception, KeyboardInterrupt) as error:
                status = _report(error)
        sys.exit(status or 0)


def _refuse_repeats(command: click.Command, parent: click.Context, arguments: list[str]) -> None:
    """Raise if an option that takes one value is given twice, where click would silently keep the last."""
    # A resilient parse runs no callback, and leaves other mistakes to the real one.
    context = click.Context(command, parent, command.name, resilient_parsing=True, **command.context_settings)
    _, rest, given = command.make_parser(context).parse_args(list(arguments))
    for option, times in Counter(given).items():
        if times > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            raise click.UsageError(
                f"{option.opts[0]} is given {times} times, and takes only one value", context
            )
    if isinstance(command, click.Group) and rest and (inner := command.get_command(context, rest[0])):
        _refuse_repeats(inner, context, rest[1:])


def _report(error: BaseException) -> int:
    if isinstance(error, click.Abort | KeyboardInterrupt):
        click.echo("interrupted", err=True)
        return INTERRUPTED
    if isinstance(error, click.UsageError) and type(error).__name__ == "NoArgsIsHelpError":  # from click 8.2
        error.show()
    elif isinstance(error, click.ClickException):
        context = getattr(error, "ctx", None)
        usage = f"see `{context.command_path} --help`" if context else None
        print_error(PolicyEngineError(error.format_message(), usage))
    elif isinstance(error, PolicyEngineError):
        print_error(error)
    elif isinstance(error, OSError):
        print_error(PolicyEngineError(str(error)))
    elif os.environ.get("ORT_POLICY_TRACEBACK"):
        raise error
    else:
        summary = f"unexpected {type(error).__name__}: {error}"
        print_error(PolicyEngineError(summary, "this is a bug; ORT_POLICY_TRACEBACK=1 shows where it is"))
    return PROBLEM_FOUND if isinstance(error, NoCandidateError | FleetError) else COULD_NOT_RUN


@click.group("ort-policy", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="ort-policy", message="%(prog)s %(version)s")
def main() -> None:
    """A deployment policy engine for ONNX Runtime.

    A policy says what may be tried on which device. ort-policy measures those providers, settings and
    rewrites on this machine, checks their answers, and remembers the best.

    Start with: ort-policy run -- python app.py
    """
