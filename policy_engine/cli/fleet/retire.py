"""ort-policy fleet retire"""

import click

from policy_engine.cli.fleet import shared, survey_options
from policy_engine.cli.messages import printable
from policy_engine.errors import FleetError
from policy_engine.fleet.reports import SUFFIX, file_name


@click.command()
@click.argument("hosts", metavar="HOST...", nargs=-1, required=True, callback=shared.not_empty)
@survey_options.reports_option()
@shared.timeout_option
def retire(hosts: tuple[str, ...], reports: str, timeout: float) -> None:
    """Forget hosts that are gone for good.

    HOST is a name from `status --hosts`. Its report is deleted, so that no rollout waits for it. A host that
    reports again is back.
    """
    from policy_engine.fleet.storage import Storage

    files = {}
    for host in hosts:  # all are found first, so that a mistyped name changes nothing
        storage = Storage(reports, timeout)  # each has the timeout to itself
        if not (file := next(filter(storage.has, (file_name(host), host + SUFFIX)), None)):
            message = f"{storage.name} has no report from {host!r}, so no host was retired"
            raise FleetError(message, "`fleet status --hosts` lists their names")
        files[file] = host
    for file, host in files.items():
        Storage(reports, timeout).remove(file)
        click.echo(printable(f"Retired {host}."))
