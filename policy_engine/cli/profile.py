"""ort-policy profile"""

import textwrap
from typing import Any

import click

from policy_engine.cli import options
from policy_engine.cli.decision import headline
from policy_engine.cli.display import Screen, new_table, plain, progress_on_stderr
from policy_engine.cli.messages import print_json
from policy_engine.cli.outputs import PAGE, claim
from policy_engine.cli.tune_options import read_request, seeded_shape_option, tune_options
from policy_engine.types.decision import Decision
from policy_engine.types.trial import winner_of
from policy_engine.wording import (
    Data,
    describe_advice,
    format_duration,
    format_figure,
    name_sizes,
    throughput_rows,
)

_OPERATORS, _NODES = 8, 5  # the page and the JSON have more


@click.command()
@click.argument("model")
@options.policy_option
@seeded_shape_option
@tune_options
@click.option("--no-advice", is_flag=True, help="Skip the advice, which can take minutes to measure.")
@options.json_option
@click.option(
    "--html", metavar="FILE", type=click.Path(dir_okay=False), help="Also write the profile as a web page."
)
def profile(model: str, no_advice: bool, as_json: bool, html: str | None, **given: Any) -> None:
    """Show why a model is slow, and what would help.

    It tunes the model, shows where the time goes before and after that, and measures further changes.

    Example: ort-policy profile model.onnx --inputs samples/
    """
    from policy_engine.profiling.advice import advise
    from policy_engine.profiling.profile import take_profile

    page = claim(html, PAGE)
    resolver, request = read_request(model, given)
    with progress_on_stderr() as progress:
        resolution = resolver.resolve(request, progress)
        found = take_profile(request, resolution, progress)
    if not as_json:  # now, since the advice takes long
        _show_profile(Screen(), resolution.decision, found)
    if not no_advice:
        with progress_on_stderr() as progress:
            found |= advise(request, resolution, progress)
    if page:
        from policy_engine.pages.profile import profile_page

        page.write(profile_page(found))
    if as_json:
        print_json(found)
    elif not no_advice:
        _show_advice(Screen(), found)


def _show_profile(screen: Screen, decision: Decision, found: Data) -> None:
    winner = winner_of(decision.trials)
    cost = f", at {winner.cost:.2f} of plain ORT's cost" if winner and winner.cost else ""
    screen.print(headline(decision) + plain(cost))
    for note in found["notes"]:
        screen.print(plain("note: ", "cyan") + plain(note))
    _show_time(screen, "On plain ORT", found)
    if found["tuned"]:
        _show_time(screen, "After tuning", found["tuned"])
    _show_limits(screen, found)


def _heading(screen: Screen, text: str) -> None:
    screen.line()
    screen.print(plain(text, "bold"))


def _show_time(screen: Screen, title: str, summary: Data) -> None:
    def figures(entry: Data) -> list[str]:
        peak = entry["share_of_peak"]
        return [f"{entry['share']:.0%}", format_duration(entry["ms"]), f"{peak:.0%}" if peak else ""]

    _heading(screen, title)
    numbers = "share", "time", "of peak"
    table = new_table("operator", "nodes", *numbers, right=("nodes", *numbers))
    for operator in summary["operators"][:_OPERATORS]:
        table.add_row(plain(operator["op"]), str(operator["nodes"]), *figures(operator))
    screen.print(table)
    screen.line()
    table = new_table("slowest nodes", *numbers, right=numbers)
    for node in summary["slowest_nodes"][:_NODES]:
        shapes = plain(
            f"  {node['op']}: {name_sizes(node['inputs'])} -> {name_sizes(node['outputs'])}", "dim"
        )
        table.add_row(plain(node["name"]).append("\n") + shapes, *figures(node))
    screen.print(table)


def _show_limits(screen: Screen, found: Data) -> None:
    screen.line()
    peaks = [f"{format_figure(rate, 3)} in {precision}" for precision, rate in found["peak_gflops"].items()]
    if peaks:
        screen.print(plain(f"This machine's peak, in billions of operations a second: {', '.join(peaks)}."))
    if found["padding"] is not None:
        screen.print(plain(f"Padding is {found['padding']:.0%} of the samples' tokens."))
    headings, *rows = throughput_rows(found["throughput"])
    _heading(screen, "Items a second" if found["throughput"][0]["batch"] else "Requests a second")
    table = new_table(*headings, right=tuple(headings))
    for row in rows:
        table.add_row(*row)
    screen.print(table)


def _show_advice(screen: Screen, found: Data) -> None:
    def show_lines(text: str | None) -> None:
        if text:
            screen.out(textwrap.indent(text, "    "))

    _heading(
        screen,
        "Advice, each against the present choice" if found["advice"] else "No gain was found",
    )
    for number, item in enumerate(found["advice"], 1):
        effect = describe_advice(item, found["decision"]["measure"]["objective"])
        screen.print(plain(f"{number}. {item['title']}: ", "green") + plain(effect))
        show_lines(item["policy"] or item["code"])
    for item in found["rejected"]:
        install = f". To try it: {item['code'].strip()}" if item["kind"] == "provider" else ""
        screen.print(plain(f"- {item['title']}: ", "dim") + plain(item["reason"] + install))
