"""Writes docs/reference.md from what the built-in plugins declare: `make docs`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from policy_engine.plugin import PHONE, Fact, Option, Provider, Rewrite, Target
from policy_engine.registry.installed import all_entry_points
from policy_engine.registry.plugins import Registry

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"


def render() -> str:
    built_in = [entry for entry in all_entry_points() if entry.built_in]
    facts, providers, transforms, _ = Registry(built_in).vocabulary
    parts = [
        "# Facts, transforms and options",
        "`make docs` writes this page from the plugins' declarations.",
        "## Facts",
        "A change of a keyed fact makes cached decisions stale. `label.<name>` is text that you supply.",
        _table(
            ("Fact", "Type", "Keyed", "Meaning"),
            (
                (f"`{name}`", "size" if fact.size else fact.type, "yes" if fact.keyed else "", fact.doc)
                for name, fact in sorted(facts.items())
            ),
        ),
        "### Known values",
        "`lint` warns of a value that no device can have, and gives the right spelling. "
        "A value that is not listed passes if it is well formed, and is not a misspelling of a listed one.",
        _table(
            ("Fact", "Known values", "Names that `lint` corrects"),
            (_spellings(fact) for _, fact in sorted(facts.items()) if fact.values or fact.aliases),
        ),
        "## Transforms",
        "[Exact rewrites](rewrites.md) are tried by default, and applied in this order.",
        _table(
            ("Rewrite", "Group", "For", "What it does"),
            (
                (f"`{one.name}`", one.group, _targets(one), one.doc)
                for one in transforms.values()
                if isinstance(one, Rewrite)
            ),
        ),
        "A lossy transform runs where a candidate names it.",
        _table(
            ("Transform", "What it does"),
            ((f"`{one.name}`", one.doc) for one in transforms.values() if not one.exact),
        ),
    ]
    for _, provider in sorted(providers.items()):
        parts += _provider(provider)
    return "\n\n".join(parts) + "\n"


def _targets(rewrite: Rewrite) -> str:
    targets = {"the CPU": "cpu", "other providers": "cuda", "`export`": PHONE}
    return ", ".join(
        name
        for name, provider in targets.items()
        if rewrite.suits(Target(provider, {}, ignores_padding=True))
    )


def _spellings(fact: Fact) -> tuple[str, str, str]:
    wrong: dict[str, list[str]] = defaultdict(list)
    for alias, value in fact.aliases.items():
        wrong[value].append(alias)
    corrected = "; ".join(f"{', '.join(aliases)} → `{value}`" for value, aliases in wrong.items())
    known = ", ".join(f"`{value}`" for value in fact.values)
    return f"`{fact.name}`", f"{known}, ..." if known and fact.form else known, corrected


def _provider(provider: Provider) -> Iterator[str]:
    yield f"## `{provider.name}`"
    session = ", ".join(f"`{name}: {str(value).lower()}`" for name, value in provider.session.items())
    sentences = [
        f"ORT calls it `{provider.ort_name}`.",
        provider.needs and f"It needs {provider.needs}.",
        provider.install and f"To get it: {provider.install}.",
        session and f"Its session gets {session}.",
        provider.static_shapes and "It takes only nodes with static shapes.",
        provider.one_run_at_a_time and "Its session locks, to allow one run at a time.",
        *(f"`{one}` conflicts with `{other}`." for one, other in provider.conflicts),
    ]
    yield "\n".join(sentence for sentence in sentences if sentence)
    alike: dict[Option, list[str]] = defaultdict(list)
    for name, option in provider.options.items():
        alike[option].append(f"`{name}`")
    if alike:
        rows = ((", ".join(names), *_option(option)) for option, names in alike.items())
        yield _table(("Option", "Takes", "Notes"), rows)
    if provider.flags:
        flags = ((f"`{name}`", str(flag.min_api_level), flag.doc) for name, flag in provider.flags.items())
        yield _table(("Flag", "From API", "Notes"), flags)


def _option(option: Option) -> tuple[str, str]:
    notes = [option.doc, "always refused" if option.type == "pointer" else ""]
    notes.append("can lower precision" if option.lowers_precision else "")
    return ", ".join(f"`{choice}`" for choice in option.choices) or option.type, "; ".join(
        filter(None, notes)
    )


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ("---",) * len(header), *rows))


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
