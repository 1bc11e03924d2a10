"""One start of a service: `python -m tests.integration.faults.service MODEL [POLICY]` prints what it got."""

import json
import sys
import warnings

import numpy as np

from policy_engine import create_session

PRIVATE = 0.7310585  # a value to search the cache for


def feeds(width=1024):
    return {"x": np.linspace(-1, 1, 2 * width, dtype=np.float32).reshape(2, width).clip(max=PRIVATE)}


def start(model, policy=None):
    with warnings.catch_warnings(record=True, action="always") as caught:
        session = create_session(model, policy, inputs=feeds(), workers=1024)
    decision = session.decision
    return {
        "output": session.run(None, feeds())[0].tolist(),
        "compiled": "compiled" in (session._model_path or ""),
        "warnings": " ".join(str(each.message) for each in caught),
        **{
            name: getattr(decision, name)
            for name in ("source", "candidate", "notes", "provisional", "seconds")
        },
    }


if __name__ == "__main__":
    print(json.dumps(start(*sys.argv[1:])))
