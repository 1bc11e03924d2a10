"""Shows a decision: the verdict, a bar for each candidate, and the notes."""

from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from policy_engine.cli.display import Screen, new_table, plain
from policy_engine.wording import SOURCES, format_duration

if TYPE_CHECKING:
    from policy_engine.decision import Decision

BAR_WIDTH = 12
LONGEST_BAR = 3.0  # times the baseline; one very slow candidate must not flatten the rest
STATUS_STYLES = {"chosen": "bold green", "slower": "cyan", "not_preferred": "cyan"}
STATUS_STYLES |= dict.fromkeys(("skipped", "unavailable", "denied"), "dim")


def show_decision(decision: "Decision") -> None:
    screen = Screen()
    screen.print(_verdict(decision))
    if decision.trials:
        screen.line()
        screen.print(_trials(decision, block="#" if screen.options.ascii_only else "█"))
    notes = list(decision.notes)
    if decision.provisional:
        notes.append("this decision is provisional: it serves, and is measured again at a later start")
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


def _trials(decision: "Decision", block: str) -> Table:
    table = new_table("candidate", "cost (CPU = 1)", "latency", "status", "reason", right=("latency",))
    table.columns[0].max_width = 16
    for column in table.columns[1:4]:
        column.no_wrap = True
    scale = min(LONGEST_BAR, max(trial.cost or 0.0 for trial in decision.trials)) or 1.0
    for trial in decision.trials:
        style = STATUS_STYLES.get(trial.status, "red")
        table.add_row(
            plain(trial.candidate, "bold" if trial.status == "chosen" else ""),
            plain("" if trial.cost is None else _bar(trial.cost, scale, block), style),
            plain("" if trial.latency_ms is None else format_duration(trial.latency_ms)),
            plain(trial.status, style),
            plain("; ".join(filter(None, (trial.reason, trial.variant)))),
        )
    return table


def _bar(cost: float, scale: float, block: str) -> str:
    bar = block * (BAR_WIDTH - 1) + ">" if cost > scale else block * max(1, round(BAR_WIDTH * cost / scale))
    return f"{bar:<{BAR_WIDTH}} {cost:.{2 if cost < 10 else 0}f}"
