"""ort-policy fleet. Its commands import the extra's libraries only once they run."""

import click

from policy_engine.cli.fleet.judge import advance, check
from policy_engine.cli.fleet.publish import keygen, pause, promote, publish, renew, resume, rollback
from policy_engine.cli.fleet.pull import pull
from policy_engine.cli.fleet.retire import retire
from policy_engine.cli.fleet.shared import need_extra
from policy_engine.cli.fleet.status import history, status

_PUBLISHING = [keygen, publish, promote, rollback, renew, pause, resume]


@click.group(commands=[*_PUBLISHING, history, pull, status, check, advance, retire])
def fleet() -> None:
    """Roll a policy out to many hosts.

    You publish signed releases to a store, which is a folder or an S3 bucket, and each host pulls from
    it. A canary is a new release that only some hosts get. The manifest says which hosts get which release.
    """
    need_extra()
