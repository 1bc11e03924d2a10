"""Shows a verdict in the terminal."""

from policy_engine.cli.display import Screen, new_table, plain
from policy_engine.fleet.headline import headline_of
from policy_engine.fleet.judgement import Judgement
from policy_engine.fleet.survey import Survey

_TONES = {"good": "bold green", "warn": "bold yellow", "bad": "bold red"}
_STYLES = {"fine": "green", "regressed": "bold red"}


def show_verdict(survey: Survey, judgement: Judgement | None) -> None:
    """Print the headline, and each class's canaries against its stable hosts."""
    screen, headline = Screen(), headline_of(survey, judgement)
    screen.print(plain(headline.title, _TONES[headline.tone]))
    if headline.reason:
        screen.print(plain(f"Why: {headline.reason}."))
    if not (judgement and judgement.classes):
        return
    numbers = ("canary", "stable", "time", "tail")
    table = new_table("class", "status", *numbers, "why", right=numbers)
    for verdict in judgement.classes:
        status = plain(verdict.status.replace("_", " "), _STYLES.get(verdict.status, "yellow"))
        ratios = ("" if ratio is None else f"{ratio:.2f}" for ratio in (verdict.ratio, verdict.tail_ratio))
        cells = verdict.canaries, verdict.stable, *ratios, verdict.reason
        table.add_row(plain(verdict.name), status, *map(plain, cells))
    screen.print("", table)
