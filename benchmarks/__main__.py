import compileall
import importlib
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.report import machine, write_section
from tests.support import environments

SECTIONS = (
    "cpu",
    "rewrites",
    "budgets",
    "compare",
    "export",
    "inference",
    "start",
    "live",
    "workers",
    "size",
    "tooling",
    "fleet",
    "coverage",
)

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# As pip does for an installed wheel, and for ORT.
for package in ("policy_engine", "plugins", "policies"):
    compileall.compile_dir(package, quiet=1)
for name in sys.argv[1:] or SECTIONS:
    if name not in (*SECTIONS, "soak", "differential"):
        sys.exit(f"the sections are: {', '.join(SECTIONS)}")
    with tempfile.TemporaryDirectory() as scratch:
        parts = importlib.import_module(f"benchmarks.{name}").run(Path(scratch))
    write_section(name, parts, machine(environments.with_openvino() if name == "inference" else None))
