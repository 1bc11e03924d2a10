"""Reads the entries of `candidates`, and links their `then` chains."""

import json
import re
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import PureWindowsPath
from typing import Any

from policy_engine.errors import Span
from policy_engine.policy.parser import scalars, session_settings
from policy_engine.policy.parser.nodes import Items, Node, Table, Text
from policy_engine.policy.parser.reader import Reader
from policy_engine.policy.parser.scalars import Field
from policy_engine.policy.parser.terms import ACCURACY, read_accuracy
from policy_engine.policy.problems import Invalid, quote
from policy_engine.policy.types import Definition, Name
from policy_engine.types.declarations import CPU, Option, Provider, Scalar
from policy_engine.types.plan import Accuracy, Candidate

DESCRIPTION = Field("text", "What it is for, in your words. It changes no decision.")
# Any other key with a scalar type fills the field of the same name in Candidate.
CANDIDATE = {
    "provider": Field("name", "A provider's short name.", required=True),
    "description": DESCRIPTION,
    "options": Field("options", "The provider's options."),
    "flags": Field("names", "The provider's flags. Python cannot pass them; exports can."),
    "session": Field("session", "SessionOptions attributes."),
    "config": Field("config", "Session config entries."),
    "then": Field("names", "Candidates or providers that take the nodes left over. The CPU is always last."),
    "accuracy": Field("accuracy", "Replaces the rule's bound for this candidate."),
    "transform": Field(
        "name", "A lossy transform to make its model with, such as int8. It needs `accuracy`."
    ),
    "model": Field("text", "A file to run instead, in the original's folder or below. It needs `accuracy`."),
}
_JSON_LITERAL = r"true|false|null|-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?"


def read_candidate(reader: Reader, key: Text, node: Node) -> Definition | None:
    """The definition, without its chain. None where its provider is unknown."""
    fields = reader.declared(node, CANDIDATE, {"accuracy": ACCURACY, "session": session_settings.ATTRIBUTES})
    description = reader.scalar(fields.pop("description", None), str.strip) or ""
    spans = {name: value.span for name, value in fields.items()}
    session = _session(reader, fields.get("session"), spans)
    config = _config(reader, fields.get("config"), spans)
    accuracy = read_accuracy(reader, fields["accuracy"], Accuracy()) if "accuracy" in fields else None
    then = tuple(Name(text.text.lower(), text.span) for text in reader.texts(fields.get("then")))
    if (written := reader.text(fields.get("provider"))) is None:
        return None
    if (provider := reader.vocabulary.providers.get(written.text.lower())) is None:
        reader.unknown_runner("provider", written.text, written.span, reader.vocabulary.providers)
        return None
    options = _options(reader, provider, fields.get("options"), spans)
    flags = _flags(reader, provider, fields.get("flags"), spans)
    _check_conflicts(reader, provider, session, spans)
    candidate = Candidate(key.text.lower(), provider.name, options, flags, session, config, (), accuracy)
    candidate = candidate._replace(**reader.values(fields, CANDIDATE), transform=_transform(reader, fields))
    _check_other_model(reader, candidate, fields)
    return Definition(candidate, key.span, then, spans, description)


def link_chain(reader: Reader, head: Definition, definitions: Mapping[str, Definition]) -> Definition:
    """Flattens `then`. No provider comes twice, which also bounds the recursion."""
    chain = {head.candidate.provider: head.candidate}

    def follow(names: Collection[Name], path: tuple[str, ...]) -> None:
        for name in names:
            definition = definitions.get(name.text)
            if definition is None and name.text not in reader.vocabulary.providers:
                continue  # reported with the other unknown names
            follower = definition.candidate if definition else Candidate(name.text, name.text)
            earlier = chain.get(follower.provider)
            if name.text in path:
                reader.report(
                    "then-cycle",
                    name.span,
                    f"`then` goes in a circle: {' -> '.join((*path, name.text))}",
                    "remove this entry",
                )
            elif earlier is not None and earlier.name == follower.name:
                continue
            elif CPU in chain:
                message = f"{name.text} comes after the CPU, which takes every node that is left"
                reader.report("then-after-cpu", name.span, message, "put it before the CPU, or remove it")
            elif earlier is not None:
                message = f"with `then`, {head.candidate.name} uses the provider {follower.provider} twice"
                reader.report("repeated-provider", name.span, message, "remove this entry")
            else:
                chain[follower.provider] = follower
                if follower.session or follower.config or follower.is_lossy:
                    message = f"under `then`, the session, config and model of {name.text} are ignored"
                    fix = f"set them on {head.candidate.name}"
                    reader.report("ignored-setting", name.span, message, fix, "warning")
                follow(definition.then if definition else (), (*path, name.text))

    follow(head.then, (head.candidate.name,))
    followers = tuple(link._replace(then=()) for link in list(chain.values())[1:] if link.provider != CPU)
    return head._replace(candidate=head.candidate._replace(then=followers))


def _transform(reader: Reader, fields: Mapping[str, Node]) -> str | None:
    if "transform" not in fields or (written := reader.text(fields["transform"])) is None:
        return None
    name, transforms = written.text.lower(), reader.vocabulary.transforms
    if name not in transforms:
        fix = reader.suggest(written.text, [known.name for known in transforms.values() if not known.exact])
        reader.report("unknown-transform", written.span, f"unknown transform {quote(written.text)}", fix)
    elif transforms[name].exact:
        message = f"{name} is an exact rewrite, and those are tried for every candidate already"
        reader.report("unknown-transform", written.span, message, "leave it out")
    return name


def _check_other_model(reader: Reader, candidate: Candidate, fields: Mapping[str, Node]) -> None:
    if candidate.model is not None:
        path = PureWindowsPath(candidate.model)  # which knows both kinds of slash
        if (
            path.anchor
            or ".." in path.parts
            or not path.parts
            or re.search("[{}]", str(path).replace("{stem}", ""))
        ):
            message = f"{quote(candidate.model)} is not a file in the original's folder or below it"
            reader.report("model-path", fields["model"].span, message, 'write it like "{stem}_int8.onnx"')
    if candidate.is_lossy and "accuracy" not in fields:
        message = f"{candidate.name} runs another model, so it needs an accuracy bound of its own"
        span = fields["transform" if candidate.transform else "model"].span
        reader.report("missing-accuracy", span, message, "add a bound such as accuracy: {min_cosine: 0.98}")


def _check_conflicts(
    reader: Reader, provider: Provider, session: Mapping[str, Scalar], spans: Mapping[str, Span]
) -> None:
    for pair in provider.conflicts:
        places = [
            spans.get(f"options.{name}") or spans.get(f"flags.{name}") or spans.get(f"config.{name}")
            for name in pair
        ]
        if places[0] and places[1]:
            message = f"{provider.name} cannot take both {pair[0]} and {pair[1]}"
            reader.report("conflicting-options", max(places[0], places[1]), message, "keep one of them")
    for name, needed in provider.session.items():
        if session.get(name, needed) != needed:
            message = f"{provider.name} needs {name} to be {str(needed).lower()}"
            reader.report("conflicting-options", spans[f"session.{name}"], message, "leave it out")


def _options(
    reader: Reader, provider: Provider, node: Node | None, spans: dict[str, Span]
) -> dict[str, Scalar]:
    options = {}
    for key, written in reader.entries(node).values():
        if (name := _declared(reader, provider, "option", key, provider.options)) is None:
            continue
        option = provider.options[name]
        if option.type == "pointer":
            message = f"{name} holds a pointer, which means nothing in another process"
            reader.report("pointer-option", key.span, message, "remove it")
        elif (value := _option_value(reader, option, written)) is not None:
            options[name] = value
            spans[f"options.{name}"] = key.span
    return options


def _option_value(reader: Reader, option: Option, node: Node) -> Scalar | None:
    if option.type == "json" and not isinstance(node, Text):
        return json.dumps(_to_json(reader, node))
    return reader.scalar(node, partial(_parse_option, option))


def _parse_option(option: Option, text: str) -> Scalar:
    if option.choices:
        text = scalars.choice(text, option.choices)
    if option.type == "json":
        try:
            json.loads(text)
        except (ValueError, RecursionError) as error:
            raise Invalid("wrong-type", f"expected JSON: {error}", "or write it as a YAML map") from None
    return scalars.PARSERS.get(option.type, str)(text)


def _to_json(reader: Reader, node: Node) -> Any:
    if isinstance(node, Table):
        return {key.text: _to_json(reader, value) for key, value in reader.entries(node).values()}
    if isinstance(node, Items):
        return [_to_json(reader, item) for item in node.items]
    return json.loads(node.text) if node.plain and re.fullmatch(_JSON_LITERAL, node.text) else node.text


def _flags(reader: Reader, provider: Provider, node: Node | None, spans: dict[str, Span]) -> tuple[str, ...]:
    flags: list[str] = []
    for text in reader.texts(node):
        name = _declared(reader, provider, "flag", text, provider.flags)
        if name is not None and name not in flags:
            flags.append(name)
            spans[f"flags.{name}"] = text.span
    return tuple(name for name in provider.flags if name in flags)  # their order means nothing


def _declared(
    reader: Reader, provider: Provider, kind: str, text: Text, names: Collection[str]
) -> str | None:
    for name in names:
        if name.lower() == text.text.lower():
            return name
    fix = reader.suggest(text.text, names) if names else f"{provider.name} takes no {kind}s"
    if text.text.lower() in session_settings.ATTRIBUTES:
        fix = "move it under `session`"
    reader.report(f"unknown-{kind}", text.span, f"unknown {kind} {quote(text.text)} of {provider.name}", fix)
    return None


def _session(reader: Reader, node: Node | None, spans: dict[str, Span]) -> dict[str, Scalar]:
    session = {}
    for key, written in reader.entries(node).values():
        if (name := reader.scalar(key, session_settings.attribute_name)) is None:
            continue
        if (value := reader.scalar(written, partial(session_settings.attribute_value, name))) is not None:
            session[name] = value
            spans[f"session.{name}"] = key.span
    return session


def _config(reader: Reader, node: Node | None, spans: dict[str, Span]) -> dict[str, str]:
    config = {}
    read_key = partial(session_settings.config_key, providers=reader.vocabulary.providers.values())
    for key, written in reader.entries(node).values():
        if (name := reader.scalar(key, read_key)) is None:
            continue
        if name not in session_settings.CONFIG_KEYS:
            message = f"unknown config key {quote(name)}; ONNX Runtime ignores keys that it does not know"
            fix = reader.suggest(name, session_settings.CONFIG_KEYS)
            reader.report("unknown-config-key", key.span, message, fix, "warning")
        if (value := reader.scalar(written, partial(session_settings.config_value, name))) is not None:
            config[name] = value
            spans[f"config.{name}"] = key.span
    return config
