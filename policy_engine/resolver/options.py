"""An engine's arguments, with environment variables standing in for those left out."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from policy_engine.errors import PolicyEngineError
from policy_engine.policy.values import label_fact, trim
from policy_engine.runtime.settings import THREADS_VARIABLE

DEFAULT_CACHE_SIZE = 10 * 2**30
PathArgument = str | os.PathLike[str]
LEARNING = "_ORT_POLICY_LEARN"  # the variable that names the folder in which `learn` collects sessions
_BOOLEANS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


class Options(NamedTuple):
    """An engine's settings."""

    policy: str
    cache_dirs: tuple[str, ...]
    workers: int
    device: int
    labels: dict[str, str]  # as facts: label.<name>
    cached_only: bool
    force: str | None
    cache_size: int
    store_bytes: bool  # a model that is given as bytes may be written to disk
    most_threads: int | None  # ORT's own limit, which an explicit count would override


def read_options(
    policy: PathArgument | None = None,
    cache_dir: PathArgument | Sequence[PathArgument] | None = None,
    workers: int | None = None,
    device: int | None = None,
    labels: Mapping[str, object] | None = None,
    cached_only: bool | None = None,
    default_policy: PathArgument | None = None,
) -> Options:
    _check_type("default_policy", default_policy, (str, os.PathLike), "a path")
    _check_type("policy", policy, (str, os.PathLike), "a path")
    _check_type("labels", labels, (Mapping,), "a dict")
    _check_type("cached_only", cached_only, (int,), "True or False")
    most_threads = os.environ.get(THREADS_VARIABLE, "").strip()
    return Options(
        policy=os.fspath(
            policy if policy is not None else _variable("") or default_policy or "builtin:default"
        ),
        cache_dirs=_cache_dirs(cache_dir),
        workers=_count("workers", workers, least=1),
        device=_count("device", device, least=0),
        labels=_labels(labels),
        cached_only=_switch("_CACHED_ONLY") if cached_only is None else cached_only,
        force=_variable("_FORCE") or None,
        cache_size=_cache_size(),
        store_bytes=_switch("_STORE_BYTES"),
        most_threads=int(most_threads) if most_threads.isdecimal() else None,
    )


def _check_type(name: str, value: object, types: tuple[type, ...], wanted: str) -> None:
    if value is not None and not isinstance(value, types):
        raise PolicyEngineError(f"{name} must be {wanted}, not {type(value).__name__}")


def _variable(suffix: str) -> str:
    return os.environ.get("ORT_POLICY" + suffix, "").strip()


def _cache_dirs(given: PathArgument | Sequence[PathArgument] | None) -> tuple[str, ...]:
    folders: Sequence[PathArgument]
    if given is None:
        folders = [
            folder for folder in _variable("_CACHE_DIR").split(os.pathsep) if folder
        ] or _default_cache()
    else:
        folders = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    if not all(isinstance(folder, str | os.PathLike) and os.fspath(folder) for folder in folders):
        raise PolicyEngineError(f"cache_dir must be a path or a list of paths, not {given!r}")
    return tuple(os.path.abspath(os.path.expanduser(folder)) for folder in folders)


def _default_cache() -> list[str]:
    import platformdirs

    try:
        folder = platformdirs.user_cache_dir("ort-policy", appauthor=False)
    except RuntimeError:  # no home folder
        return []
    return [folder] if os.path.isabs(folder) else []


def _cache_size() -> int:
    if not (text := _variable("_CACHE_SIZE")):
        return DEFAULT_CACHE_SIZE
    from policy_engine.policy.parser import scalars
    from policy_engine.policy.problems import Invalid

    try:
        return scalars.size(text)
    except Invalid as error:
        raise PolicyEngineError(f"ORT_POLICY_CACHE_SIZE: {error.message}", error.help) from None


def _count(name: str, given: int | None, least: int) -> int:
    text = str(given) if given is not None else _variable(f"_{name.upper()}") or str(least)
    if not text.isdecimal() or int(text) < least:
        origin = name if given is not None else f"ORT_POLICY_{name.upper()}"
        raise PolicyEngineError(f"{origin} must be a whole number of at least {least}, not {text!r}")
    return int(text)


def _switch(suffix: str) -> bool:
    text = _variable(suffix) or "0"
    if text.lower() not in _BOOLEANS:
        raise PolicyEngineError(f"ORT_POLICY{suffix} must be 1 or 0, not {text!r}")
    return _BOOLEANS[text.lower()]


def _labels(given: Mapping[str, object] | None) -> dict[str, str]:
    if given is None:
        pairs = [entry.partition("=") for entry in _variable("_LABELS").split(",") if trim(entry)]
        for name, equals, _ in pairs:
            if not equals or not trim(name):
                raise PolicyEngineError(
                    f"ORT_POLICY_LABELS has an entry that is not name=value: {name + equals!r}",
                    "write it as tier=edge,pool=gpu",
                )
        given = {name: value for name, _, value in pairs}
    return {label_fact(name): trim(str(value)) for name, value in given.items()}
