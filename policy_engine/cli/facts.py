"""ort-policy facts"""

from contextlib import suppress

import click

from policy_engine.cli.messages import print_json
from policy_engine.cli.options import device_option, json_option
from policy_engine.config import Config, read_config
from policy_engine.errors import PolicyEngineError
from policy_engine.policy.declarations import FactValue
from policy_engine.policy.values import facts_to_json
from policy_engine.probing.gather import gather_facts
from policy_engine.probing.hosts import LocalHost
from policy_engine.probing.registry import Registry, load_registry
from policy_engine.runtime.ort import import_ort


@click.command()
@device_option
@json_option
def facts(device: int | None, as_json: bool) -> None:
    """Show what a policy can match on this machine."""
    registry = load_registry()
    found = facts_to_json(local_facts(registry, read_config(device=device)))
    if as_json:
        print_json(found)
        return

    from policy_engine.cli.display import Screen, format_size, new_table, plain

    table = new_table("fact", "value", header=False)
    for name, value in found.items():
        declared = registry.vocabulary.facts.get(name)
        if declared and declared.size:
            value = format_size(value)
        elif isinstance(value, list):
            value = " ".join(value)
        elif isinstance(value, bool):
            value = str(value).lower()
        table.add_row(plain(name, "cyan"), plain(value))
    Screen().print(table)


def local_facts(registry: Registry, config: Config) -> dict[str, FactValue]:
    with suppress(PolicyEngineError):
        import_ort()  # from a cold disk this can outlast a probe's time limit
    return {**gather_facts(registry, LocalHost(config.device)).facts, **config.labels}
