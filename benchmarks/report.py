"""Writes a section's figures into docs/performance.md, and draws its chart."""

import platform
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
COLOURS = ("#2a6fbb", "#d98324", "#3d9970")


def progress(item):
    print(item, file=sys.stderr, flush=True)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def targets(rows):
    """Each row is a name, a figure and the most that it should be."""
    cells = [
        [
            name,
            f"{value:.2f}" if isinstance(value, float) else value,
            f"{most:.3g}",
            "yes" if value <= most else "**no**",
        ]
        for name, value, most in rows
    ]
    return table(["Figure", "Measured", "Target, at most", "Met"], cells)


def machine(env=None):
    code = "import onnxruntime as ort; print(ort.package_name, ort.__version__)"
    ort = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True).stdout.strip()
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"Measured on {len(names)} cores of an {names[0]}, with Python {platform.python_version()} and `{ort}`."


def write_section(name, parts):
    page = DOCS / "performance.md"
    begin, end = f"<!-- {name} -->", f"<!-- end {name} -->"
    before, _, rest = page.read_text().partition(begin)
    page.write_text("\n\n".join([before + begin, *parts, end + rest.partition(end)[2]]))


def bar_chart(title, series):
    """`series` maps each colour's name to its value for every group."""
    groups = list(next(iter(series.values())))
    left, scale, bar = 110, 480 / max(1.1, *(v for each in series.values() for v in each.values())), 15
    step = bar * len(series) + 14
    bottom = 70 + step * len(groups)
    parts = [
        f'<rect width="660" height="{bottom + 24}" fill="white"/><text x="12" y="22" font-weight="bold">{title}</text>'
    ]
    parts.append(f'<path d="M{left + scale:.0f} 60V{bottom}" stroke="#999" stroke-dasharray="4"/>')
    parts.append(f'<text x="{left + scale:.0f}" y="{bottom + 14}" text-anchor="middle">1</text>')
    for index, (name, values) in enumerate(series.items()):
        x, fill = left + index * 150, f'fill="{COLOURS[index]}"'
        parts.append(
            f'<rect x="{x}" y="37" width="11" height="11" {fill}/><text x="{x + 16}" y="47">{name}</text>'
        )
        for row, group in enumerate(groups):
            y, width = 66 + row * step + index * bar, values[group] * scale
            parts.append(f'<rect x="{left}" y="{y}" width="{width:.0f}" height="{bar - 2}" {fill}/>')
            parts.append(
                f'<text x="{left + width - 4:.0f}" y="{y + 11}" font-size="11" fill="white" text-anchor="end">{values[group]:.2f}</text>'
            )
    parts += [
        f'<text x="{left - 8}" y="{92 + row * step}" text-anchor="end">{group}</text>'
        for row, group in enumerate(groups)
    ]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{bottom + 24}" font-family="sans-serif" font-size="13">'
    (DOCS / "latency.svg").write_text("\n".join([head, *parts, "</svg>\n"]))
