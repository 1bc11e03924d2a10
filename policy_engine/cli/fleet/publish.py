"""ort-policy fleet keygen, publish, promote, rollback, renew, pause and resume"""

import json
import os
from functools import cache
from typing import TYPE_CHECKING, Any

import click

from policy_engine.cli.fleet import shared
from policy_engine.cli.lint import with_short_paths
from policy_engine.cli.messages import print_finding, print_warning, printable
from policy_engine.errors import FleetError, PolicyError
from policy_engine.fleet import contents
from policy_engine.fleet.decisions import add_decisions
from policy_engine.fleet.manifest import MAX_MESSAGE, Manifest
from policy_engine.policy.parser.loader import read_policy
from policy_engine.policy.sources import locate, read_source
from policy_engine.policy.types import tests_in
from policy_engine.registry.plugins import Registry, load_registry
from policy_engine.review.cases import find_suites, load_suite, run_suite
from policy_engine.review.lint.linter import check_policy
from policy_engine.review.lint.values import check_test

if TYPE_CHECKING:
    from policy_engine.fleet.publisher import Publisher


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
        for test in tests_in(contents.read_canary_match(text, load_registry().vocabulary)):
            if test.fact.name.startswith("model.") and test.fact.name != "model.name":
                raise click.BadParameter(
                    f"{test.fact.name} cannot choose hosts: of its models, a host knows only model.name"
                )
            for finding in check_test(test, load_registry().vocabulary):
                print_warning(f"{text} may choose no host: {finding.message}; {finding.help}")
        matches.append(text)
    return matches


def _parse_message(_: click.Context, __: click.Parameter, written: str | None) -> str | None:
    if written and len(written) > MAX_MESSAGE:
        raise click.BadParameter(f"it is longer than {MAX_MESSAGE} characters")
    return written or None


# `open_publisher` takes these as keywords.
signing_options = shared.with_options(
    shared.store_option(),
    click.option(
        "--key",
        required=True,
        multiple=True,
        metavar="F.key",
        help="The key to sign with: a file, a pipe, - for standard input, env:VARIABLE, "
        "or SIGNER_URI#F.pub for a KMS or an HSM. Repeatable.",
    ),
    shared.trust_option(required=False),
    shared.time_option("--expires", "30d", "How long hosts may adopt the new manifest."),
    shared.timeout_option,
)
message_option = click.option(
    "--message", metavar="TEXT", callback=_parse_message, help="The reason, which `fleet history` shows."
)
_sequence_option = click.option(
    "--min-sequence",
    type=click.IntRange(0, 10**14),
    default=0,
    metavar="N",
    help="Number the new manifest at least N. Use it after a store was lost or restored.",
)
audience_options = shared.with_options(
    click.option(
        "--canary-match",
        "matches",
        multiple=True,
        metavar="FACT=VALUE",
        callback=_parse_matches,
        help="Hosts that match get the canary too: facts joined by commas, or a {match}. Repeatable.",
    ),
    click.option(
        "--canary-within",
        "within",
        multiple=True,
        metavar="FACT=VALUE",
        callback=_parse_matches,
        help="Take the canary's share only from hosts that match. Repeatable.",
    ),
)
_staging = shared.with_options(
    click.option(
        "--canary",
        "share",
        metavar="5%",
        callback=shared.parse_share,
        help="The share of hosts that get the canary.",
    ),
    audience_options,
)


def open_publisher(
    store: str,
    key: tuple[str, ...],
    trust: tuple[str, ...],
    expires: float,
    timeout: float,
    min_sequence: int = 0,
    create: bool = False,
) -> "Publisher":
    from policy_engine.fleet.keys import load_signer
    from policy_engine.fleet.publisher import Publisher

    signers = list(map(load_signer, dict.fromkeys(key)))
    return Publisher(shared.open_store(store, trust, timeout, create), signers, expires, min_sequence)


def _tell(publisher: "Publisher", manifest: Manifest) -> None:
    click.echo(printable(manifest if publisher.has_written else f"That is already done. {manifest}"))


def _run_tests(policy: str, registry: Registry) -> None:
    try:
        paths = find_suites([policy])
    except PolicyError:  # it has none
        return
    suites = [load_suite(path, registry) for path in paths]
    if os.path.isdir(policy):  # which may hold other policies too
        suites = [suite for suite in suites if suite.policy.root == locate(policy)]
    cases = [case for suite in suites for case in run_suite(suite, registry.vocabulary)]
    if failures := [failure for case in cases for failure in case.failures]:
        for failure in with_short_paths(failures):
            print_finding(failure, err=True)
        raise FleetError("the policy's tests fail, so nothing was published", "`ort-policy test` runs them")


@click.command()
@click.option(
    "--out", required=True, metavar="NAME", callback=shared.not_empty, help="Writes NAME.key and NAME.pub."
)
@click.option(
    "--encrypt",
    is_flag=True,
    help="Protect the key with a passphrase: typed, or in ORT_POLICY_KEY_PASSPHRASE.",
)
def keygen(out: str, encrypt: bool) -> None:
    """Make a key to sign releases with."""
    from policy_engine.fleet.keys import generate

    private, public = generate(out, encrypt)
    click.echo(printable(f"Keep {private} secret, and give {public} to the hosts."))


@click.command()
@click.argument("policy")
@signing_options
@_staging
@click.option(
    "--decisions",
    multiple=True,
    metavar="CACHE_DIR",
    help="Ship this cache's decisions, so that identical hosts measure nothing. Repeatable.",
)
@message_option
@_sequence_option
def publish(
    policy: str,
    share: float | None,
    matches: list[str],
    within: list[str],
    decisions: tuple[str, ...],
    message: str | None,
    **signing: Any,
) -> None:
    """Release a policy to every host, or to some as a canary.

    POLICY is linted and tested first. An error or a failed test stops the release.
    """
    registry, read = load_registry(), cache(read_source)  # what is linted is what is packed
    loaded, problems = read_policy(locate(policy), registry.vocabulary, read)
    findings = [found for found in check_policy(loaded, problems, registry) if found.severity != "note"]
    for finding in with_short_paths(findings):
        print_finding(finding, err=True)
    if any(finding.severity == "error" for finding in findings):
        raise FleetError("the policy has errors, so nothing was published")
    _run_tests(policy, registry)
    files = contents.pack(loaded.root, {name: read(name) for name in loaded.files})
    contents.load_release("the release", files, registry.vocabulary)
    if decisions:
        files, summary = add_decisions(files, decisions, loaded, registry.vocabulary)
        click.echo(summary, err=True)
    for option in sorted(set(contents.file_options(loaded, registry.vocabulary))):
        print_warning(f"hosts refuse {option} unless they pull with --allow-option {option}")
    publisher = open_publisher(**signing, create=share is None and not matches)
    _tell(publisher, publisher.publish(files, share, matches, within, message))


@click.command()
@click.argument("release", required=False)
@signing_options
@_staging
@message_option
def promote(
    release: str | None,
    share: float | None,
    matches: list[str],
    within: list[str],
    message: str | None,
    **signing: Any,
) -> None:
    """Give the canary to every host, or to more hosts.

    With RELEASE, such as r3, it acts only if that release is the canary.
    """
    publisher = open_publisher(**signing)
    _tell(publisher, publisher.promote(release, share, matches, within, message))


@click.command()
@signing_options
@click.option("--from", "from_", metavar="RELEASE", help="Take back only this release. Safe to repeat.")
@click.option(
    "--to",
    metavar="RELEASE",
    callback=shared.not_empty,
    help="The release to return to, such as r3. Default: the previous stable one.",
)
@message_option
def rollback(to: str | None, from_: str | None, message: str | None, **signing: Any) -> None:
    """Withdraw the canary, or else return to an earlier release."""
    publisher = open_publisher(**signing)
    _tell(publisher, publisher.rollback(to, from_, message))


@click.command()
@signing_options
@_sequence_option
def renew(**signing: Any) -> None:
    """Sign the manifest again, with a new expiry."""
    click.echo(printable(open_publisher(**signing).renew()))


@click.command()
@signing_options
@message_option
def pause(message: str | None, **signing: Any) -> None:
    """Stop `advance` from widening or promoting.

    It still withdraws a canary that regresses. The pause holds for later canaries too, until `resume`.
    """
    publisher = open_publisher(**signing)
    _tell(publisher, publisher.set_paused(True, message))


@click.command()
@signing_options
@message_option
def resume(message: str | None, **signing: Any) -> None:
    """Let `advance` go on after a pause."""
    publisher = open_publisher(**signing)
    _tell(publisher, publisher.set_paused(False, message))
