"""Which positions of a model's outputs are padding, as its attention mask tells. Pure."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from policy_engine.types.model_info import ModelInfo, Tensor

# In these, 1 shows a token. A `padding_mask` has it the other way, and an encoder's is for other tokens.
MASK_NAMES = ("attention_mask", "attn_mask", "input_mask", "mask")
_MASK = re.compile(rf"(serving_default_)?({'|'.join(MASK_NAMES)})([.:]\d+)?", re.I)


def attention_mask(info: ModelInfo) -> Tensor | None:
    """Return the input that tells real tokens from padding."""
    named = (tensor for tensor in info.inputs if _MASK.fullmatch(tensor.name))
    return next((tensor for tensor in named if tensor.shape is None or len(tensor.shape) == 2), None)


def outputs_by_token(info: ModelInfo) -> list[str]:
    """Return the outputs whose first two sizes have the names of the mask's."""
    mask = attention_mask(info)
    sizes = mask and mask.shape and isinstance(mask.shape[1], str) and mask.shape
    return [output.name for output in info.outputs if sizes and (output.shape or ())[:2] == sizes]


def shown_positions(info: ModelInfo, feed: Mapping[str, Any], outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return which positions are real tokens, for each output that has a value for every token."""
    mask = attention_mask(info)
    flags = mask and feed.get(mask.name)
    if not (mask and isinstance(flags, np.ndarray) and flags.ndim == 2 and np.isin(flags, (0, 1)).all()):
        return {}
    shown = (flags != 0) | ~flags.any(axis=1, keepdims=True)  # a mask that shows nothing hides nothing
    return {
        output.name: shown
        for output in info.outputs
        if getattr(outputs.get(output.name), "shape", ())[:2] == shown.shape and _is_by_token(output, mask)
    }


def _is_by_token(output: Tensor, mask: Tensor) -> bool:
    """Tell tokens from an embedding's width or a number of classes, which may equal a length by chance."""
    if not output.shape or len(output.shape) < 2 or not mask.shape:
        return True
    length = output.shape[1]
    if isinstance(length, int):
        return len(output.shape) > 2 and length == mask.shape[1]
    return len(output.shape) > 2 or length == mask.shape[1]
