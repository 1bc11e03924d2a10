"""Shows a decision: the verdict, a bar for each candidate, and the notes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from policy_engine.cli.display import Screen, plain
from policy_engine.types.trial import is_rewritten, winner_of
from policy_engine.wording import (
    OBJECTIVES,
    PROVISIONAL,
    SOURCES,
    Data,
    detail_lines,
    format_objective,
    name_choice,
    separate_baseline,
)

if TYPE_CHECKING:
    from policy_engine.types.decision import Decision

NAME_WIDTH, STATUS_WIDTH, FIGURE_WIDTH, BAR_WIDTH = 24, len("not_preferred"), 9, 18
LONGEST_BAR = 3.0  # times the baseline; one very slow candidate must not flatten the rest
STATUS_STYLES = {"chosen": "bold green", "slower": "cyan", "not_preferred": "cyan"}
STATUS_STYLES |= dict.fromkeys(("skipped", "unavailable", "denied", "baseline"), "dim")


def show_decision(decision: "Decision", *more_notes: str) -> None:
    screen, data = Screen(), decision.to_dict()
    screen.print(headline(decision))
    if decision.trials:
        screen.line()
        _show_trials(screen, [*data["trials"], *separate_baseline(data)], data["measure"])
    notes = [*decision.notes, *([PROVISIONAL] if decision.provisional else []), *more_notes]
    if notes:
        screen.line()
    for note in notes:
        screen.print(plain("note: ", "cyan") + plain(note))


def gains_nothing(decision: "Decision") -> bool:
    """Return whether it was measured to the end, and its winner is no better than plain ORT."""
    winner = winner_of(decision.trials)
    return bool(winner and winner.cost and winner.cost >= 1) and not decision.provisional


def headline(decision: "Decision") -> Text:
    provider = "" if decision.provider == decision.candidate else f" ({decision.provider})"
    choice = name_choice(decision.candidate + provider, is_rewritten(winner_of(decision.trials)))
    rule = f" (rule {decision.rule})" if decision.rule else ""
    return Text.assemble(
        "Chose ",
        plain(choice, "bold yellow" if decision.source == "fallback" else "bold green"),
        plain(f", {SOURCES.get(decision.source, decision.source)}{rule}"),
    )


def _show_trials(screen: Screen, trials: Sequence[Data], measure: Data) -> None:
    """A row for each, and under it lines that have the whole width."""
    block = "#" if screen.options.ascii_only else "█"
    headings = "candidate", "status", OBJECTIVES[measure["objective"]], "cost (CPU = 1)"
    figures = [format_objective(trial, measure) for trial in trials]
    width = min(NAME_WIDTH, max(len("candidate"), *(plain(trial["candidate"]).cell_len for trial in trials)))
    figure_width = max(FIGURE_WIDTH, *map(len, [headings[2], *figures]))

    def row(name: Text, status: Text, figure: Text, bar: Text) -> None:
        name.pad_right(width - name.cell_len)
        status.pad_right(STATUS_WIDTH - status.cell_len)
        figure.pad_left(figure_width - figure.cell_len)
        line = Text("  ").join([name, status, figure, bar])
        line.rstrip()
        screen.print(line)

    row(*(plain(heading, "dim") for heading in headings))
    scale = min(LONGEST_BAR, max(trial["cost"] or 0.0 for trial in trials)) or 1.0
    for trial, figure in zip(trials, figures, strict=True):
        style = STATUS_STYLES.get(trial["status"], "red")
        row(
            plain(trial["candidate"], "bold"),
            plain(trial["status"], style),
            plain(figure),
            plain("" if trial["cost"] is None else _bar(trial["cost"], scale, block), style),
        )
        for line in filter(None, [trial["reason"], *detail_lines(trial)]):
            for index, part in enumerate(plain(line).wrap(screen, max(1, screen.width - 4), overflow="fold")):
                part.rstrip()
                screen.print(Text("    " if index else "  ") + part)


def _bar(cost: float, scale: float, block: str) -> str:
    bar = block * (BAR_WIDTH - 1) + ">" if cost > scale else block * max(1, round(BAR_WIDTH * cost / scale))
    return f"{bar:<{BAR_WIDTH}} {cost:.{2 if cost < 10 else 0}f}"
