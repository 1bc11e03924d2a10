"""Runs the differential test on some seeds, and shows the first step of each that differs."""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.integration.live.differential.runner import RUN, Runner
from tests.integration.live.differential.scenarios import scenario

parser = argparse.ArgumentParser(prog="python -m tests.integration.live.differential", description=__doc__)
parser.add_argument("seed", type=int, help="the first seed")
parser.add_argument("--count", type=int, default=1, help="how many seeds to run")
parser.add_argument("--plain", action="store_true", help="compare plain ORT with itself")
parser.add_argument("--verbose", action="store_true", help="show the steps, every difference and stderr")
parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the prepared caches here, for next time")
arguments = parser.parse_args()

counts = Counter(differed=0)
with tempfile.TemporaryDirectory() as scratch:
    runner = Runner(arguments.keep or Path(scratch))
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    if not arguments.plain:
        runner.prepare_caches(seeds)
    for result in runner.compare_all(seeds, [] if arguments.plain else RUN):
        counts.update(result.engine_did, differed=int(bool(result.differences)))
        if arguments.verbose:
            chosen = scenario(result.seed)
            print(f"{chosen.setup}, cache: {chosen.cache}, has a peer: {chosen.has_peer}")
            for number, step in enumerate(chosen.steps):
                print(f"{number:3} {step}")
            print(result.stderr, result, *result.differences[1:], sep="\n", flush=True)
        elif result.differences:
            print(result, flush=True)
print(f"Of {len(seeds)} scenarios:", dict(counts))
sys.exit(counts["differed"] > 0)
