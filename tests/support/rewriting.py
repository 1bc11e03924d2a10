"""Applies the built-in rewrites, and holds their results to the original's answers."""

import json
import tempfile
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from policy_engine.model import graphs
from policy_engine.model.inspection import all_nodes, inspect_model
from policy_engine.model.shapes import infer_shapes
from policy_engine.registry.plugins import load_registry
from policy_engine.runtime.options import SessionSpec
from policy_engine.tuning.pipeline import Pipeline
from policy_engine.tuning.profiler import Profiler
from policy_engine.tuning.transform_order import apply_in_order
from policy_engine.types.declarations import Rewrite, Target
from policy_engine.types.plan import Candidate

LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_ALL")


class EagerProfiler(Profiler):
    """A stand-in for the clock: every node takes long, and one of its other forms is faster."""

    seed = 0

    def runs(self, model, node):
        runs = super().runs(model, node)
        return [run._replace(shares=(ones := dict.fromkeys(run.shares, 1)), seconds=ones) for run in runs]

    def seconds(self, model, feed):
        self.answers(model, [feed])
        is_original = all(
            node.name.startswith("alone/") and node.name.count("/") == 1 for node in model.graph
        )
        weights = sum(
            value.const_value.size for graph in model.graphs() for value in graph.initializers.values()
        )
        return 10.0 if is_original else np.random.default_rng([self.seed, weights]).random()


class Rewritten(NamedTuple):
    model: onnx.ModelProto
    applied: list[str]
    choices: dict

    @property
    def ops(self):
        """Those of the main graph."""
        return [node.op_type for node in self.model.graph.node]

    @property
    def all_ops(self):
        return [node.op_type for node in all_nodes(self.model)]


def transform(name):
    return load_registry().vocabulary.transforms[name]


def for_the_cpu(lossy=None):
    declared = load_registry().vocabulary.transforms.values()
    return [one.name for one in declared if isinstance(one, Rewrite) and one.suits(Target("cpu", {}, lossy))]


def rewrite(model, names, feeds=(), level="disable", seed=0, choices=None):
    """Without ORT's basic optimization by default, so that a rule meets the graph as a test wrote it."""
    source = model if isinstance(model, str) else model.SerializeToString()
    session = {"graph_optimization_level": level, "intra_op_num_threads": 1, "log_severity_level": 4}
    spec, info = SessionSpec(Candidate("cpu", "cpu", session=session)), inspect_model(source)
    with tempfile.TemporaryDirectory() as folder:
        pipeline = Pipeline(source, spec, load_registry().vocabulary.providers, folder)
        pipeline.profiler = EagerProfiler(pipeline.open, folder, feeds)
        pipeline.profiler.seed = seed
        pipeline.begin(choices)
        fitting = [one for one in map(transform, names) if one.applies(info)]
        applied = apply_in_order(fitting, lambda one: pipeline.apply(one, feeds))
        return Rewritten(pipeline.to_proto(), applied, pipeline.profiler.choices)


def check(model, names, feeds, share_of_peak=1e-5, **keywords):
    """Assert that the rewrites fit, tuned on the first feed, and change no answer. Return their result."""
    names = names.split()
    result = rewrite(model, names, feeds[:1], **keywords)
    assert result.applied == names
    assert_same_answers(model, result.model, feeds, share_of_peak)
    return result


def assert_left_alone(model, name, feeds=()):
    assert rewrite(model, [name], feeds[:1]).applied == []


def matches_in(model, name):
    """Count a rule's matches without ORT, in a model that it cannot open. Every timed form would win."""

    class Chooser:
        def choose(self, key, measure):
            raise AssertionError(f"it would time {key}")

    loaded = ir.from_proto(model)
    graphs.normalize(loaded)
    infer_shapes(loaded)
    return transform(name).apply(loaded, Chooser())


def session(model, level="ORT_DISABLE_ALL"):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model if isinstance(model, str) else model.SerializeToString()
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def assert_same_answers(original, rewritten, feeds, share_of_peak=1e-5):
    """With ORT's optimizer off and on, on the first feed and on every other that the original takes."""
    for level in LEVELS:
        before, after = session(original, level), session(rewritten, level)
        assert [value.name for value in after.get_inputs()] == [value.name for value in before.get_inputs()]
        for feed in feeds:
            try:
                expected = before.run(None, feed)
            except Exception:
                assert feed is not feeds[0]
                continue
            for ours, theirs in zip(after.run(None, feed), expected, strict=True):
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
                peak = np.abs(theirs).max(where=np.isfinite(theirs), initial=0)
                most = share_of_peak and max(share_of_peak * peak, 5e-7)  # a sigmoid near 0 is all rounding
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=most, err_msg=level)


def nodes_that_run(model, feed, folder):
    """Return each node's operator and its first input's shape, in one run as written."""
    options = ort.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = (
        ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
        1,
    )
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    profiled = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    profiled.run(None, feed)
    with open(profiled.end_profiling()) as file:
        events = [event["args"] for event in json.load(file) if event["name"].endswith("_kernel_time")]
    return [
        (event["op_name"], *event["input_type_shape"][0].values())
        for event in events
        if event["input_type_shape"]
    ]
