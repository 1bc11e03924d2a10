"""Writes the manual's reference pages from the code: `make docs`."""

from pathlib import Path

from . import commands, facts, lint_codes, python_api, rewrites

FOLDER = Path(__file__).parents[2] / "docs" / "reference"
PAGES = {
    "commands.md": commands.parts,
    "facts.md": facts.parts,
    "lint-codes.md": lint_codes.parts,
    "python.md": python_api.parts,
    "rewrites.md": rewrites.parts,
}


def render(name: str) -> str:
    return "\n\n".join(["<!-- `make docs` writes this page from the code. -->", *PAGES[name]()]) + "\n"
