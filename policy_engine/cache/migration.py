"""Brings a stored record of format 1 to format 2. Pure."""

from typing import Any

_FIRST_REWRITES = ("hard-swish", "fold-affine", "affine-as-conv", "conv-2d", "widen-conv")
_FIRST_LOSSY_TRANSFORMS = ("fp16", "int8", "int8-static")
_PLUGIN_VERSION = "version of transform "
# Format 1 kept these facts only in its sentences.
_GUESSED = "Input sizes were guessed"
_NON_FINITE = "The model gives NaN or infinity"
_AMPLIFIES = "The model amplifies rounding"
_RANDOM = "The model's output is random"  # which may have been a race
_TIMES = ("latency_ms", "p95_ms", "cpu_time_ms")
_MOVES_ANSWERS = ("session.disable_quant_qdq", "graph_optimization_level")


def migrate_record(old: dict[str, Any]) -> dict[str, Any]:
    """Return the content of format 2. A choice other than ORT's default is marked as never confirmed."""
    notes, warnings, trials = old["notes"], old.get("warnings", []), old["trials"]
    workaround = old.get("correction") or {}
    winner = next((trial for trial in trials if trial["status"] == "chosen"), None)
    is_plain = winner and winner["provider"] == "cpu" and winner["cost"] == 1
    is_default = not winner or (is_plain and not (winner["variant"] or winner.get("transforms")))
    compiled = old.get("compiled")
    versions = _transform_versions(old)
    trials = [_for_one_run(trial, len(old["key"]["input shapes"])) for trial in trials]
    if any(note.startswith(_AMPLIFIES) for note in notes):
        # Such a model's answers were allowed to move, so nothing that tuning changed may go on serving.
        trials = [_without_moved_answers(trial) for trial in trials]
        compiled = compiled if is_default else None
        versions |= {name: "unchecked" for name in _FIRST_REWRITES if name in versions}
    return old | {
        "key": {part: value for part, value in old["key"].items() if not part.startswith(_PLUGIN_VERSION)},
        "trials": trials,
        "compiled": compiled,
        "rank": "guessed" if old["guessed"] else "seeded" if old["seeded"] else "real",
        "notes": [note for note in notes if not note.startswith(_GUESSED)],
        "guess": next((note for note in notes if note.startswith(_GUESSED)), None),
        "workaround": workaround,
        "workaround_reasons": [warning for warning in warnings if not warning.startswith(_NON_FINITE)],
        "warnings": [warning for warning in warnings if warning.startswith(_NON_FINITE)],
        "transforms": versions,
        "confirmed": bool(is_default) and not any(note.startswith(_RANDOM) for note in notes),
    }


def _transform_versions(old: dict[str, Any]) -> dict[str, str]:
    built_in = (*_FIRST_LOSSY_TRANSFORMS, *(_FIRST_REWRITES if old.get("tried_rewrites") else ()))
    return dict.fromkeys(built_in, "1") | {
        part.removeprefix(_PLUGIN_VERSION): f"1/{version}"
        for part, version in old["key"].items()
        if part.startswith(_PLUGIN_VERSION)
    }


def _for_one_run(trial: dict[str, Any], samples: int) -> dict[str, Any]:
    """Format 1 added up the times of a few samples. Its first release timed every sample, with no weights."""
    timed = trial.get("by_shape", [])
    total = round(sum(sample["weight"] for sample in timed), 3) or samples

    def divided(figures: dict[str, Any]) -> dict[str, Any]:
        return figures | {name: figures[name] / total for name in _TIMES if figures.get(name)}

    return divided(trial) | {
        "quantiles_ms": [time / total for time in trial.get("quantiles_ms", [])],
        "by_shape": [sample | {"weight": sample["weight"] / total} for sample in timed],
        "unrewritten": trial.get("unrewritten") and divided(trial["unrewritten"]),
    }


def _without_moved_answers(trial: dict[str, Any]) -> dict[str, Any]:
    if trial.get("unrewritten"):
        trial = trial | {"unrewritten": _without_moved_answers(trial["unrewritten"])}
    if not any(setting in trial["variant"] for setting in _MOVES_ANSWERS):
        return trial
    return trial | {"variant": "", "settings": {}, "cost": 1.0, "speedup": 1.0}
