"""The file that `doctor --report` writes: what providers did here, and nothing private."""

import getpass
import os
import re
import socket
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx

from policy_engine.errors import PolicyEngineError
from policy_engine.registry.plugins import Registry
from policy_engine.resolver.options import read_options
from policy_engine.resolver.request import Request
from policy_engine.resolver.resolver import Resolver
from policy_engine.version import VERSION

FORMAT = 1
_HEADER = '<ir_version: 9, opset_import: ["": 17]>'
# By name: the graph, and the shape of each weight. Shapes are fixed, since NPUs take no others.
_MODELS: dict[str, tuple[str, dict[str, tuple[int, ...]]]] = {
    "convolution": (
        """(float[1,16,64,64] x) => (float[1,32,1,1] y) {
            a = Conv<pads=[1,1,1,1]>(x, w)  b = Relu(a)
            c = Conv<pads=[1,1,1,1], group=32>(b, v)  d = Add(b, c)  y = GlobalAveragePool(d) }""",
        {"w": (32, 16, 3, 3), "v": (32, 1, 3, 3)},
    ),
    "attention": (
        """(float[1,64,256] x) => (float[1,64,256] y) {
            n = LayerNormalization(x, g)  q = MatMul(n, w)  k = Transpose<perm=[0,2,1]>(n)
            s = MatMul(q, k)  p = Softmax(s)  a = MatMul(p, n)  y = Add(x, a) }""",
        {"w": (256, 256), "g": (256,)},
    ),
    "perceptron": (
        """(float[8,512] x) => (float[8,64] y) {
            a = Gemm(x, w)  b = Sigmoid(a)  c = Gemm(b, v)  y = Softmax(c) }""",
        {"w": (512, 512), "v": (512, 64)},
    ),
}
# The folders of a POSIX or Windows path, whose names may have spaces. A file's own name is evidence.
_FOLDERS = r"(?<![\w/.])(?:file:/+|/|~/|[A-Za-z]:[\\/]+|\\\\+)(?:(?:[^\\/:'\"\n]|\b'\b)+[\\/]+)+"
# A system that somebody built is often named after them.
_FREE_TEXT = ("reason", "repair", "message", "help", "notes", "error", "os.version", "android.fingerprint")
_IDS = r"(?:GPU-|MIG-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<=hostname=)\S+"


def try_small_models(device: int, progress: Callable[[str], None]) -> Iterator[dict[str, Any]]:
    """Yield a decision for each small model, under the default policy and with an empty cache."""
    with tempfile.TemporaryDirectory() as cache, warnings.catch_warnings(action="ignore"):
        options = read_options(
            "builtin:default", cache_dir=cache, device=device, labels={}, cached_only=False
        )
        resolver = Resolver(options._replace(store_bytes=True))
        for name in _MODELS:
            progress(f"measuring the small model {name}")
            try:
                decision = resolver.resolve(Request(_small_model(name), name)).decision.to_dict()
            except PolicyEngineError as error:
                yield {"model": name, "error": error.message}
            else:
                yield {key: value for key, value in decision.items() if key != "facts"}


def evidence(
    checks: dict[str, Any],
    facts: dict[str, Any],
    models: list[dict[str, Any]],
    registry: Registry,
    serial: str,
) -> Any:
    """Return the file's content. Only built-in facts are in it, since other probes may read anything."""
    known = {name: value for name, value in facts.items() if name in registry.built_in_facts}
    host, home = socket.gethostname(), os.path.basename(os.path.expanduser("~"))
    private = sorted({host, host.partition(".")[0], _user(), home, serial} - {""}, key=len, reverse=True)
    return {
        "version": FORMAT,
        "ort_policy": VERSION,
        "facts": _without_private(known, private),
        "checks": _without_private(checks, private),
        "models": _without_private(models, private),
    }


def _without_private(data: Any, names: list[str], key: str = "") -> Any:
    """Return the data with folders, ids and these names taken out of its messages."""
    if isinstance(data, dict):
        return {name: _without_private(value, names, name) for name, value in data.items()}
    if isinstance(data, list):
        return [_without_private(item, names, key) for item in data]
    if not (isinstance(data, str) and key in _FREE_TEXT):
        return data
    named = (rf"(?<![^\W_]){re.escape(name)}(?![^\W_])" for name in names)  # also beside an underscore
    return re.sub("|".join([_IDS, *named]), "…", re.sub(_FOLDERS, "…/", data), flags=re.IGNORECASE)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""


def _small_model(name: str) -> bytes:
    graph, weights = _MODELS[name]
    model, random = onnx.parser.parse_model(f"{_HEADER} {name} {graph}"), np.random.default_rng(0)
    for weight, shape in weights.items():
        values = random.standard_normal(shape, np.float32) / 16
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, weight))
    return model.SerializeToString()
