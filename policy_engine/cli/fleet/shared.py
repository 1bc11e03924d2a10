"""What the fleet commands share."""

import importlib.util
import re
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import click

from policy_engine.errors import PolicyEngineError
from policy_engine.fleet import reports
from policy_engine.policy.parser import scalars
from policy_engine.policy.problems import Invalid
from policy_engine.types.declarations import Vocabulary

if TYPE_CHECKING:
    from policy_engine.fleet.release_store import ReleaseStore

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def need_extra() -> None:
    if not all(map(importlib.util.find_spec, ("obstore", "securesystemslib", "cryptography"))):
        raise PolicyEngineError("fleets need the extra `fleet`", 'pip install "ort-policy[fleet]"')


def open_store(url: str, trust: Sequence[str], timeout: float, create: bool = False) -> "ReleaseStore":
    from policy_engine.fleet.keys import load_trusted
    from policy_engine.fleet.release_store import ReleaseStore
    from policy_engine.fleet.storage import Storage

    keys = load_trusted(trust)  # first, so that a mistyped key makes no folder
    return ReleaseStore(Storage(url, timeout, create), keys)


def read_reports(
    url: str, timeout: float, vocabulary: Vocabulary
) -> Iterator[tuple[str, reports.Report | reports.Unreadable]]:
    """Yield each report, with the name of its file."""
    from policy_engine.fleet.storage import Storage

    for path, data in Storage(url, timeout).read_all(reports.SUFFIX, reports.MAX_BYTES):
        yield path.removesuffix(reports.SUFFIX), reports.parse_report(data, vocabulary)


def not_empty(_: click.Context, __: click.Parameter, written: Any) -> Any:
    """A script's unset variable must not stand for the working folder, or for a default."""
    if "" in (written if isinstance(written, tuple) else (written,)):
        raise click.BadParameter("it is empty")
    return written


def parse_share(_: click.Context, __: click.Parameter, written: str | None) -> float | None:
    try:
        return None if written is None else scalars.share(written)
    except Invalid as error:
        raise click.BadParameter(error.message) from None


def time_option(name: str, default: str, help: str) -> Callable[[Any], Any]:
    def parse(_: click.Context, __: click.Parameter, written: str) -> float:
        found = re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]+)?) *([smhd])", written.lower())
        if not found or not float(found[1]):
            raise click.BadParameter(
                f"{written!r} is not a time above zero with its unit, such as 30s, 12h or 7d"
            )
        return float(found[1]) * _SECONDS[found[2]]

    return click.option(name, default=default, metavar="TIME", callback=parse, show_default=True, help=help)


def with_options(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


def store_option(required: bool = True) -> Callable[[Any], Any]:
    help = "Where the releases are: a folder, or an http, https or s3 URL."
    return click.option("--store", required=required, metavar="URL", help=help)


def trust_option(required: bool = True) -> Callable[[Any], Any]:
    help = "A public key to trust, or a folder of them. Repeatable."
    return click.option(
        "--trust", required=required, multiple=True, metavar="F.pub", callback=not_empty, help=help
    )


timeout_option = time_option("--timeout", "20s", "How long to wait for a store or a server.")
