"""The facts and the providers that the built-in plugins declare."""

from collections import defaultdict
from collections.abc import Iterator

from policy_engine.plugin import Fact, Option, Provider

from .shared import built_in, table

_COMPILED = {"graph": "its optimized graph", "context": "its EP context, where this form of it writes one"}


def parts() -> Iterator[str]:
    vocabulary = built_in()
    facts = [fact for _, fact in sorted(vocabulary.facts.items())]
    yield from ("# Facts and providers", "## Facts")
    yield "A change of a keyed fact makes cached decisions stale. `label.<name>` is text that you supply."
    yield table(("Fact", "Type", "Keyed", "Meaning"), map(_fact, facts))
    yield "### Known values"
    yield (
        "`lint` warns of a value that no device can have, and gives the right spelling. A value that is not\n"
        "listed passes if it is well formed, and is not a misspelling of a listed one."
    )
    spellings = (_spellings(fact) for fact in facts if fact.values or fact.aliases)
    yield table(("Fact", "Known values", "Names that `lint` corrects"), spellings)
    yield "## Providers"
    yield "Write booleans as `true` and `false`. The engine gives each provider its own spelling."
    for _, provider in sorted(vocabulary.providers.items()):
        yield from _provider(provider)


def _fact(fact: Fact) -> tuple[str, ...]:
    return f"`{fact.name}`", "size" if fact.size else fact.type, "yes" if fact.keyed else "", fact.doc


def _spellings(fact: Fact) -> tuple[str, str, str]:
    wrong: dict[str, list[str]] = defaultdict(list)
    for alias, value in fact.aliases.items():
        wrong[value].append(alias)
    corrected = "; ".join(f"{', '.join(aliases)} → `{value}`" for value, aliases in wrong.items())
    known = ", ".join(f"`{value}`" for value in fact.values)
    return f"`{fact.name}`", f"{known}, ..." if known and fact.form else known, corrected


def _provider(provider: Provider) -> Iterator[str]:
    yield f"### `{provider.name}`"
    session = ", ".join(f"`{name}: {str(value).lower()}`" for name, value in provider.session.items())
    sentences = [
        f"ORT calls it `{provider.ort_name}`.",
        provider.needs and f"It needs {provider.needs}.",
        provider.install and f"To get it: {provider.install}.",
        session and f"Its session gets {session}.",
        provider.static_shapes and "It takes only nodes with static shapes.",
        provider.one_run_at_a_time and "Its session locks, to allow one run at a time.",
        provider.one_thread and "All its sessions are opened and run on one thread.",
        provider.precision_hint and f"{provider.precision_hint}.",
        (kept := _COMPILED.get(provider.compiled or "")) and f"The cache keeps {kept}.",
        provider.cache_options and "The cache keeps the provider's own cache folder.",
        *(f"`{one}` conflicts with `{other}`." for one, other in provider.conflicts),
    ]
    yield "\n".join(str(sentence) for sentence in sentences if sentence)
    alike: dict[Option, list[str]] = defaultdict(list)
    for name, option in provider.options.items():
        alike[option].append(f"`{name}`")
    if alike:
        rows = ((", ".join(names), *_option(option)) for option, names in alike.items())
        yield table(("Option", "Takes", "Notes"), rows)
    if provider.flags:
        flags = ((f"`{name}`", str(flag.min_api_level), flag.doc) for name, flag in provider.flags.items())
        yield table(("Flag", "From API", "Notes"), flags)


def _option(option: Option) -> tuple[str, str]:
    notes = [option.doc, "always refused" if option.type == "pointer" else ""]
    notes.append("can lower precision" if option.lowers_precision else "")
    return ", ".join(f"`{choice}`" for choice in option.choices) or option.type, "; ".join(
        filter(None, notes)
    )
