"""The order in which transforms are applied. Pure."""

from collections.abc import Callable, Sequence

from policy_engine.types.declarations import Rewrite, Transform

_MOST_ROUNDS = 8


def apply_in_order(transforms: Sequence[Transform], apply: Callable[[Transform], int]) -> list[str]:
    """Apply the passes on onnx-ir until none matches, and then each other transform once.

    Return the names of those that changed the model.
    """
    passes, changed = [transform for transform in transforms if isinstance(transform, Rewrite)], set()
    for _ in range(_MOST_ROUNDS):
        matched = {transform.name for transform in passes if apply(transform)}
        changed |= matched
        if not matched:
            break
    changed |= {transform.name for transform in transforms if transform not in passes and apply(transform)}
    return [transform.name for transform in transforms if transform.name in changed]
