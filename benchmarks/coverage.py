"""The estimate of coverage beside ONNX Runtime's mobile usability checker, on the five real models."""

import onnx
from onnxruntime.tools import onnx_model_utils
from onnxruntime.tools.mobile_helpers import usability_checker as checker

from benchmarks.report import table
from policy_engine.policy.plan import Candidate
from policy_engine.probing.inspection import inspect_model
from policy_engine.probing.registry import load_registry
from policy_engine.runtime.pinning import pin_for, rewrite_inputs
from tests import testbed

PEERS = {
    "NNAPI": (Candidate("nnapi", "nnapi"), lambda model: checker.check_nnapi_partitions(model, True)),
    "Core ML": (
        Candidate("coreml", "coreml", {"ModelFormat": "MLProgram"}),
        lambda model: checker.check_coreml_partitions(model, False, "coreml_supported_mlprogram_ops.md"),
    ),
}


def pinned(name, scratch):
    """With the sizes of the benchmark's inputs, since NNAPI takes nothing without them."""
    path = testbed.fetch(name)
    pin = pin_for(inspect_model(path), {key: value.shape for key, value in testbed.feeds(name).items()})
    (scratch / path.name).write_bytes(rewrite_inputs(str(path), pin))
    return scratch / path.name


def compare(path, scratch):
    """For each peer: our estimate, and the checker's taken nodes, nodes and partitions."""
    onnx_model_utils.optimize_model(path, scratch / "optimized.onnx")
    model = onnx.shape_inference.infer_shapes(onnx.load(scratch / "optimized.onnx"))
    providers = load_registry().vocabulary.providers
    for peer, (candidate, check) in PEERS.items():
        theirs = check(model)
        ours = providers[candidate.provider].estimate(str(path), candidate, {})
        yield peer, ours, (theirs.num_supported_nodes, theirs.num_nodes, theirs.num_partitions)


def run(scratch):
    rows = []
    for name in testbed.NAMES:
        path = testbed.fetch(name) if name == "vad" else pinned(name, scratch)  # ORT cannot load `vad` pinned
        for peer, ours, theirs in compare(path, scratch):
            blockers = ", ".join(f"{each.nodes} {each.code}" for each in ours.blockers)
            figures = (
                "{} of {} in {}".format(*each) for each in ((ours.taken, ours.nodes, ours.partitions), theirs)
            )
            rows.append([f"`{name}`", peer, *figures, blockers])
    return [table(["Model", "Provider", "Estimate", "Checker", "The estimate's blockers"], rows)]
