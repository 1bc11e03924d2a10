"""The inputs that trials run on: the caller's, checked against the model, or seeded ones."""

import os
import pickle
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from policy_engine.cache.records import Rank
from policy_engine.errors import ModelError
from policy_engine.types.model_info import ModelInfo, Tensor

Feed = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]
MAX_SEEDED_ELEMENTS = 2**30
ASK_FOR_INPUTS = "pass real `inputs` (--inputs F.npz), or their `shapes` (--shape name=1,3,224,224)"
NUMERIC = (
    "float16",
    "float32",
    "float64",
    "bool",
    *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
)


class UnusableInputs(ModelError):
    """Trials have nothing to run the model on, through no mistake of the caller's."""


class Workload(NamedTuple):
    """What a model is measured on."""

    feeds: list[Feed] | None  # None: seeded from the shapes when a trial needs them
    shapes: list[Shapes]  # one for each feed
    expected: list[Feed] | None
    guessed: tuple[str, ...]  # inputs whose sizes were guessed
    given: bool  # the caller said what it sends
    weights: list[float] | None = None  # each feed's share of the traffic

    @property
    def rank(self) -> Rank:
        return Rank.REAL if self.feeds else Rank.GUESSED if self.guessed else Rank.SEEDED


def read_workload(info: ModelInfo, inputs: Any, shapes: Any, expected: Any, weights: Any = None) -> Workload:
    if inputs is None:
        if weights is not None:
            raise ModelError("`weights` needs `inputs`, with one sample for each weight")
        if expected is not None:
            raise ModelError("`expected` needs the `inputs` that produce it")
        sizes, guessed = _resolve_shapes(info, shapes or {})
        return Workload(None, [sizes], None, guessed, given=bool(shapes))
    if shapes:
        raise ModelError(
            "both `inputs` and `shapes` were given", "`shapes` is for seeded inputs: leave one out"
        )
    listed = _list_samples(inputs)
    if not listed:
        raise ModelError("`inputs` is an empty list", "pass one feed dict at least, or None")
    feeds = [_check_feed(info, _as_mapping(sample, "inputs")) for sample in listed]
    return Workload(
        feeds,
        [{name: getattr(value, "shape", ()) for name, value in feed.items()} for feed in feeds],
        None if expected is None else _read_expected(info, expected, len(feeds)),
        guessed=(),
        given=True,
        weights=None if weights is None else _read_weights(weights, len(feeds)),
    )


def feeds_for_trials(info: ModelInfo, workload: Workload) -> list[Feed]:
    """Return the caller's feeds, or a seeded one. Raises UnusableInputs where trials can have neither."""
    for tensor in (*info.inputs, *info.outputs):
        if tensor.dtype not in (*NUMERIC, "string", "sequence", "map", "optional", "unknown"):
            raise UnusableInputs(f"trials cannot pass {tensor.name!r}, since numpy has no {tensor.dtype}")
    for name, shape in () if workload.feeds else workload.shapes[0].items():
        if np.prod(shape, dtype=object) > MAX_SEEDED_ELEMENTS:
            message = f"a seeded {name!r} of shape {list(shape)} would be over 2^30 elements"
            raise ModelError(message) if workload.given else UnusableInputs(message, ASK_FOR_INPUTS)
    return workload.feeds or [seed_feed(info, workload.shapes[0])]


def seed_feed(info: ModelInfo, shapes: Shapes) -> Feed:
    random = np.random.default_rng(0)
    in_order = [shapes.get(tensor.name, ()) for tensor in info.inputs]
    length = next((shape[1] for shape in in_order if len(shape) > 1), 1)
    feed: Feed = {}
    for tensor in info.inputs:
        if tensor.dtype == "optional":
            continue
        if tensor.name not in shapes or tensor.dtype not in (*NUMERIC, "string"):
            raise UnusableInputs(f"cannot make up a value for the input {tensor.name!r}", ASK_FOR_INPUTS)
        shape = shapes[tensor.name]
        count = np.prod(shape, dtype=object)
        if tensor.dtype == "string":
            feed[tensor.name] = np.full(shape, "text", dtype=object)
        elif tensor.dtype.startswith("float"):
            feed[tensor.name] = np.asarray(random.random(shape, dtype=np.float32), dtype=tensor.dtype)
        elif count <= 4:
            # A few integers are lengths or switches, where 0 often means "nothing to do".
            feed[tensor.name] = np.full(shape, length if "len" in tensor.name.lower() else 1).astype(
                tensor.dtype
            )
        else:
            # Wide integers are indices and masks, and only 0 and 1 are valid for all of them.
            feed[tensor.name] = random.integers(256 if tensor.dtype == "uint8" else 2, size=shape).astype(
                tensor.dtype
            )
    return feed


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def is_empty(feed: Mapping[str, Any]) -> bool:
    """Return whether any of its tensors has no element."""
    return any(getattr(value, "size", 1) == 0 for value in feed.values())


def fingerprint(feed: Mapping[Any, Any]) -> tuple[int, ...]:
    """Return what two feeds share if their values are the same."""
    values = (feed[name] for name in sorted(feed))
    return tuple(zlib.crc32(value.tobytes() if _is_plain(value) else pickle.dumps(value)) for value in values)


def _is_plain(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind != "O"


def show_shapes(shapes: Mapping[str, Sequence[int]]) -> str:
    return ", ".join(f"{name}={list(shape)}" for name, shape in shapes.items())


def save_sample(path: str | os.PathLike[str], arrays: Mapping[str, Any]) -> None:
    """Write an .npz file. `numpy.savez` would take some names as its own keywords."""
    import zipfile

    with zipfile.ZipFile(path, "w") as archive:
        for name, value in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, value.astype(str) if value.dtype == object else value)


def _list_samples(given: Any) -> list[Any]:
    """Return one entry for each sample. A folder stands for its .npz files, in the order of their names."""
    samples: list[Any] = []
    for sample in given if isinstance(given, list | tuple) else [given]:
        if not (isinstance(sample, str | os.PathLike) and os.path.isdir(sample)):
            samples.append(sample)
        elif names := sorted(name for name in os.listdir(sample) if re.fullmatch(r"[^.].*\.npz", name, re.I)):
            samples += [os.path.join(sample, name) for name in names]
        else:
            import glob

            inner = sorted({os.path.dirname(path) for path in glob.glob("*/*.npz", root_dir=sample)})
            repair = (
                f"name one of its folders: {', '.join(inner)}" if inner else "use numpy.savez for each sample"
            )
            raise ModelError(f"the folder {sample} has no .npz file", repair)
    return samples


def _read_weights(weights: Any, count: int) -> list[float]:
    try:
        shares = np.asarray(weights, dtype=float)
    except (TypeError, ValueError):
        raise ModelError(f"`weights` must be a list of numbers, not {weights!r}") from None
    if shares.shape != (count,):
        raise ModelError(
            f"`weights` has {shares.size} entries for {count} feeds", "give a list with one for each"
        )
    if not ((shares >= 0).all() and 0 < shares.sum() < np.inf):
        raise ModelError("`weights` must be finite, not negative, and not all zero")
    return [float(f"{share:.6g}") for share in shares / shares.sum()]


def _as_mapping(given: Any, what: str) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    if not isinstance(given, str | os.PathLike):
        raise ModelError(
            f"`{what}` must be a dict by name, a list of them or an .npz path, not {type(given)}"
        )
    try:
        with np.load(given, allow_pickle=False) as archive:
            return dict(archive)
    except OSError as error:
        raise ModelError(f"cannot read {given}: {error.strerror or error}") from error
    except Exception as error:
        raise ModelError(
            f"{given} is not an .npz archive of plain arrays", "write it with numpy.savez(path, name=array)"
        ) from error


def _check_names(given: Iterable[str], known: Mapping[str, Tensor], what: str) -> None:
    for name in given:
        if name not in known:
            raise ModelError(f"the model has no {what} {name!r}", f"its {what}s are: {', '.join(known)}")


def _check_feed(info: ModelInfo, given: Mapping[str, Any]) -> Feed:
    known = {tensor.name: tensor for tensor in (*info.inputs, *info.optional_inputs)}
    _check_names(given, known, "input")
    missing = [
        tensor.name for tensor in info.inputs if tensor.name not in given and tensor.dtype != "optional"
    ]
    if missing:
        raise ModelError(f"`inputs` lacks {', '.join(map(repr, missing))}", "feed every input of the model")
    return {name: _check_value(known[name], given[name]) for name in sorted(given)}


def _check_value(tensor: Tensor, value: Any) -> Any:
    if tensor.dtype not in (*NUMERIC, "string"):
        return _without_ort_values(value)
    if hasattr(value, "numpy"):  # an OrtValue
        value = value.numpy()
    try:
        # Like ORT, read plain Python values as the model's type, and hold arrays to their own.
        plain = tensor.dtype != "string" and not hasattr(value, "dtype")
        array = np.asarray(value, dtype=tensor.dtype if plain else None)
    except (TypeError, ValueError, OverflowError) as error:
        raise ModelError(f"the input {tensor.name!r} is not an array of {tensor.dtype}: {error}") from error
    if not (array.dtype.kind in "OSU" if tensor.dtype == "string" else array.dtype == tensor.dtype):
        raise ModelError(
            f"the input {tensor.name!r} is {array.dtype}, and the model takes {tensor.dtype}",
            f"convert it with .astype({tensor.dtype.replace('string', 'str')!r})",
        )
    _check_shape(tensor, array.shape)
    return array


def _without_ort_values(value: Any) -> Any:
    """Return a value that can cross to a trial, or None for a tensor that numpy cannot hold."""
    if isinstance(value, list):
        return [_without_ort_values(item) for item in value]
    try:
        return value.numpy() if hasattr(value, "numpy") else value
    except Exception:
        return None


def _check_shape(tensor: Tensor, shape: tuple[int, ...]) -> None:
    declared = tensor.shape
    if not declared:  # ORT takes any shape for a scalar
        return
    fits = len(shape) == len(declared) and all(
        not isinstance(want, int) or want == size for want, size in zip(declared, shape, strict=True)
    )
    if not fits:
        wanted = ", ".join("?" if size is None else str(size) for size in declared)
        raise ModelError(f"the input {tensor.name!r} has shape {list(shape)}, and the model takes [{wanted}]")


def _resolve_shapes(info: ModelInfo, given: Any) -> tuple[Shapes, tuple[str, ...]]:
    known = {tensor.name: tensor for tensor in info.inputs}
    if not isinstance(given, Mapping):
        raise ModelError("`shapes` must be a dict by input name", "for example {'x': [1, 3, 224, 224]}")
    _check_names(given, known, "input")
    shapes: Shapes = {}
    named: dict[str, int] = {}
    for name, sizes in given.items():
        if not isinstance(sizes, Iterable) or not all(
            isinstance(n, int | np.integer) and n >= 0 for n in sizes
        ):
            raise ModelError(f"the shape of {name!r} must be a list of whole numbers, not {sizes!r}")
        shapes[name] = tuple(map(int, sizes))
        _check_shape(known[name], shapes[name])
        named |= {
            dim: size
            for dim, size in zip(known[name].shape or (), shapes[name], strict=False)
            if isinstance(dim, str) and dim != "?"
        }
    guessed = []
    for tensor in info.inputs:
        if tensor.name in shapes or tensor.shape is None:
            continue
        dims = [named.get(dim, dim) if isinstance(dim, str) else dim for dim in tensor.shape]
        if not all(isinstance(dim, int) for dim in dims):
            guessed.append(tensor.name)
        shapes[tensor.name] = tuple(
            dim if isinstance(dim, int) else _guess(dim, axis, dims) for axis, dim in enumerate(dims)
        )
    return dict(sorted(shapes.items())), tuple(guessed)


def _guess(name: str | None, axis: int, dims: Sequence[int | str | None]) -> int:
    name = (name or "").lower()
    if axis == 0 or "batch" in name:
        return 1
    if len(dims) != 4:
        return 64
    channels_last = dims[3] in (1, 3)
    return 3 if "channel" in name or (axis == 1 and not channels_last and "seq" not in name) else 224


def _read_expected(info: ModelInfo, expected: Any, count: int) -> list[Feed]:
    """For each feed: a dict by output name, an .npz path, or the list that `session.run(None, feed)` gave."""
    known = {tensor.name: tensor for tensor in info.outputs}
    if isinstance(expected, str | os.PathLike):
        expected = _list_samples(expected)
    per_feed = isinstance(expected, list | tuple) and (
        count > 1 or (len(expected) == 1 and isinstance(expected[0], Mapping | list | str | os.PathLike))
    )
    listed = expected if per_feed else [expected]
    if len(listed) != count:
        raise ModelError(f"`expected` has {len(listed)} entries for {count} feeds")
    result = []
    for answer in listed:
        if isinstance(answer, list | tuple):
            if len(answer) != len(known):
                raise ModelError(f"`expected` lists {len(answer)} outputs, and the model has {len(known)}")
            answer = dict(zip(known, answer, strict=True))
        outputs = _as_mapping(answer, "expected")
        _check_names(outputs, known, "output")
        result.append({name: _as_output(known[name], value) for name, value in outputs.items()})
    return result


def _as_output(tensor: Tensor, value: Any) -> Any:
    if tensor.dtype not in NUMERIC:
        return value
    try:
        # References often come from another framework, in float64.
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(tensor.dtype, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise ModelError(f"the expected {tensor.name!r} is not an array of {tensor.dtype}") from error
    kept = np.isfinite(array) == np.isfinite(value) if array.dtype.kind == "f" else array == value
    if not np.all(kept):
        raise ModelError(
            f"the expected {tensor.name!r} has values that the model's {tensor.dtype} output cannot hold",
            "the model cannot give this answer: keep that output in a wider type",
        )
    if tensor.shape and array.ndim != len(tensor.shape):
        raise ModelError(
            f"the expected {tensor.name!r} has shape {list(array.shape)}, "
            f"and the model gives {len(tensor.shape)} dimensions"
        )
    return array
