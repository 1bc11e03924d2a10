"""The estimate of coverage beside ORT's mobile usability checker, and after `export --format model`."""

import re

import onnx
from onnxruntime.tools import onnx_model_utils
from onnxruntime.tools.mobile_helpers import usability_checker as checker

from benchmarks.report import ForDevelopers, table
from policy_engine.model.inspection import inspect_model
from policy_engine.model.pin import pin_for, pinned_copy, rewrite_inputs
from policy_engine.registry.plugins import load_registry
from policy_engine.types.plan import Candidate
from tests.support import testbed
from tests.support.commands import cli

OCR_SHAPES = {"ocr_det": "1,3,320,320", "ocr_rec": "1,3,48,320", "ocr_cls": "1,3,48,192"}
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


def shipped(name, scratch):
    """The rows of an OCR model as it is, pinned, and as `export --format model` writes it."""
    original, out, shape = testbed.fetch(name), scratch / f"shipped-{name}.onnx", OCR_SHAPES[name]
    result = cli("export", "--format", "model", "--model", original, "--shape", f"x={shape}", "--out", out)
    assert result.exit_code == 0, result.stderr
    rewrites = ", ".join(f"`{each}`" for each in re.findall(r"applied the rewrite (\S+)", result.stderr))
    for provider in ("nnapi", "xnnpack"):
        estimate = load_registry().vocabulary.providers[provider].estimate
        with pinned_copy(str(original), {"x": tuple(map(int, shape.split(",")))}) as copy:
            found = [estimate(str(path), Candidate(provider, provider), {}) for path in (original, copy, out)]
        figures = (f"{each.taken} of {each.nodes} in {each.partitions}" for each in found)
        yield [f"`{name}`", shape, provider.upper(), *figures, rewrites]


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
    ocr = [row for name in OCR_SHAPES for row in shipped(name, scratch)]
    return [
        ForDevelopers(table(["Model", "Provider", "Estimate", "Checker", "The estimate's blockers"], rows)),
        table(["Model", "Shape", "Provider", "Open", "Pinned", "Exported", "Rewrites kept"], ocr),
    ]
