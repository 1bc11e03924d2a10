"""What the commands that read reports share."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from policy_engine.cli.fleet import shared
from policy_engine.cli.messages import print_warning
from policy_engine.errors import FleetError, PolicyEngineError
from policy_engine.fleet.manifest import Manifest
from policy_engine.fleet.survey import Survey, take_survey
from policy_engine.policy.problems import suggest
from policy_engine.registry.plugins import load_registry

by_option = click.option(
    "--by",
    multiple=True,
    metavar="FACT",
    help="Group hosts by this fact. Repeatable. Default: their chip and GPU.",
)
age_option = shared.time_option("--max-age", "3d", "Ignore reports older than this.")


def reports_option(required: bool = True) -> Callable[[Any], Any]:
    help = "Where the hosts write their reports."
    return click.option("--reports", required=required, metavar="URL", callback=shared.not_empty, help=help)


@contextmanager
def never_a_verdict() -> Iterator[None]:
    """Give a fault of the store exit status 2, since 1 would read as a regression."""
    try:
        yield
    except FleetError as error:
        raise PolicyEngineError(error.message, error.help) from None


def warn_if_expired(manifest: Manifest) -> None:
    if manifest.has_expired:
        print_warning("the manifest has expired, so no host adopts anything: run `fleet renew`")


def survey_reports(
    manifest: Manifest | None,
    reports: str | None,
    by: tuple[str, ...],
    max_age: float,
    timeout: float,
    list_all: bool = False,
) -> Survey:
    vocabulary, facts = load_registry().vocabulary, [name.lower() for name in by]
    for name in facts:
        if name not in vocabulary.facts and not name.startswith("label."):
            raise PolicyEngineError(f"unknown fact {name!r}", suggest(name, vocabulary.facts))
    found = shared.read_reports(reports, timeout, vocabulary) if reports else ()
    survey = take_survey(found, manifest, facts, time.time(), max_age, list_all)
    if survey.malformed or survey.stale:
        print_warning(f"skipped reports: {survey.malformed} malformed, {survey.stale} stale")
    return survey
