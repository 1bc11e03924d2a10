"""`export --format java`: the fixed runtime in runtime/, and a Rules.java for the policy."""

import re
from importlib import resources

from policy_engine.errors import PolicyEngineError
from policy_engine.plugin import Export

from .limits import refuse_what_java_cannot_enforce
from .rules import write_rules

PACKAGE = "ortpolicy"
_KEYWORDS = """abstract assert boolean break byte case catch char class const continue default do double else
enum extends false final finally float for goto if implements import instanceof int interface long native new
null package private protected public return short static strictfp super switch synchronized this throw throws
transient true try void volatile while"""


def export(request: Export) -> dict[str, str]:
    package = request.settings.get("package", PACKAGE)
    if not all(
        re.fullmatch(r"[A-Za-z]\w*", part, re.A) and part not in _KEYWORDS.split()
        for part in package.split(".")
    ):
        raise PolicyEngineError(f"{package!r} is not a Java package", "write it like com.example.policy")
    supplied = {name.strip().lower() for name in request.settings.get("facts", "").split(",")}
    refuse_what_java_cannot_enforce(request.policy, supplied, has_model=request.model is not None)
    runtime = resources.files(__name__).joinpath("runtime").iterdir()
    sources = {each.name: each.read_text("utf-8") for each in runtime if each.name.endswith(".java")}
    sources["Rules.java"] = f"package {PACKAGE};\n\n{write_rules(request)}"
    return {
        f"{package.replace('.', '/')}/{name}": text.replace(f"package {PACKAGE};", f"package {package};", 1)
        for name, text in sorted(sources.items())
    }
