"""`export --format gradle`, `java` and `java-rules`: the fixed runtime in runtime/, and a policy as data."""

import re
import warnings
from collections.abc import Iterator
from importlib import resources
from typing import Any

from policy_engine import PolicyEngineError, PolicyEngineWarning
from policy_engine.plugin import Export

from . import gradle, limits, phones, rules

RULES_FILE = "policy.rules"
PACKAGE = "ortpolicy"
_KEYWORDS = """abstract assert boolean break byte case catch char class const continue default do double else
enum extends false final finally float for goto if implements import instanceof int interface long native new
null package private protected public return short static strictfp super switch synchronized this throw throws
transient true try void volatile while"""
_RULES_CLASS = """package ortpolicy;

/** Written by `ort-policy export`. Change the policy and export again; do not edit. */
final class Rules {
  /** The Ed25519 keys of --trust, in hex. */
  static final String[] KEYS = {%s};
  /** A signed update has to be newer than this. */
  static final long SEQUENCE = %dL;

  private Rules() {}

  static String text() {
    String[] parts = {
      %s
    };
    return java.util.Arrays.stream(parts).collect(java.util.stream.Collectors.joining());
  }
}
"""


def export(request: Export) -> dict[str, str]:
    """Return the sources. The command adds the settings `format`, and for --trust `keys` and `sequence`."""
    package = request.settings.get("package", PACKAGE)
    if not all(
        re.fullmatch(r"[A-Za-z]\w*", part, re.A) and part not in _KEYWORDS.split()
        for part in package.split(".")
    ):
        raise PolicyEngineError(f"{package!r} is not a Java package", "write it like com.example.policy")
    text = _rules_text(request, is_update=False)
    runtime = resources.files(__name__).joinpath("runtime").iterdir()
    sources = {file.name: file.read_text("utf-8") for file in runtime if file.name.endswith(".java")}
    keys = ", ".join(f'"{key}"' for key in request.settings.get("keys", "").split())
    sequence = int(request.settings.get("sequence", 0))
    sources["Rules.java"] = _RULES_CLASS % (keys, sequence, ",\n      ".join(_constants(text)))
    files = {
        f"{package.replace('.', '/')}/{name}": source.replace(f"package {PACKAGE};", f"package {package};", 1)
        for name, source in sorted(sources.items())
    }
    if request.settings.get("format") == "gradle":
        return gradle.module(files, package, request.settings.get("ort", gradle.ORT))
    return files if keys else files | {RULES_FILE: text}  # an app with keys takes no unsigned file


def export_rules(request: Export) -> dict[str, str]:
    if len(text := _rules_text(request, is_update=True)) > rules.LARGEST:
        raise PolicyEngineError(
            f"the rules take {len(text):,} bytes, and an app accepts {rules.LARGEST:,} at run time",
            "merge rules that differ only in a value, by listing the values",
        )
    return {RULES_FILE: text}


def _rules_text(request: Export, is_update: bool) -> str:
    if request.shapes:
        request = request.for_shipping()
        _warn(None, "the estimates hold only for the file that --format model writes from the same options")
    supplied = {name.strip().lower() for name in request.settings.get("facts", "").split(",")}
    policy = phones.for_phones(request, supplied)
    limits.refuse_what_java_cannot_enforce(request, policy, supplied)
    for span, message in dict.fromkeys(
        [*phones.omissions(request, policy), *limits.coverage_warnings(request, policy, is_update)]
    ):
        _warn(span, message)
    readable = limits.readable(request, supplied)
    reads = [("reads", kind, *names) for kind, names in readable.items()]
    return rules.to_text([*rules.to_terms(request, policy), *reads])


def _warn(span: Any, message: str) -> None:
    warnings.warn(
        f"{span.file}:{span.line}: {message}" if span else message, PolicyEngineWarning, stacklevel=2
    )


def _constants(text: str) -> Iterator[str]:
    """Percent-encoding has left nothing to escape but the line ends. A constant holds 64 KB at most."""
    pieces = [piece.replace("\n", "\\n") for piece in re.findall(r".{1,100}\n?", text)]
    for start in range(0, len(pieces), 500):
        yield "\n          + ".join(f'"{piece}"' for piece in pieces[start : start + 500])
