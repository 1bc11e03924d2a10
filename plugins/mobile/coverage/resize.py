"""What NNAPI and XNNPACK both ask of a Resize."""

from .values import Node

COORDINATES = ("asymmetric", "half_pixel", "align_corners")  # what both take for a linear one


def coordinates(node: Node) -> str:
    default = "half_pixel" if node.version > 10 else "asymmetric"
    return str(node.attributes.get("coordinate_transformation_mode", default))


def is_plain(node: Node) -> bool:
    """Return whether it uses no newer attribute.

    Where scales make a side smaller, they must divide it evenly. Sizes need not.
    """
    sides = zip(node.first.shape or (), node.outputs[0].shape or (), strict=False)
    scales = node.numbers(2 if node.version > 10 else 1) or ()
    return (
        node.has_constant(2, 3)
        and (node.version > 10 or node.has_constant(1))
        and node.is_default(exclude_outside=0, antialias=0, axes=[], keep_aspect_ratio_policy="stretch")
        and all(
            scale >= 1 or (old and new and old % new == 0)
            for scale, (old, new) in zip(scales, sides, strict=False)
        )
    )
