"""ort-policy status"""

import click

from policy_engine.cli.display import Screen, new_table, plain
from policy_engine.cli.messages import print_json
from policy_engine.cli.options import json_option
from policy_engine.live.session_list import Listed, read_sessions

FORMAT = 1
_FIELDS = ("pid", "model", "model_id", "path", "state", "reason", "runs", "choice", "speedup")


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show what your live sessions are doing now.

    It lists the sessions of all your processes on this machine, such as those under `ort-policy run`.
    """
    sessions = sorted(read_sessions(), key=lambda session: (session.model, session.pid))
    if as_json:
        listed = [{name: getattr(session, name) for name in _FIELDS} for session in sessions]
        print_json({"version": FORMAT, "sessions": listed})
    elif sessions:
        _show(sessions)
    else:
        click.echo("You have no live sessions on this machine.")


def _show(sessions: list[Listed]) -> None:
    screen = Screen()
    table = new_table(
        "#", "pid", "model", "state", "runs", "choice", "speedup", right=("#", "pid", "runs", "speedup")
    )
    notes: dict[str, list[str]] = {}  # each with the numbers of its rows
    for count, session in enumerate(sessions, 1):
        table.add_row(
            str(count),
            str(session.pid),
            plain(session.model, "bold"),
            session.state.replace("_", " "),
            f"{session.runs:,}",
            plain(session.choice or "as asked"),
            f"{session.speedup:.2f}" if session.speedup else "",
        )
        has_namesake = any(other.model == session.model and other.path != session.path for other in sessions)
        path = (session.path or "given as bytes") if has_namesake else None
        for note in filter(None, [path, session.reason]):
            notes.setdefault(note, []).append(str(count))
    screen.print(table)
    screen.print(plain("A speedup of 1 is plain ONNX Runtime; more is better.", "dim"))
    if notes:
        screen.line()
    for note, rows in notes.items():
        screen.print(plain(f"#{', #'.join(rows)}: ", "cyan") + plain(note))
