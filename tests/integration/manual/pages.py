"""Follows a page of the manual as a reader does: every block in order, in one shell."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.support.commands import ROOT

WRITTEN = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = Path(sys.executable).parent
# What the pages call `feed`, and a check for the plugins that they show in part.
BEFORE_PYTHON = "import glob, numpy; feed = dict(*map(numpy.load, glob.glob('feed.npz')))\n"
AFTER_PLUGIN = "import policy_engine.testing as kit, {0}; kit.check_plugin({0})"
# What a timing or a machine decides. Small whole numbers, such as counts, have to match.
TIMED_LINES = re.compile(r"\s*(rewrites|layers|in float|settings):")
TIMED_WORDS = re.compile(r"█|[\d.,]+ (?:ms|µs|s|min)\b|\d+[.,:e-][\d.,:e-]*\d|\d{4,}|\S*/")


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file(self):
        """The name in its first line, under which a reader saves it."""
        named = re.match(r"# ([\w./-]+\.\w+)\n", self.text)
        return named and named[1]


def blocks(page):
    return [Block(*found) for found in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M)]


def follow(page, folder, environment=None, commands=COMMANDS):
    """Run a page in a folder. A command that fails, or that does not print what is shown, fails the test."""
    with tempfile.TemporaryDirectory() as scratch:
        steps = [step for block in blocks(page) for step in _steps(block)]
        script = "".join(
            f"{{ {command}\n}} > {scratch}/{index} 2>&1{' && true' if _may_fail(steps, index) else ''}\n"
            for index, (command, _) in enumerate(steps)
        )
        status = run_script(["bash", "-ec", script], folder, environment, commands).returncode
        logs = [Path(scratch, str(index)) for index in range(len(steps))]
        printed = [log.read_text() for log in logs if log.exists()]
    transcript = "".join(f"$ {step[0]}\n{output}" for step, output in zip(steps, printed, strict=False))
    print(transcript)
    assert status == 0, transcript[-3000:]
    for (command, shown), output in zip(steps, printed, strict=True):
        assert not_printed(shown, output) == [], f"$ {command}\n{output}"


def run_script(command, folder, environment=None, commands=COMMANDS):
    """Run it with a folder of commands first on PATH, and end whatever it leaves running."""
    environment = dict(environment or os.environ, COLUMNS="120")
    environment["PATH"] = os.pathsep.join([str(commands), environment["PATH"], "/usr/sbin"])
    options = {"cwd": folder, "env": environment, "stdin": subprocess.DEVNULL, "start_new_session": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as shell:
        try:
            output = shell.communicate(timeout=900)[0]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(command, shell.returncode, output)


def not_printed(shown, output):
    """The lines that the output lacks, in that order, apart from figures and folders. `...` is any text."""
    if re.fullmatch(r"\d+\n", shown):  # an exit status
        return [] if shown == output else [shown]
    printed = ("".join(_around_figures(line)) for line in output.splitlines())
    lines = [line for line in shown.splitlines() if line not in ("", "...") and not TIMED_LINES.match(line)]
    patterns = [".*".join(map(_pattern, line.split("..."))) for line in lines]
    return [
        line
        for line, pattern in zip(lines, patterns, strict=True)
        if not any(re.fullmatch(pattern, found) for found in printed)
    ]


def _around_figures(line):
    return ["".join(piece.split()) for piece in TIMED_WORDS.split(line)]


def _pattern(shown):
    """Where the page shows a figure, the output may have a small whole number."""
    return r"\d*".join(map(re.escape, _around_figures(shown)))


def _may_fail(steps, index):
    return index + 1 < len(steps) and steps[index + 1][0] == "echo $?"


def _steps(block):
    """Yield the shell commands that a block stands for, each with the output that the page shows."""
    if block.file:
        yield f"printf %s {shlex.quote(block.text)} > {block.file}", ""
    elif block.language == "sh":
        yield block.text.rstrip().replace(" && ", "\n"), ""  # or a failure on its left would pass
    elif block.language == "console":
        yield from re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block.text, re.M)
    elif block.language == "python" and "@hookimpl" in block.text:
        yield (
            f"printf %s {shlex.quote(block.text)} > shown.py; python -Bc '{AFTER_PLUGIN.format('shown')}'",
            "",
        )
    elif block.language == "python":
        yield f"python -c {shlex.quote(BEFORE_PYTHON + block.text)}", ""
    elif block.language == "yaml":
        yield f"ort-policy lint <(printf %s {shlex.quote(_as_policy(block.text))})", ""
    else:  # the sample app's own test compiles it
        assert _words(block.text) in _words(_sample_app()), block.text


def _as_policy(fragment):
    keys = yaml.safe_load(fragment)
    if keys.keys() & {"match", "prefer"}:
        keys = {"rules": [{"id": "a", "prefer": ["cpu"]} | keys]}
    return json.dumps({"version": 1} | keys)


def _sample_app():
    files = (ROOT / "examples/android").rglob("*")
    return "\n".join(file.read_text() for file in files if file.suffix in (".kt", ".kts", ".xml"))


def _words(text):
    return " ".join(text.split())
