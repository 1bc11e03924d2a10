"""Ways to correlate a tile with a kernel in fewer products than their sizes multiply to. Pure."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.floating]
_POINTS = (0, 1, -1, 2, -0.5, 0.5, -2)  # in the order that keeps rounding smallest


class Algorithm(NamedTuple):
    """The identity `correlate(tile, kernel) == to_outputs @ ((of_kernel @ kernel) * (of_tile @ tile))`."""

    of_tile: Matrix
    of_kernel: Matrix
    to_outputs: Matrix


@functools.cache
def toom_cook(tile: int, taps: int) -> Algorithm:
    """Multiplies polynomials by their values at a few points, and at infinity. In 2-D it is Winograd's."""

    def values(length: int) -> Matrix:
        return np.vstack([np.vander(_POINTS[: tile - 1], length, increasing=True), np.eye(length)[-1]])

    return Algorithm(np.linalg.inv(values(tile)).T, values(taps), values(tile - taps + 1).T)


@functools.cache
def fourier(tile: int, taps: int) -> Algorithm:
    """Multiplies real spectra, with three real products for each complex one. The tile's size is even."""

    def parts(spectra: NDArray[np.complex128]) -> Matrix:
        return np.vstack([spectra.real, spectra.imag[1:-1], (spectra.real + spectra.imag)[1:-1]])

    basis, bins = np.fft.rfft(np.eye(tile), axis=0), np.eye(tile // 2 + 1)
    inner = bins[:, 1:-1]
    # What each product adds to the spectrum: re = ac - bd, and im = (a + b)(c + d) - ac - bd.
    spectra = np.hstack([bins - 1j * np.diag(inner.sum(axis=1)), (-1 - 1j) * inner, 1j * inner])
    outputs = np.fft.irfft(spectra, tile, axis=0)[: tile - taps + 1]
    return Algorithm(parts(basis), parts(basis[:, :taps].conj()), outputs)


def nested(algorithms: list[Algorithm]) -> Algorithm:
    """Return the algorithm for several axes at once, on flattened tiles and kernels."""
    return Algorithm(*(functools.reduce(np.kron, matrices) for matrices in zip(*algorithms, strict=True)))
