"""Layers the settings of a session. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from policy_engine.types.declarations import CPU, Settings
from policy_engine.types.plan import BASELINE, Candidate

LEVEL = "graph_optimization_level"
THREADS = "intra_op_num_threads"
THREADS_VARIABLE = "ORT_INTRA_OP_NUM_THREADS"  # ORT reads it where no count is set
BUFFER_REUSE = "enable_mem_reuse"
DISABLED_PASSES = "optimization.disable_specified_optimizers"
EXACT_INT8 = "session.x64quantprecision"
NO_SPINNING = {"session.intra_op.allow_spinning": "0"}
STOP_SPINNING = {"session.force_spinning_stop": "1"}  # they spin during a run, and not after it
_SECTIONS = ("options", "session", "config")
_LIMITS = ("thread", "spin", "arena", "mem_pattern", "prepacking")  # in the names of such settings
_THREADING = ("thread", "spin", "block_base")


def layer(*layers: Settings) -> Settings:
    """Return the settings of all the layers. Later ones win."""
    return Settings(
        options={key: value for settings in layers for key, value in settings.options.items()},
        session={key: value for settings in layers for key, value in settings.session.items()},
        config={key: value for settings in layers for key, value in settings.config.items()},
    )


def without(settings: Settings, usual: Settings) -> Settings:
    """Return the settings that differ from the usual ones."""
    return Settings(
        **{
            name: {key: value for key, value in own.items() if getattr(usual, name).get(key) != value}
            for name, own in asdict(settings).items()
        }
    )


def overlaps(one: Settings, other: Settings) -> bool:
    return any(getattr(one, name).keys() & getattr(other, name).keys() for name in _SECTIONS)


def is_about_resources(settings: Settings) -> bool:
    """Return whether it changes only threads, spinning or memory, and so no arithmetic."""
    names = (name for section in asdict(settings).values() for name in section)
    return all(any(word in name for word in _LIMITS) for name in names)


def is_about_threads(settings: Settings) -> bool:
    return without_threads(settings) == Settings()


def without_threads(settings: Settings) -> Settings:
    """Return the settings that suit any number of cores."""
    return Settings(
        **{
            name: {key: value for key, value in own.items() if not any(word in key for word in _THREADING)}
            for name, own in asdict(settings).items()
        }
    )


def fallback_for(candidates: Sequence[Candidate]) -> Candidate:
    """Return the baseline, within the thread and memory limits of the rule's first CPU candidate."""
    own = next((candidate for candidate in candidates if candidate.provider == CPU), BASELINE)

    def limits(section: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in section.items() if any(word in key for word in _LIMITS)}

    return BASELINE._replace(session=limits(own.session), config=limits(own.config))


def describe(settings: Settings) -> str:
    return ", ".join(
        f"{key}={str(value).lower() if isinstance(value, bool) else value}"
        for section in asdict(settings).values()
        for key, value in section.items()
    )
