"""Runs random applications on plain ORT and under `ort-policy run`, and compares all that they see."""

import sys
from collections import Counter

from benchmarks.report import progress, table
from tests.integration.live.differential.runner import Runner
from tests.integration.live.differential.scenarios import scenario

SCENARIOS = 1000
DEEDS = {"opened on its choice": "opened a session on the engine's choice", "switched": "switched a session"}
CACHES = {"warm": "started warm", "cold": "started cold", "arrives": "got a decision while they ran"}


def run(scratch):
    runner, failed = Runner(scratch), []
    counts = Counter({"differed from plain ORT": 0} | dict.fromkeys([*DEEDS.values(), *CACHES.values()], 0))
    runner.prepare_caches(range(SCENARIOS))
    for result in runner.compare_all(range(SCENARIOS)):
        chosen = scenario(result.seed)
        if result.differences:
            failed.append(result.seed)
            counts["differed from plain ORT"] += 1
            progress(result)
        counts.update(DEEDS[deed] for deed in result.engine_did)
        counts[CACHES[chosen.cache]] += 1
        counts["ran beside a second process"] += chosen.has_peer
        counts["forked"] += any(step["do"] == "fork" for step in chosen.steps)
        counts["changed the model's files"] += any(step["do"] == "change_files" for step in chosen.steps)
        if result.seed % 50 == 49:
            progress(dict(counts))
    if failed:
        sys.exit(
            f"these seeds differed: {failed}\n"
            "to look into one: python -m tests.integration.live.differential SEED --verbose"
        )
    if not all(counts[deed] for deed in DEEDS.values()):
        sys.exit(f"the engine did too little for the comparison to count: {dict(counts)}")
    return [table([f"Of {SCENARIOS:,} scenarios", "Count"], counts.items())]
