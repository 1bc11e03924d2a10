"""What the fleet commands share."""

import importlib.util
import re
from collections.abc import Callable, Iterator
from typing import Any

import click

from policy_engine.errors import PolicyEngineError
from policy_engine.fleet import reports
from policy_engine.policy import scalars
from policy_engine.policy.declarations import Vocabulary
from policy_engine.policy.problems import Invalid

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def need_extra() -> None:
    if not all(map(importlib.util.find_spec, ("obstore", "securesystemslib", "cryptography"))):
        raise PolicyEngineError("fleets need the extra `fleet`", 'pip install "ort-policy[fleet]"')


def read_reports(url: str, timeout: float, vocabulary: Vocabulary) -> Iterator[reports.Report | None]:
    from policy_engine.fleet.storage import Storage

    for _, data in Storage(url, timeout).read_all(reports.SUFFIX, reports.MAX_BYTES):
        yield reports.parse_report(data, vocabulary)


def parse_share(_: click.Context, __: click.Parameter, written: str | None) -> float | None:
    try:
        return None if written is None else scalars.share(written)
    except Invalid as error:
        raise click.BadParameter(error.message) from None


def time_option(name: str, default: str, help: str) -> Callable[[Any], Any]:
    def parse(_: click.Context, __: click.Parameter, written: str) -> float:
        found = re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]+)?) *([smhd])", written.lower())
        if not found or not float(found[1]):
            raise click.BadParameter(f"{written!r} is not a time with its unit, such as 30s, 12h or 7d")
        return float(found[1]) * _SECONDS[found[2]]

    return click.option(name, default=default, metavar="TIME", callback=parse, show_default=True, help=help)


def store_option(required: bool = True) -> Callable[[Any], Any]:
    return click.option("--store", required=required, metavar="URL", help="A folder, or http, https or s3.")


def trust_option(required: bool = True) -> Callable[[Any], Any]:
    help = "A public key, or a folder of them. Repeatable."
    return click.option("--trust", required=required, multiple=True, metavar="F.pub", help=help)


timeout_option = time_option("--timeout", "20s", "How long the store may take.")
