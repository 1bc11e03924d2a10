"""Damages policies at random. `python -m tests.unit.review.mutation SECONDS` is the long run."""

import re
import sys
import time
from collections import Counter
from random import Random

from policy_engine.policy.parser.loader import read_policy
from policy_engine.policy.sources import read_source
from policy_engine.registry.plugins import load_registry
from policy_engine.review.lint.linter import check_policy
from tests.unit.policy.support import EXAMPLE, ROOT, reading

SHIPPED = ("android", "arm-boards", "gpu-pool", "small-containers", "known-issues")
ORIGINALS = [EXAMPLE.encode(), *(read_source(f"builtin:{name}") for name in SHIPPED)]
TOKENS = [re.findall(rb"[\w.%-]+|\s+|.", re.sub(rb"#.*", b"", text)) for text in ORIGINALS]
ODD = (
    b'[] {} null ~ "" *a &a <<: !! - : , ? | > \t \r \xff \0 1e308 -1 0 not any all auto "[" "*?" .inf'.split(
        b" "
    )
)
ODD += [
    b"9" * 18,
    b"9" * 40,
    b"{glob: '[!'}",
    b"{exists: false}",
    b"{gt: 1.7976931348623157e308}",
    "İ".encode(),
]


def mutant(seed):
    random = Random(seed)
    tokens = list(random.choice(TOKENS))
    for _ in range(random.randint(1, 3)):
        words = [index for index, token in enumerate(tokens) if token[:1].isalnum()]
        at = random.choice(words) if random.random() < 0.7 else random.randrange(len(tokens))
        tokens[at] = random.choice([b"", random.choice(ODD), tokens[random.choice(words)], tokens[at] * 2])
    return b"".join(tokens)


def lint_mutant(seed):
    registry = load_registry()
    read = reading(mutant(seed), known_issues=ORIGINALS[-1])
    return check_policy(*read_policy(ROOT, registry.vocabulary, read), registry)


if __name__ == "__main__":
    end, seen, seed = time.monotonic() + float(sys.argv[1]), Counter(), 0
    while time.monotonic() < end:
        seed += 1
        try:
            seen.update({finding.code for finding in lint_mutant(seed)})
        except Exception:
            print(f"seed {seed}:\n{mutant(seed)!r}")
            raise
    print(f"{seed} mutants, no traceback, {len(seen)} codes seen")
