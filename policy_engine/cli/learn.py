"""ort-policy learn"""

import contextlib
import glob
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from policy_engine.cli import options
from policy_engine.cli.decision import gains_nothing
from policy_engine.cli.display import Screen, new_table, plain, progress_on_stderr
from policy_engine.cli.launcher import cannot_start, launcher, patched_environment
from policy_engine.cli.main import PROBLEM_FOUND
from policy_engine.cli.messages import print_error, print_json, print_warning, printable
from policy_engine.cli.tune_options import settled_option
from policy_engine.resolver.options import LEARNING
from policy_engine.types.trial import is_rewritten, winner_of
from policy_engine.wording import (
    OBJECTIVES,
    PROVISIONAL,
    SEE_PROFILE,
    format_objective,
    name_choice,
)

if TYPE_CHECKING:
    from policy_engine.live.learn import Lesson

FORMAT = 1
_ENDINGS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")]
_NO_SESSION = (
    "the program opened no ONNX Runtime session that ort-policy could see. Its Python must be able to "
    "import ort-policy, and must read PYTHONPATH"
)


@launcher
@click.option(
    "--save-inputs",
    metavar="DIR",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Keep the sampled inputs here, for `tune --inputs`.",
)
@click.option("--refresh", is_flag=True, help="Measure again, whatever is cached.")
@settled_option
@options.json_option
def learn(
    command: tuple[str, ...],
    save_inputs: Path | None,
    refresh: bool,
    require_settled: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Run a program once, then tune the models that it used.

    Each model is tuned on the inputs that the program sent. The results are cached for `run`. For a
    server, send it typical requests and then press Ctrl-C, or send this command SIGTERM or SIGINT.

    Example: ort-policy learn -- python app.py sample.png
    """
    from policy_engine.api import Engine
    from policy_engine.cache.staging import removed_if_killed
    from policy_engine.live import capture, learn

    environment = patched_environment(**given) | {"ORT_POLICY_CACHED_ONLY": "0"}
    # What is wrong with the policy, the cache or ORT should show before the command has run.
    if not Engine(given["policy"], cache_dir=given["cache_dirs"]).resolver.store.writable_root():
        raise click.UsageError("no cache folder can be written to; name one with --cache-dir")
    capture.software()
    if save_inputs:
        save_inputs.mkdir(parents=True, exist_ok=True)
    with (
        _handling(_ENDINGS, lambda number, _: sys.exit(128 + number)),
        tempfile.TemporaryDirectory(prefix="ort-policy-", ignore_cleanup_errors=True) as folder,
        removed_if_killed(glob.escape(folder)),  # the samples are users' data
    ):
        with capture.receiving_models(folder) as models:
            status, was_stopped = _run(command, environment | {LEARNING: folder}, as_json)
        if has_failed := status != 0 and not was_stopped:
            print_warning(f"the command ended with status {status}, so it may not have sent all its inputs")
        lessons = learn.gather(capture.captures(folder), models)
        with progress_on_stderr() as progress:
            for count, lesson in enumerate(lessons, 1):
                label = f"[{count}/{len(lessons)}] {lesson.label}"
                learn.learn(lesson, _prefixed(label, progress), save_inputs, refresh)
            learn.learn_together(lessons, progress)
        for lesson in lessons:
            if lesson.tune_command:
                lesson.tune_command += [
                    word for cache in given["cache_dirs"] or () for word in ("--cache-dir", cache)
                ]
            elif save_inputs and lesson.decision:
                print_warning(f"the inputs of {lesson.label} are not saved: .npz holds only tensors")
        if not lessons:
            print_warning(_NO_SESSION)
        if as_json:
            print_json({"version": FORMAT, "exit_status": status, "models": [*map(_to_dict, lessons)]})
        elif lessons:
            _show(lessons)
    statuses = {lesson.status for lesson in lessons}
    resolutions = [lesson.resolution for lesson in lessons if lesson.resolution and require_settled]
    unsettled = [error for resolution in resolutions if (error := resolution.why_unsettled())]
    for error in unsettled:
        print_error(error)
    if has_failed or unsettled or "failed" in statuses or "tuned" not in statuses:
        raise click.exceptions.Exit(PROBLEM_FOUND)


def _run(command: Sequence[str], environment: dict[str, str], as_json: bool) -> tuple[int, bool]:
    """Return the command's exit status, and whether it was asked to stop, which is how a server is ended."""
    received: set[int] = set()
    try:
        process = subprocess.Popen(command, env=environment, stdout=2 if as_json else None, close_fds=False)
    except OSError as error:
        cannot_start(command[0], error)

    def pass_on(number: int, is_from_terminal: bool) -> None:
        received.add(number)
        if not is_from_terminal:  # which sends it to the command too
            process.send_signal(number)

    with _handling(_ENDINGS, lambda number, _: pass_on(number, number == signal.SIGINT and _in_foreground())):
        if sys.platform == "linux":  # which tells who sent a signal, though not to a handler
            while process.poll() is None:
                sent = signal.sigtimedwait([signal.SIGINT], 0.1)
                if sent and sent.si_signo == signal.SIGINT:  # after Ctrl-Z, Python may return an unfilled one
                    pass_on(signal.SIGINT, is_from_terminal=sent.si_code > 0)
        status = process.wait()
    for number in received - {signal.SIGINT, signal.SIGTERM}:
        sys.exit(128 + number)
    if received:
        click.echo("tuning on what was seen; another Ctrl-C or SIGTERM stops that", err=True)
    return status if status >= 0 else 128 - status, bool(received)


def _in_foreground() -> bool:
    """Return whether a terminal's Ctrl-C reaches this process."""
    if sys.platform != "win32":
        try:
            with open("/dev/tty", "rb", buffering=0) as terminal:
                return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
        except OSError:
            return False
    return True


@contextlib.contextmanager
def _handling(numbers: Sequence[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """What is ignored stays so, as under nohup, except SIGINT, which a script's `&` ignores unasked.

    A command that starts meanwhile gets the default action for each signal that is handled.
    """
    heeded = [each for each in numbers if each == signal.SIGINT or signal.getsignal(each) != signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, each in before.items():
            signal.signal(number, each)


def _prefixed(label: str, progress: Callable[[str], None]) -> Callable[[str], None]:
    return lambda step: progress(f"{label}: {step}")


def _to_dict(lesson: "Lesson") -> dict[str, Any]:
    return {
        "model": lesson.opened.name,
        "model_id": lesson.model_id or None,
        "path": lesson.opened.path,
        "status": lesson.status,
        "reason": lesson.reason,
        "sessions": len(lesson.captures),
        "runs": lesson.runs,
        "decision": lesson.decision and lesson.decision.to_dict(),
        "inputs": lesson.inputs and str(lesson.inputs),
        "tune_command": lesson.tune_command,
    }


def _show(lessons: Sequence["Lesson"]) -> None:
    screen, names = Screen(), Counter(lesson.label for lesson in lessons)
    decisions = [lesson.decision.to_dict() if lesson.decision else None for lesson in lessons]
    objectives = dict.fromkeys(OBJECTIVES[data["measure"]["objective"]] for data in decisions if data)
    figure = " or ".join(objectives) or "latency"
    table = new_table("#", "model", "runs", "choice", figure, "cost", right=("#", "runs", figure, "cost"))
    for column in table.columns:
        column.no_wrap = column.header not in ("model", "choice")
    notes: dict[str, list[str]] = {}  # each with the numbers of its rows
    for count, (lesson, data) in enumerate(zip(lessons, decisions, strict=True), 1):
        name, is_shared = lesson.label, names[lesson.label] > 1
        winner = winner_of(lesson.decision.trials) if lesson.decision else None
        choice = plain(lesson.status.replace("_", " "), "red" if lesson.status == "failed" else "dim")
        if lesson.decision and lesson.status == "tuned":
            choice = plain(name_choice(lesson.decision.candidate, is_rewritten(winner)), "green")
        table.add_row(
            str(count),
            plain(f"{name} {lesson.model_id}" if is_shared else name, "bold"),
            f"{lesson.runs:,}",
            choice,
            format_objective(winner.to_dict(), data["measure"]) if winner and data else "",
            f"{winner.cost:.2f}" if winner and winner.cost is not None else "",
        )
        for note in _notes(lesson, is_shared):
            notes.setdefault(note, []).append(str(count))
    screen.print(table)
    screen.print(plain("A cost of 1 is the CPU provider on the original model; less is better.", "dim"))
    if notes:
        screen.line()
    for note, rows in notes.items():
        screen.print(plain(f"#{', #'.join(rows)}: ", "cyan") + plain(note), soft_wrap=note.startswith(os.sep))
    if commands := [lesson.tune_command for lesson in lessons if lesson.tune_command]:
        click.echo("\nTo tune on the saved inputs:")
        for command in commands:
            click.echo(printable((subprocess.list2cmdline if os.name == "nt" else shlex.join)(command)))


def _notes(lesson: "Lesson", is_shared: bool) -> Iterator[str]:
    if is_shared:
        yield lesson.opened.path or "given as bytes"
    if lesson.reason:
        yield lesson.reason
    if lesson.decision:
        if lesson.decision.source == "cache":
            yield "This decision is from the cache. --refresh measures again."
        for trial in lesson.decision.trials:
            if trial.samples_needed:
                yield f"{trial.candidate} had {trial.reason}."
        yield from lesson.decision.notes
        if lesson.decision.provisional:
            yield PROVISIONAL
        if gains_nothing(lesson.decision):
            yield SEE_PROFILE
