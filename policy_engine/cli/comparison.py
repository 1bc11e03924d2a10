"""Shows a decision: the verdict, a bar for each candidate, and the notes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from policy_engine.cli.display import Screen, plain
from policy_engine.types.trial import Trial
from policy_engine.wording import PROVISIONAL, SOURCES, detail_lines, format_duration

if TYPE_CHECKING:
    from policy_engine.types.decision import Decision

NAME_WIDTH, STATUS_WIDTH, LATENCY_WIDTH, BAR_WIDTH = 24, len("not_preferred"), 9, 18
LONGEST_BAR = 3.0  # times the baseline; one very slow candidate must not flatten the rest
STATUS_STYLES = {"chosen": "bold green", "slower": "cyan", "not_preferred": "cyan"}
STATUS_STYLES |= dict.fromkeys(("skipped", "unavailable", "denied"), "dim")


def show_decision(decision: "Decision") -> None:
    screen = Screen()
    screen.print(_verdict(decision))
    if decision.trials:
        screen.line()
        _show_trials(screen, decision.trials)
    notes = list(decision.notes)
    if decision.provisional:
        notes.append(PROVISIONAL)
    if notes:
        screen.line()
    for note in notes:
        screen.print(plain("note: ", "cyan") + plain(note))


def _verdict(decision: "Decision") -> Text:
    provider = "" if decision.provider == decision.candidate else f" ({decision.provider})"
    rule = f" (rule {decision.rule})" if decision.rule else ""
    return Text.assemble(
        "Chose ",
        plain(
            decision.candidate + provider, "bold yellow" if decision.source == "fallback" else "bold green"
        ),
        plain(f", {SOURCES.get(decision.source, decision.source)}{rule}"),
    )


def _show_trials(screen: Screen, trials: Sequence[Trial]) -> None:
    """A row for each, and under it lines that have the whole width."""
    block = "#" if screen.options.ascii_only else "█"
    width = min(NAME_WIDTH, max(len("candidate"), *(plain(trial.candidate).cell_len for trial in trials)))

    def row(name: Text, status: Text, latency: Text, bar: Text) -> None:
        name.pad_right(width - name.cell_len)
        status.pad_right(STATUS_WIDTH - status.cell_len)
        latency.pad_left(LATENCY_WIDTH - latency.cell_len)
        line = Text("  ").join([name, status, latency, bar])
        line.rstrip()
        screen.print(line)

    row(*(plain(heading, "dim") for heading in ("candidate", "status", "latency", "cost (CPU = 1)")))
    scale = min(LONGEST_BAR, max(trial.cost or 0.0 for trial in trials)) or 1.0
    for trial in trials:
        style = STATUS_STYLES.get(trial.status, "red")
        row(
            plain(trial.candidate, "bold"),
            plain(trial.status, style),
            plain("" if trial.latency_ms is None else format_duration(trial.latency_ms)),
            plain("" if trial.cost is None else _bar(trial.cost, scale, block), style),
        )
        for line in filter(None, [trial.reason, *detail_lines(vars(trial))]):
            for index, part in enumerate(plain(line).wrap(screen, max(1, screen.width - 4), overflow="fold")):
                part.rstrip()
                screen.print(Text("    " if index else "  ") + part)


def _bar(cost: float, scale: float, block: str) -> str:
    bar = block * (BAR_WIDTH - 1) + ">" if cost > scale else block * max(1, round(BAR_WIDTH * cost / scale))
    return f"{bar:<{BAR_WIDTH}} {cost:.{2 if cost < 10 else 0}f}"
