"""ort-policy export"""

import os
from functools import cache

import click

from policy_engine.cli import options
from policy_engine.cli.facts import facts_of_model, local_facts
from policy_engine.cli.messages import print_warning, printable, write_text
from policy_engine.config import read_config
from policy_engine.errors import PolicyEngineError
from policy_engine.exporting import Export
from policy_engine.policy.declarations import Facts
from policy_engine.policy.facts_file import load_facts
from policy_engine.policy.loading import load_policy
from policy_engine.policy.problems import suggest
from policy_engine.policy.sources import locate
from policy_engine.probing.registry import load_registry


@click.command()
@click.option(
    "--format", "name", required=True, metavar="F", help="java, json, perf-test, armnn, or a plugin's."
)
@options.policy_option
@click.option("--facts", "facts_file", metavar="FILE", help="The device to plan for. Default: this machine.")
@click.option("--model", metavar="MODEL", help="Add this model's facts and estimated coverage.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=options.parse_pairs,
    help="A setting of the format.",
)
@click.option("--out", metavar="PATH", help="A file, or a folder for a format of several files.")
def export(
    name: str,
    policy: str | None,
    facts_file: str | None,
    model: str | None,
    settings: dict[str, str] | None,
    out: str | None,
) -> None:
    """Write a policy or a plan for another runtime."""
    config, registry = read_config(policy=policy), load_registry()
    exporters = registry.exporters()
    if (exporter := exporters.get(name.lower())) is None:
        raise PolicyEngineError(f"unknown format {name!r}", suggest(name, exporters))
    for key in (settings or {}).keys() - set(exporter.settings):
        raise PolicyEngineError(
            f"the format {exporter.name} has no setting {key!r}", suggest(key, exporter.settings)
        )
    loaded, about_model = (
        load_policy(locate(config.policy), registry.vocabulary),
        facts_of_model(registry, model),
    )
    given = None if facts_file is None else load_facts(facts_file, registry.vocabulary)

    @cache
    def device() -> Facts:
        return {**(local_facts(registry, config) if given is None else given), **about_model}

    files = exporter.run(Export(loaded, registry.vocabulary, device, model, about_model, settings or {}))
    if given is not None and not device.cache_info().misses:
        print_warning(f"--facts has no effect on the format {exporter.name}")
    is_folder = out is not None and (len(files) > 1 or os.path.isdir(out) or out.endswith(("/", os.sep)))
    for path, text in files.items():
        if out is None:
            click.echo(f"==> {path} <==\n" * (len(files) > 1) + text, nl=False)
        else:
            target = os.path.join(out, path) if is_folder else out
            write_text(target, text)
            click.echo(printable(f"wrote {target}"), err=True)
