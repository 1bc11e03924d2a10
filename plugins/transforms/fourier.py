"""Computes Fourier transforms as products with their basis, which ORT is faster at."""

from typing import Any

import numpy as np
import onnx_ir as ir

from policy_engine.plugin import Profiler

from . import guards
from .editing import Builder
from .reading import floats, inputs_of, integers, is_float, optional_input, sizes_of
from .timed import Site, replace_where_faster

_LONGEST = 2048  # points; the basis grows with their square


def fourier_as_matmul(model: ir.Model, profiler: Profiler) -> int:
    short_time = replace_where_faster(model, profiler, _short_time_transform, "STFT")
    return short_time + replace_where_faster(model, profiler, _transform, "DFT")


def _short_time_transform(node: ir.Node) -> Site | None:
    x, step, length = inputs_of(node)[0], integers(node, 1), integers(node, 3)
    window = floats(optional_input(node, 2))
    if not optional_input(node, 2) and length and 0 < length[0] <= _LONGEST:
        window = np.ones(length[0], np.float32)
    is_real = len(sizes_of(x)) == 2 or sizes_of(x)[2:] == (1,)
    if not (is_float(x) and is_real and step) or window is None or len(window) > _LONGEST:
        return None

    def fast(op: Builder) -> ir.Value:
        basis = _basis(len(window), len(window), node.attributes.get_int("onesided", 1), inverse=0)[:, 0]
        kernel = basis.reshape(len(window), 1, -1).T * window
        spectra = op.Conv(op.Reshape(x, [0, 1, -1]), kernel, strides=step)
        return op.Reshape(op.Transpose(spectra, perm=[0, 2, 1]), [0, 0, -1, 2])

    def guarded(op: Builder) -> ir.Value:
        has_frames = [op.Greater(op.size(x, 1), len(window) - 1), *guards.has_at_least(op, x, 1)]
        return guards.if_finite(node, fast, op, has_frames)

    return Site([node], lambda _: {"Conv": guarded})


def _transform(node: ir.Node) -> Site | None:
    x, sizes = inputs_of(node)[0], sizes_of(node.inputs[0])
    # It is an attribute, which ORT always states, until it becomes an input.
    axis = integers(node, 2) if optional_input(node, 2) else [node.attributes.get_int("axis", -2)]
    if not (is_float(x) and axis and sizes[-1:] in ((1,), (2,))) or not isinstance(
        length := sizes[axis[0]], int
    ):
        return None
    points = integers(node, 1) if optional_input(node, 1) else [length]
    inverse, onesided = (node.attributes.get_int(name, 0) for name in ("inverse", "onesided"))
    if not points or max(length, *points) > _LONGEST or (onesided and (inverse or sizes[-1] == 2)):
        return None

    def fast(op: Builder) -> ir.Value:
        basis, last = _basis(length, points[0], onesided, inverse)[:, : sizes[-1]], len(sizes) - 1
        order = [
            *(index for index in range(last) if index != axis[0] % len(sizes)),
            axis[0] % len(sizes),
            last,
        ]
        rows = op.Reshape(op.Transpose(x, perm=order), [0] * (last - 1) + [-1])
        spectra = op.MatMul(rows, basis.reshape(-1, 2 * basis.shape[2]))
        return op.Transpose(op.Reshape(spectra, [0] * (last - 1) + [-1, 2]), perm=np.argsort(order).tolist())

    return Site(
        [node],
        lambda _: {"MatMul": lambda op: guards.if_finite(node, fast, op, guards.has_at_least(op, x, 1))},
    )


def _basis(length: int, points: int, onesided: int, inverse: int) -> Any:
    """Return what each sample adds to the spectrum: by sample, its part, bin, and the bin's part."""
    spectra = (np.fft.ifft if inverse else np.fft.fft)(np.eye(length), points)
    spectra = spectra[:, : points // 2 + 1] if onesided else spectra
    both = np.stack([spectra, 1j * spectra], axis=1)
    return np.stack([both.real, both.imag], axis=-1)
