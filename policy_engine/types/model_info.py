"""What a model's graph says about it."""

from typing import NamedTuple

RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial", "Sampling")
_QUANTIZED_OPERATORS = ("uantize", "QLinear", "Integer", "NBits", "QGemm")


class Tensor(NamedTuple):
    """An input or output of a model."""

    name: str
    dtype: str  # numpy's name, or "string"; for other values their kind, such as "sequence"
    # An open size is its name or None. The whole shape is None where the rank is open.
    shape: tuple[int | str | None, ...] | None

    @property
    def is_open(self) -> bool:
        """Whether it is a tensor that takes more than one shape."""
        kind_is_tensor = self.dtype not in ("sequence", "map", "optional", "sparse_tensor", "unknown")
        return kind_is_tensor and (self.shape is None or not all(isinstance(dim, int) for dim in self.shape))


class ModelInfo(NamedTuple):
    """What a model's graph says about it."""

    size: int  # bytes, external data included
    ops: tuple[str, ...]  # operator types, in subgraphs and functions too
    dtypes: tuple[str, ...]  # of its inputs, outputs and weights
    inputs: tuple[Tensor, ...]  # those that a caller must feed
    optional_inputs: tuple[Tensor, ...]  # those with a default
    outputs: tuple[Tensor, ...]
    external_files: tuple[str, ...]  # relative to the model's folder
    ort_format: bool = False  # an .ort file, which is optimized already and cannot be rewritten
    drops_out: bool = False  # it has a Dropout that may be in training mode

    @property
    def is_random(self) -> bool:
        """Whether it has an operator that draws random numbers."""
        return self.drops_out or any(op.startswith(RANDOM_OPERATORS) for op in self.ops)

    @property
    def is_quantized(self) -> bool:
        return any(word in op for op in self.ops for word in _QUANTIZED_OPERATORS)
