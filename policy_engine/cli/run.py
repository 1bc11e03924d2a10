"""ort-policy run"""

import os
import signal
import sys
from typing import Any

import click

from policy_engine.cli.launcher import cannot_start, launcher, patched_environment


@launcher
@click.option("--cached-only", is_flag=True, help="Use cached decisions, and measure nothing.")
def run(command: tuple[str, ...], cached_only: bool, **engine_options: Any) -> None:
    """Run a program, and speed up its models while it runs.

    Its ONNX Runtime sessions open at once. They are tuned in the background on their real inputs, and
    switch to what is faster. For a program that ends within a minute, use `learn` first.

    Example: ort-policy run -- python app.py
    """
    environment = patched_environment(**engine_options)
    if cached_only:
        environment["ORT_POLICY_CACHED_ONLY"] = "1"
    try:
        if sys.platform == "win32":  # its exec does not wait
            import subprocess

            signal.signal(signal.SIGINT, lambda *_: None)  # the console sends it to the command too
            sys.exit(subprocess.call(command, env=environment))
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvpe(command[0], command, environment)
    except OSError as error:
        cannot_start(command[0], error)
