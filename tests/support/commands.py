import json
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

from click.testing import CliRunner

from policy_engine.cli.main import main

ROOT = Path(__file__).parents[2]
COMMAND = [str(Path(sys.executable).with_name("ort-policy"))]


def statuses(decision):
    return {trial.candidate: trial.status for trial in decision.trials}


def trial_of(decision, name):
    return next(trial for trial in decision.trials if trial.candidate == name)


def cli(*arguments, columns=80):
    """Runs the command in this process."""
    apart = {"mix_stderr": False} if hasattr(CliRunner(), "mix_stderr") else {}  # click 8.1
    runner = CliRunner(env={"COLUMNS": str(columns)}, **apart)
    result = runner.invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return SimpleNamespace(
        exit_code=result.exit_code,
        stdout=result.stdout,
        stderr=result.stderr,
        output=result.stdout + result.stderr if apart else result.output,
    )


def command(*arguments, **keywords):
    """Runs the command in a new process."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **keywords
    )


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def start_python(code, *arguments, **keywords):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, **keywords)


def run_python(code, *arguments, **keywords):
    """Runs code in a new process, and returns the JSON on the last line that it prints."""
    with start_python(code, *arguments, **keywords) as process:
        output, _ = process.communicate(timeout=300)
    assert process.returncode == 0, output
    return json.loads(output.splitlines()[-1])


def selection_of(decision):
    return decision._opener.selection


def record_of(decision):
    return selection_of(decision).record
