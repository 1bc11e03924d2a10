"""Runs the operator's shell commands on a host."""

import subprocess

TIME_LIMIT = 600.0  # they run under the folder's lock, and must not hold up an undo for good


def run_command(command: str) -> str | None:
    """Return what went wrong, if anything did. Its output may hold a secret, so it goes only to stderr."""
    try:
        status = subprocess.call(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=2, stderr=2, timeout=TIME_LIMIT
        )
    except subprocess.TimeoutExpired:
        return f"did not finish within {TIME_LIMIT:g} s"
    return f"exited with {status}" if status else None
