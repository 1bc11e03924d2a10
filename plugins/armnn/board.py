"""Reads the description of a board."""

import os
import re
from functools import partial
from typing import NamedTuple

from policy_engine.policy import scalars
from policy_engine.policy.declarations import Vocabulary
from policy_engine.policy.nodes import Text
from policy_engine.policy.problems import Invalid, quote
from policy_engine.policy.reader import read_document

from .service import BACKENDS, LEVELS

_API_LEVELS = {"8.1": 27, "9": 28, "10": 29, "11": 30, "12": 31, "12l": 32, "13": 33}
_KINDS, _FIGURES = ("float32", "float16", "quantized", "int32"), ("exec_time", "power_usage")


class Board(NamedTuple):
    api_level: int
    backends: list[str]
    fp16: bool
    tuning_file: str | None
    tuning_level: str
    ratios: dict[tuple[str, str], float]  # by kind and figure


def load_board(path: str, vocabulary: Vocabulary) -> Board:
    with read_document(os.path.abspath(path), vocabulary) as (reader, root):
        required = ("version", "android", "backends", "performance")
        fields = reader.fields(root, (*required, "tuning", "fp16"), required)
        reader.scalar(fields.get("version"), partial(scalars.integer, low=1, high=1))
        chosen = (
            reader.scalar(each, partial(scalars.choice, choices=BACKENDS))
            for each in reader.texts(fields.get("backends"), False)
        )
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
                {"exec_time": node} if isinstance(node, Text) else reader.fields(node, _FIGURES)
            ).items():
                ratios[kind, figure] = (
                    reader.scalar(written, partial(scalars.number, low=0.001, high=1000)) or 1.0
                )
        return Board(
            api_level=reader.scalar(fields.get("android"), _api_level) or 0,
            backends=backends,
            fp16=bool(reader.scalar(fields.get("fp16"), scalars.boolean)),
            tuning_file=reader.scalar(tuning.get("file"), _device_path),
            tuning_level=reader.scalar(tuning.get("level"), partial(scalars.choice, choices=LEVELS))
            or LEVELS[0],
            ratios=ratios,
        )


def _api_level(release: str) -> int:
    if (level := _API_LEVELS.get(re.sub(r"(\.0)+$", "", release.lower()))) is None:
        help = f"give one of {', '.join(_API_LEVELS).upper()}; from 14, Android takes no HIDL driver"
        raise Invalid("unknown-choice", f"the driver is not for Android {quote(release)}", help)
    return level


def _device_path(text: str) -> str:
    """It goes into an .rc file and a makefile, neither of which can quote."""
    if not re.fullmatch(r"/(vendor|data)(/[\w+@-][\w.+@-]*)+", text, re.A):
        help = "give a path under /vendor or /data, of letters, digits and . _ + - @"
        raise Invalid("wrong-type", f"{quote(text)} cannot be the tuning file", help)
    return text
