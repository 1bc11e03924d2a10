"""Reads the description of a board."""

import re
from typing import NamedTuple

from policy_engine.plugin import Export

from .service import BACKENDS, LEVELS

_API_LEVELS = {"8.1": 27, "9": 28, "10": 29, "11": 30, "12": 31, "12l": 32, "13": 33}
_KINDS, _FIGURES = ("float32", "float16", "quantized", "int32"), ("exec_time", "power_usage")


class Board(NamedTuple):
    """A board, and how the driver is to run on it."""

    api_level: int
    backends: list[str]
    fp16: bool
    tuning_file: str | None
    tuning_level: str
    ratios: dict[tuple[str, str], float]  # by kind and figure


def load_board(request: Export) -> Board:
    with request.read_yaml(request.settings["board"]) as (reader, root):
        required = ("version", "android", "backends", "performance")
        fields = reader.fields(root, (*required, "tuning", "fp16"), required)
        reader.value(fields.get("version"), "int", low=1, high=1)
        listed = reader.texts(fields.get("backends"), False)
        chosen = (reader.value(name, "choice", choices=BACKENDS) for name in listed)
        backends = list(dict.fromkeys(filter(None, chosen)))
        if "GpuAcc" in backends[1:]:
            message = "with a CPU backend first the driver counts as a CPU, and CPU_DISABLED drops it"
            reader.report("backend-order", fields["backends"].span, message, "put GpuAcc first")
        tuning = reader.fields(fields.get("tuning"), ("file", "level"), required=("file",))
        if tuning and backends and "GpuAcc" not in backends:
            reader.report("ignored-setting", fields["tuning"].span, "only GpuAcc is tuned", "remove `tuning`")
        ratios = {}
        for kind, node in reader.fields(fields.get("performance"), _KINDS).items():
            for figure, written in (
                {"exec_time": node} if reader.is_text(node) else reader.fields(node, _FIGURES)
            ).items():
                ratios[kind, figure] = reader.value(written, "number", low=0.001, high=1000)
        release, file = reader.text(fields.get("android")), reader.text(tuning.get("file"))
        api_level = _API_LEVELS.get(re.sub(r"(\.0)+$", "", release.text.lower()), 0) if release else 0
        if release and not api_level:
            message = f"the driver is not for Android {release.text[:80]!r}"
            help = f"give one of {', '.join(_API_LEVELS).upper()}; from 14, Android takes no HIDL driver"
            reader.report("unknown-choice", release.span, message, help)
        # The path goes into an .rc file and a makefile, neither of which can quote.
        if file and not re.fullmatch(r"/(vendor|data)(/[\w+@-][\w.+@-]*)+", file.text, re.A):
            help = "give a path under /vendor or /data, of letters, digits and . _ + - @"
            reader.report("wrong-type", file.span, f"{file.text[:80]!r} cannot be the tuning file", help)
        return Board(
            api_level=api_level,
            backends=backends,
            fp16=bool(reader.value(fields.get("fp16"), "bool")),
            tuning_file=file.text if file else None,
            tuning_level=reader.value(tuning.get("level"), "choice", choices=LEVELS) or LEVELS[0],
            ratios=ratios,
        )
