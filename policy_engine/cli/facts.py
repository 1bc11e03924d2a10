"""ort-policy facts"""

from contextlib import suppress
from pathlib import Path

import click

from policy_engine.cli.messages import print_json, print_warning
from policy_engine.cli.options import adb_option, device_option, dump_option, json_option
from policy_engine.errors import PolicyEngineError
from policy_engine.facts.adb import AdbHost
from policy_engine.facts.dump import DumpHost
from policy_engine.facts.gather import gather_facts, model_facts
from policy_engine.facts.hosts import LocalHost
from policy_engine.model.inspection import inspect_model
from policy_engine.registry.hooks import Host
from policy_engine.registry.plugins import Registry, load_registry
from policy_engine.resolver.options import Options, read_options
from policy_engine.runtime.ort import import_ort
from policy_engine.types.declarations import FactValue, facts_to_json
from policy_engine.wording import format_size


@click.command()
@dump_option
@adb_option
@device_option
@json_option
def facts(dump: str | None, adb: str | None, device: int | None, as_json: bool) -> None:
    """Show the facts of this machine, which a policy can match.

    With --dump or --adb, it shows those of another device.
    """
    registry, config = load_registry(), read_options(device=device)
    host = pick_host(dump, adb, config.device)
    found = facts_to_json(local_facts(registry, config) if host.local else gather_facts(registry, host).facts)
    if not found:
        print_warning("no fact was found; a dump is a folder with getprop.txt, proc/cpuinfo and the like")
    if as_json:
        print_json(found)
        return

    from policy_engine.cli.display import Screen, new_table, plain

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


def pick_host(dump: str | None, adb: str | None, device: int) -> Host:
    if dump is not None and adb is not None:
        raise click.UsageError("give --dump or --adb, not both")
    if dump is not None:
        return DumpHost(dump, device)
    return LocalHost(device) if adb is None else AdbHost(adb, device)


def facts_of_model(registry: Registry, model: str | None) -> dict[str, FactValue]:
    return {} if model is None else model_facts(registry, Path(model).stem, inspect_model(model)).facts


def local_facts(registry: Registry, config: Options) -> dict[str, FactValue]:
    with suppress(PolicyEngineError):
        import_ort()  # from a cold disk this can outlast a probe's time limit
    return {**gather_facts(registry, LocalHost(config.device)).facts, **config.labels}
