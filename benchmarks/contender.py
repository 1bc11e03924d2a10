"""One session in its own process. For each input line, it runs that many seconds and prints the mean."""

import json
import os
import pickle
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.sessions import open_contender
from benchmarks.workloads import workload
from tests.support import testbed


def main(name, spec, reference):
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    spec = json.loads(spec)
    if "saved" in spec:  # and its decision is cached
        feeds, inputs = pickle.loads(Path(spec["saved"]).read_bytes()), None
    else:
        feeds, inputs = workload(name, spec.get("feeds")), workload(name, spec.get("inputs"))
    session = open_contender(str(testbed.fetch(name)), spec, inputs)
    outputs = session.run(None, feeds[0])
    if not os.path.exists(reference):
        np.savez(reference, *outputs)
    accurate = all(map(_agrees, np.load(reference).values(), outputs))
    decision = getattr(session, "decision", None)
    trial = decision and next(each for each in decision.trials if each.status == "chosen")
    label = ", ".join(filter(None, [trial.candidate, *trial.transforms, trial.variant])) if trial else ""
    print(json.dumps({"accurate": accurate, "label": label}), file=replies)
    pace = 0
    for line in sys.stdin:
        if pace < float(line):
            session.run(None, feeds[0])
        started, runs = time.perf_counter(), 0
        while not runs or time.perf_counter() - started < float(line):
            for feed in feeds:
                session.run(None, feed)
            runs += 1
        pace = (time.perf_counter() - started) / runs
        print(pace, file=replies)


def _agrees(wanted, got):
    peak = np.abs(wanted).max()
    return wanted.shape == got.shape and bool(
        np.abs(wanted - got).max() <= min(1e-4, peak / 10) + 1e-3 * peak
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
