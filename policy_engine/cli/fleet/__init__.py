"""ort-policy fleet. Its commands import the extra's libraries only once they run."""

import click

from policy_engine.cli.fleet.judge import check, status
from policy_engine.cli.fleet.publish import keygen, promote, publish, renew, rollback
from policy_engine.cli.fleet.pull import pull
from policy_engine.cli.fleet.shared import need_extra


@click.group(commands=[keygen, publish, promote, rollback, renew, pull, status, check])
def fleet() -> None:
    """Roll a policy out through a folder, an HTTP server or S3."""
    need_extra()
