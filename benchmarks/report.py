"""Writes a section's figures into the manual, and its targets into this folder's README."""

import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from policy_engine import __version__

MANUAL = Path(__file__).parent.parent / "docs" / "performance.md"
README = Path(__file__).with_name("README.md")


class Targets(NamedTuple):
    """Each row is a name, a figure and the most that it should be."""

    rows: list

    def table(self, is_in_manual):
        """A figure that the manual has is repeated only where it misses its target."""

        def result(value, most):
            if value > most:
                return f"**missed**: {_number(value)}"
            return "met" if is_in_manual else f"met: {_number(value)}"

        cells = [[name, f"{most:.3g}", result(value, most)] for name, value, most in self.rows]
        return table(["Figure", "Target, at most", "Result"], cells)


class ForDevelopers(str):
    """A part of a section that stays out of the manual."""


def progress(item):
    print(item, file=sys.stderr, flush=True)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def figures(rows):
    """The rows of `Targets`, without their targets."""
    return table(["Figure", "Measured"], [[name, _number(value)] for name, value, _ in rows])


def machine(env=None):
    code = "import onnxruntime as ort; print(ort.package_name, ort.__version__)"
    ort = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True).stdout.strip()
    cpuinfo = Path("/proc/cpuinfo").read_text()
    names = re.findall(r"model name\s*: (.*)", cpuinfo)
    vnni = "with" if "_vnni" in cpuinfo else "without"
    software = f"Python {platform.python_version()}, `{ort}` and ort-policy {__version__}"
    return f"Measured on {len(names)} cores of an {names[0]} {vnni} VNNI; {software}."


def write_section(name, parts, measured_on):
    """Put the parts between the section's markers. The manual takes a section if it has markers for it."""
    is_in_manual = f"<!-- {name} -->" in MANUAL.read_text()
    public = [part for part in parts if is_in_manual and not isinstance(part, Targets | ForDevelopers)]
    rest = [part.table(is_in_manual) if isinstance(part, Targets) else part for part in parts]
    if is_in_manual:
        _replace(MANUAL, name, public, measured_on)
    _replace(README, name, [part for part in rest if part not in public], measured_on)


def _replace(page, name, parts, measured_on):
    begin, end = f"<!-- {name} -->", f"<!-- end {name} -->"
    before, _, rest = page.read_text().partition(begin)
    if measured_on not in before.partition("\n## ")[0]:  # the page's opening names its usual machine
        parts = [*parts, measured_on]
    page.write_text("\n\n".join([before + begin, *parts, end + rest.partition(end)[2]]))
    print("\n\n".join(parts))


def _number(value):
    return f"{value:.2f}" if isinstance(value, float) else value
