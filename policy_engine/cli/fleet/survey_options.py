"""What the commands that read reports share."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from policy_engine.cli.fleet import shared
from policy_engine.cli.messages import print_warning
from policy_engine.cli.options import json_option
from policy_engine.errors import FleetError, PolicyEngineError
from policy_engine.fleet.headline import manifest_cautions, report_cautions
from policy_engine.fleet.judgement import Judgement, Terms, judge
from policy_engine.fleet.manifest import Manifest
from policy_engine.fleet.survey import Survey, take_survey
from policy_engine.policy.problems import suggest
from policy_engine.registry.plugins import load_registry


def reports_option(required: bool = True) -> Callable[[Any], Any]:
    help = "Where the hosts write their reports."
    return click.option("--reports", required=required, metavar="URL", callback=shared.not_empty, help=help)


def _share_option(name: str, default: str, help: str) -> Callable[[Any], Any]:
    return click.option(
        name, default=default, metavar="SHARE", callback=shared.parse_share, show_default=True, help=help
    )


judging_options = shared.with_options(
    click.option(
        "--by",
        multiple=True,
        metavar="FACT",
        help="Group hosts by this fact. Repeatable. Default: their chip and GPU.",
    ),
    _share_option("--tolerance", "10%", "How much slower the canary may be."),
    click.option(
        "--min-reports",
        default=3,
        type=click.IntRange(min=1),
        show_default=True,
        metavar="N",
        help="How many canary hosts each hardware class needs.",
    ),
    _share_option(
        "--may-skip", "0%", "Pass classes that have not tested the canary, up to this share of the fleet."
    ),
    shared.time_option("--max-age", "3d", "A report older than this is stale."),
    json_option,
)


@contextmanager
def never_a_verdict() -> Iterator[None]:
    """Give a fault of the store exit status 2, since 1 would read as a regression."""
    try:
        yield
    except FleetError as error:
        raise PolicyEngineError(error.message, error.help) from None


def warn_about(manifest: Manifest) -> None:
    for caution in manifest_cautions(manifest, time.time()):
        print_warning(caution)


def survey_and_judge(
    manifest: Manifest | None,
    reports: str | None,
    by: tuple[str, ...],
    max_age: float,
    timeout: float,
    list_all: bool = False,
    **terms: Any,
) -> tuple[Survey, Judgement]:
    """Read the reports. The judgement means something only where the manifest has a canary."""
    vocabulary, facts = load_registry().vocabulary, [name.lower() for name in by]
    for name in facts:
        if name not in vocabulary.facts and not name.startswith("label."):
            raise PolicyEngineError(f"unknown fact {name!r}", suggest(name, vocabulary.facts))
    found = shared.read_reports(reports, timeout, vocabulary) if reports else ()
    survey = take_survey(found, manifest, facts, time.time(), max_age, list_all)
    for caution in report_cautions(survey):
        print_warning(caution)
    return survey, judge(survey, Terms(**terms))
