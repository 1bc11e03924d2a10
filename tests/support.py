import json
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent


def statuses(decision):
    return {trial.candidate: trial.status for trial in decision.trials}


def trial_of(decision, name):
    return next(trial for trial in decision.trials if trial.candidate == name)


def start_python(code, *arguments, **keywords):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, **keywords)


def run_python(code, *arguments, **keywords):
    """Runs code in a new process, and returns the JSON on the last line that it prints."""
    with start_python(code, *arguments, **keywords) as process:
        output, _ = process.communicate(timeout=300)
    assert process.returncode == 0, output
    return json.loads(output.splitlines()[-1])
