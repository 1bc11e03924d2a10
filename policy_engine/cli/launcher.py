"""What `run` and `learn` share: their arguments, and the environment that patches a command."""

import os
from collections.abc import Callable
from typing import Any, NoReturn

import click

from policy_engine.cli import options
from policy_engine.cli.messages import print_error
from policy_engine.errors import PolicyEngineError
from policy_engine.policy.sources import BUILTIN

STARTUP = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "live", "startup")
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127  # as a shell reports them


def launcher(function: Callable[..., None]) -> click.Command:
    """Make a command that takes the engine's options, and then a command line."""
    for decorate in (
        click.argument("command", nargs=-1, required=True, metavar="-- COMMAND..."),
        options.label_option,
        options.device_option,
        options.workers_option,
        options.cache_dir_option,
        options.policy_option,
    ):
        function = decorate(function)
    return click.command(context_settings={"allow_interspersed_args": False})(function)


def patched_environment(
    policy: str | None,
    cache_dirs: list[str] | None,
    workers: int | None,
    device: int | None,
    labels: dict[str, str] | None,
) -> dict[str, str]:
    """Return this environment with the start-up hook, and the options as variables for any folder."""
    policy = policy or os.environ.get("ORT_POLICY", "").strip()
    folders = [
        os.path.abspath(os.path.expanduser(folder))
        for folder in cache_dirs or os.environ.get("ORT_POLICY_CACHE_DIR", "").strip().split(os.pathsep)
        if folder
    ]
    is_path = policy and not policy.lower().startswith(BUILTIN)
    variables: dict[str, Any] = {
        "ORT_POLICY": os.path.abspath(policy) if is_path else policy,
        "ORT_POLICY_CACHE_DIR": _joined("a cache folder", folders, os.pathsep),
        "ORT_POLICY_WORKERS": workers,
        "ORT_POLICY_DEVICE": device,
        "ORT_POLICY_LABELS": _joined("a label", [*map("=".join, (labels or {}).items())], ","),
    }
    path = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    variables["PYTHONPATH"] = os.pathsep.join([STARTUP, *(entry for entry in path if entry != STARTUP)])
    return {
        **os.environ,
        **{name: str(value) for name, value in variables.items() if value not in (None, "")},
    }


def cannot_start(program: str, error: OSError) -> NoReturn:
    print_error(PolicyEngineError(f"cannot run {program}: {error.strerror}"))
    raise click.exceptions.Exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE)


def _joined(what: str, entries: list[str], separator: str) -> str:
    for entry in entries:
        if separator in entry:
            raise click.UsageError(f"{what} with {separator!r} cannot be passed to a command: {entry!r}")
    return separator.join(entries)
