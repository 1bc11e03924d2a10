"""ort-policy fleet pull"""

import socket
from functools import partial
from typing import Any

import click

from policy_engine.cache.store import Store
from policy_engine.cli import options
from policy_engine.cli.facts import local_facts
from policy_engine.cli.fleet import shared
from policy_engine.cli.messages import printable
from policy_engine.registry.plugins import load_registry
from policy_engine.resolver.options import read_options
from policy_engine.resolver.request import Request


@click.command()
@shared.store_option()
@shared.trust_option()
@click.option(
    "--to",
    required=True,
    metavar="DIR",
    callback=shared.not_empty,
    help="The folder that the service takes as its policy.",
)
@click.option(
    "--host-id", metavar="ID", help="This host's name in reports and canary shares. Default: the host name."
)
@click.option(
    "--min-sequence",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Refuse a manifest numbered below N.",
)
@click.option(
    "--allow-option",
    multiple=True,
    metavar="NAME",
    help="Accept this setting, though it can name a file or a library. Repeatable.",
)
@click.option(
    "--verify",
    "models",
    multiple=True,
    metavar="MODEL",
    help="Tune this model first, and refuse a release that it fails under. Repeatable.",
)
@click.option(
    "--inputs",
    multiple=True,
    metavar="PATH",
    help="Real inputs for each --verify: an .npz file, or a folder of them.",
)
@click.option("--fixed-shapes", is_flag=True, help="Pin the models of --verify, as the service does.")
@options.cache_dir_option
@options.workers_option
@options.label_option
@click.option("--on-change", metavar="CMD", help="A shell command to run after a new release is installed.")
@click.option(
    "--health",
    metavar="CMD",
    help="A shell command that checks the service. If it fails, the last good release returns.",
)
@click.option("--report-to", metavar="URL", help="Where this host writes its report.")
@shared.timeout_option
def pull(
    to: str,
    host_id: str | None,
    allow_option: tuple[str, ...],
    models: tuple[str, ...],
    inputs: tuple[str, ...],
    fixed_shapes: bool,
    cache_dirs: list[str] | None,
    workers: int | None,
    labels: dict[str, str] | None,
    **passed_on: Any,
) -> None:
    """Verify and install this host's release.

    Run it on each host, on a timer. The service takes the folder of --to as its policy.
    """
    from policy_engine.fleet.folder import Folder
    from policy_engine.fleet.puller import Pull
    from policy_engine.fleet.verification import verify

    if len(inputs) not in (0, len(models)):
        raise click.UsageError("give one --inputs for each --verify, or none")
    keywords: dict[str, Any] = {"cache_dir": cache_dirs, "workers": workers, "labels": labels}
    registry, config = load_registry(), read_options(**keywords)
    requests = [
        Request(model, inputs=inputs[index] if inputs else None, fixed_shapes=fixed_shapes)
        for index, model in enumerate(models)
    ]
    name, is_new = Pull(
        folder=Folder(to),
        host_id=host_id or socket.gethostname(),
        vocabulary=registry.vocabulary,
        probe=partial(local_facts, registry, config),
        cache=Store(config.cache_dirs),
        allowed_options=allow_option,
        verify=partial(verify, requests, keywords, lambda step: click.echo(printable(step), err=True)),
        **passed_on,
    ).run()
    click.echo(f"Switched to {name}." if is_new else f"Still on {name}.")
