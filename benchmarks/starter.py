"""One start of a service, from nothing to its first result. Prints its own times and memory."""

import json
import sys
import time

began = time.perf_counter()
import onnxruntime as ort  # noqa: E402

imported = time.perf_counter()


def main(mode, model, inputs, cache, policy=None):
    import numpy as np

    figures = {"import_ort": imported - began}
    if mode != "plain":
        started = time.perf_counter()
        import policy_engine

        decision = policy_engine.Engine(policy, cache_dir=cache).decide(model)
        figures |= {"decide": time.perf_counter() - started, "source": decision.source}
    started = time.perf_counter()
    if mode == "warm":
        session = decision.create_session()
    else:
        options = decision.session_options() if mode == "original" else ort.SessionOptions()
        session = ort.InferenceSession(model, options)
    figures["create"] = time.perf_counter() - started
    session.run(None, dict(np.load(inputs)))
    with open("/proc/self/status") as status:
        figures["memory"] = next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmRSS"))
    print(json.dumps(figures), flush=True)


main(*sys.argv[1:])
