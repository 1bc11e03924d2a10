"""The built-in transforms."""

from collections.abc import Iterator

from policy_engine.plugin import PHONE, Rewrite, Target

from .shared import built_in, table

_TARGETS = {"the CPU": "cpu", "other providers": "cuda", "`export`": PHONE}


def parts() -> Iterator[str]:
    transforms = built_in().transforms.values()
    yield "# Rewrites"
    yield (
        "[Exact rewrites](../tuning.md#rewrites) are tried by default, and applied in this order.\n"
        "[The benchmark](../../benchmarks/README.md#rewrites) has what each one gains."
    )
    rewrites = (one for one in transforms if isinstance(one, Rewrite))
    rows = ((f"`{one.name}`", one.group, _targets(one), one.doc) for one in rewrites)
    yield table(("Rewrite", "Group", "For", "What it does"), rows)
    yield "## Lossy transforms"
    yield "One of these runs only where [a candidate names it](../accuracy.md)."
    lossy = ((f"`{one.name}`", one.doc) for one in transforms if not one.exact)
    yield table(("Transform", "What it does"), lossy)


def _targets(rewrite: Rewrite) -> str:
    return ", ".join(
        name
        for name, provider in _TARGETS.items()
        if rewrite.suits(Target(provider, {}, ignores_padding=True))
    )
