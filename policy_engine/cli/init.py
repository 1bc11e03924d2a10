"""ort-policy init"""

import os
import shlex
import subprocess
from importlib import resources
from pathlib import Path

import click

from policy_engine.cli.messages import printable
from policy_engine.errors import PolicyEngineError
from policy_engine.policy.sources import ROOT_FILE

SCHEMA = "policy.schema.json"
CASES = "policy.test.yaml"


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False))
def init(folder: str) -> None:
    """Start a policy in DIR, with its tests and its schema for editors."""
    templates = resources.files("policy_engine.cli") / "templates"
    files = {
        Path(folder, ROOT_FILE): (templates / ROOT_FILE).read_bytes(),
        Path(folder, CASES): (templates / CASES).read_bytes(),
        Path(folder, SCHEMA): resources.files("policy_engine_schemas").joinpath(SCHEMA).read_bytes(),
    }
    if taken := next(filter(os.path.lexists, files), None):
        raise PolicyEngineError(f"{taken} exists already, so nothing was written", "give another folder")
    Path(folder).mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        with path.open("xb") as file:
            file.write(content)
        click.echo(printable(f"Wrote {path}"))
    word = os.path.join(".", folder) if folder.startswith("-") else folder or "."
    word = printable((subprocess.list2cmdline if os.name == "nt" else shlex.join)([word]))
    click.echo(
        "\nEdit the policy, then check it and use it:\n"
        f"  ort-policy lint --strict {word}\n"
        f"  ort-policy test --fail-under 100 {word}\n"
        f"  ort-policy explain --policy {word}\n"
        f"  ort-policy run --policy {word} -- python app.py"
    )
