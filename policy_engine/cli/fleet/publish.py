"""ort-policy fleet keygen, publish, promote, rollback and renew"""

import json
from collections.abc import Callable
from functools import cache, reduce
from typing import TYPE_CHECKING, Any

import click

from policy_engine.cli.fleet import shared
from policy_engine.cli.lint import with_short_paths
from policy_engine.cli.messages import print_finding, print_warning, printable
from policy_engine.errors import FleetError
from policy_engine.fleet import contents
from policy_engine.lint.linting import check_policy
from policy_engine.policy.loading import read_policy
from policy_engine.policy.sources import locate, read_source
from policy_engine.probing.registry import load_registry

if TYPE_CHECKING:
    from policy_engine.fleet.publishing import Publisher


def _parse_matches(_: click.Context, __: click.Parameter, written: tuple[str, ...]) -> list[str]:
    matches = []
    for text in map(str.strip, written):
        if not text.startswith("{"):
            pairs = [pair.partition("=") for pair in text.split(",")]
            if not all(equals for _, equals, _ in pairs):
                raise click.BadParameter(f"{text!r} is neither FACT=VALUE nor a match in braces")
            facts = {name.strip().lower(): value.strip() for name, _, value in pairs}
            if len(facts) < len(pairs):
                raise click.BadParameter(f"{text!r} names a fact twice; repeat the option for either value")
            text = json.dumps(facts, ensure_ascii=False)
        contents.read_canary_match(text, load_registry().vocabulary)
        matches.append(text)
    return matches


def _with(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


_signing = _with(
    shared.store_option(),
    click.option("--key", required=True, metavar="F.key", help="The key to sign with."),
    shared.trust_option(required=False),
    shared.time_option("--expires", "30d", "How long hosts may adopt the new manifest."),
    shared.timeout_option,
)
_staging = _with(
    click.option("--canary", "share", metavar="5%", callback=shared.parse_share, help="This share of hosts."),
    click.option(
        "--canary-match",
        "matches",
        multiple=True,
        metavar="FACT=VALUE",
        callback=_parse_matches,
        help="These hosts too: facts joined by commas, or a policy's {match}. Repeatable.",
    ),
)


def _publisher(
    store: str, key: str, trust: tuple[str, ...], expires: float, timeout: float, create: bool = False
) -> "Publisher":
    from policy_engine.fleet.keys import load_signer, load_trusted
    from policy_engine.fleet.publishing import Publisher
    from policy_engine.fleet.storage import Storage

    signer, trusted = load_signer(key), load_trusted(trust)
    return Publisher(Storage(store, timeout, create), signer, trusted, expires)


@click.command()
@click.option("--out", required=True, metavar="NAME", help="Writes NAME.key and NAME.pub.")
def keygen(out: str) -> None:
    """Make a key to sign releases with."""
    from policy_engine.fleet.keys import generate

    private, public = generate(out)
    click.echo(printable(f"Keep {private} secret, and give {public} to the hosts."))


@click.command()
@click.argument("policy")
@_signing
@_staging
def publish(policy: str, share: float | None, matches: list[str], **signing: Any) -> None:
    """Lint POLICY, and release it to every host or to a canary."""
    registry, read = load_registry(), cache(read_source)  # what is linted is what is packed
    loaded, problems = read_policy(locate(policy), registry.vocabulary, read)
    findings = [each for each in check_policy(loaded, problems, registry) if each.severity != "note"]
    for finding in with_short_paths(findings):
        print_finding(finding, err=True)
    if any(finding.severity == "error" for finding in findings):
        raise FleetError("the policy has errors, so nothing was published")
    files = contents.pack(loaded.root, {name: read(name) for name in loaded.files})
    contents.load_release("the release", files, registry.vocabulary)
    for option in sorted(set(contents.file_options(loaded, registry.vocabulary))):
        print_warning(f"hosts refuse {option} unless they pull with --allow-option {option}")
    click.echo(printable(_publisher(**signing, create=True).publish(files, share, matches)))


@click.command()
@_signing
@_staging
def promote(share: float | None, matches: list[str], **signing: Any) -> None:
    """Give the canary to every host, or widen it."""
    click.echo(printable(_publisher(**signing).promote(share, matches)))


@click.command()
@_signing
@click.option("--to", metavar="RELEASE", help="A release such as r3. Default: the last stable one.")
def rollback(to: str | None, **signing: Any) -> None:
    """Withdraw the canary, or else return to an earlier release."""
    click.echo(printable(_publisher(**signing).rollback(to)))


@click.command()
@_signing
def renew(**signing: Any) -> None:
    """Sign the manifest again, with a new expiry."""
    click.echo(printable(_publisher(**signing).renew()))
