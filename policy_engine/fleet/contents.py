"""What is inside a release: packing a policy, and checking one that arrived. Pure."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePath

from policy_engine.errors import FleetError, PolicyError
from policy_engine.policy.matcher import matches
from policy_engine.policy.parser.conditions import read_match
from policy_engine.policy.parser.loader import load_policy
from policy_engine.policy.parser.nodes import parse, start_of
from policy_engine.policy.parser.reader import Reader
from policy_engine.policy.parser.session_settings import CONFIG_KEYS
from policy_engine.policy.problems import Invalid
from policy_engine.policy.sources import BUILTIN, RELEASE_FILE, ROOT_FILE, read_source
from policy_engine.policy.types import Condition, Policy
from policy_engine.types.declarations import Facts, Vocabulary

_NAMES_A_FILE = r"(?i)[/\\]|_(dir|path|file|lib)\w*\""


def pack(root: str, texts: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return a release's files by relative path, from the linted ones. Hosts have the built-in ones."""
    own = {name: data for name, data in texts.items() if not name.startswith(BUILTIN)}
    if root not in own:
        return {ROOT_FILE: _includer(root)}
    base = os.path.commonpath([os.path.dirname(name) for name in own])
    # Only a path that climbs needs its folder's name: `../team/base.yaml`.
    while (last := os.path.basename(base)) and any(f"../{last}/".encode() in data for data in own.values()):
        base = os.path.dirname(base)
    paths = {name: PurePath(name).relative_to(base).as_posix() for name in own}
    others = {paths[name]: data for name, data in own.items() if name != root}
    if os.path.dirname(root) == base and not {ROOT_FILE, RELEASE_FILE} & set(map(str.lower, others)):
        return {ROOT_FILE: own[root], **others}
    return {
        ROOT_FILE: _includer(f"files/{paths[root]}"),
        **{f"files/{paths[name]}": own[name] for name in own},
    }


def _includer(name: str) -> bytes:
    return b"version: 1\ninclude: '%s'\n" % name.replace("'", "''").encode()


def load_release(name: str, files: Mapping[str, bytes], vocabulary: Vocabulary) -> Policy:
    """Load a release's policy. It reads nothing from the host but the built-in policies."""
    inside = {os.path.normpath(f"{name}/{path}"): data for path, data in files.items()}

    def read(path: str) -> bytes:
        if path not in inside and not path.startswith(BUILTIN):
            raise PolicyError(f"the include {path} leaves the release, or is missing from it")
        return inside[path] if path in inside else read_source(path)

    try:
        return load_policy(os.path.join(name, ROOT_FILE), vocabulary, read)
    except PolicyError as error:
        help = error.help or "it may need a newer ort-policy, or a plugin"
        raise FleetError(
            f"the policy of {name} does not load here: {error.message}", help, error.span
        ) from None


def file_options(policy: Policy, vocabulary: Vocabulary) -> Iterator[str]:
    """Yield the settings that may name a file or a library. ORT reads provider options from config too."""
    for candidate in (definition.candidate for definition in policy.candidates.values()):
        if candidate.model:
            yield "model"
        for name, value in candidate.options.items():
            kind = vocabulary.providers[candidate.provider].options[name].type
            if kind == "path" or (kind == "json" and re.search(_NAMES_A_FILE, str(value))):
                yield name
        yield from (
            key for key in candidate.config if key not in CONFIG_KEYS or CONFIG_KEYS[key].type == "path"
        )


def refuse_file_options(name: str, policy: Policy, vocabulary: Vocabulary, allowed: Collection[str]) -> None:
    for option in file_options(policy, vocabulary):
        if option.lower() not in map(str.lower, allowed):
            message = f"{name} sets {option}, which can name a file or a library on this host"
            raise FleetError(message, f"if that is meant, pull with --allow-option {option}")


def read_canary_match(text: str, vocabulary: Vocabulary) -> Condition:
    reader, span = Reader(vocabulary), start_of("--canary-match")
    try:
        condition, _ = read_match(reader, parse(span.file, text.encode(errors="replace")), span)
    except Invalid as error:
        raise error.at(span).to_error() from None
    if reader.problems:
        raise reader.problems[0].to_error()
    return condition


def fits(facts: Facts, vocabulary: Vocabulary, text: str) -> bool:
    try:
        return matches(read_canary_match(text, vocabulary), facts)
    except PolicyError:  # a fact that this host's plugins do not know
        return False
