"""What each rewrite gains on a model that it was made for."""

import tempfile
import time

import onnx
import onnxruntime as ort

from benchmarks import generated
from benchmarks.interleave import paired
from benchmarks.report import progress, table
from benchmarks.workloads import workload
from policy_engine.model.inspection import inspect_model
from policy_engine.model.onnx_files import MODEL_FILE
from policy_engine.registry.plugins import load_registry
from policy_engine.runtime.options import SessionSpec
from policy_engine.tuning.pipeline import Pipeline
from policy_engine.tuning.transform_order import apply_in_order
from policy_engine.types.plan import Candidate
from tests.support import rewriting, testbed

ROUNDS, SECONDS = 15, 3  # at least
MODELS = {  # a name in the testbed, or a function that makes a model
    "half-as-float": generated.half_mobile_net,
    "hard-swish": "ocr_cls",
    "fold-affine": "ocr_rec",
    "affine-as-conv": "ocr_rec",
    "spread-constant": "pitch",
    "simplify-shapes": "gpt2",
    "one-hot-as-gather": "magika",
    "hoist-selection": "sst2",
    "skip-padding": "rerank",
    "tanh-gelu": "magika",
    "fold-shapes": "dinov2",
    "split-heads": "whisper",
    "fast-conv": "kokoro",
    "conv-2d": generated.separable_speech_net,
    "widen-conv": "pitch",
    "fourier-as-matmul": generated.spectrogram,
    "resize-as-matmul": generated.cubic_decoder,
    "separate-pool": generated.wide_pool,
    "einsum-as-matmul": generated.einsum_attention,
    "integer-conv-as-float": generated.quantized_depthwise,
}


def session_with(rewrites, pipeline, path, scratch):
    pipeline.begin()
    if apply_in_order(rewrites, pipeline.apply):
        pipeline.save(folder := tempfile.mkdtemp(dir=scratch))
        path = f"{folder}/{MODEL_FILE}"
    options = ort.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # the idle one leaves the cores free
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def gains(name, path, feed, scratch):
    """The time with this rewrite over the time without it: alone, and beside all others that fit."""
    info = inspect_model(path)
    every = [one for one in map(rewriting.transform, rewriting.for_the_cpu()) if one.applies(info)]
    spec, providers = SessionSpec(Candidate("cpu", "cpu")), load_registry().vocabulary.providers
    pipeline = Pipeline(path, spec, providers, tempfile.mkdtemp(dir=scratch), [feed])
    choices = [rewriting.transform(name)], [], every, [one for one in every if one.name != name]
    times = {session_with(rewrites, pipeline, path, scratch): [] for rewrites in choices}
    end = time.perf_counter() + SECONDS
    while len(next(iter(times.values()))) < ROUNDS or time.perf_counter() < end:
        for session, taken in times.items():
            session.run(None, feed)
            started = time.perf_counter()
            session.run(None, feed)
            taken.append(time.perf_counter() - started)
    alone, original, together, without = times.values()
    return paired(alone, original), paired(together, without)


def run(scratch):
    rows = []
    for name in rewriting.for_the_cpu():
        if isinstance(model := MODELS[name], str):
            path, feed, label = testbed.fetch(model), workload(model, "application")[0], f"`{model}`"
        else:
            (proto, feed), path = model(), scratch / "generated.onnx"
            onnx.save(proto, path)
            label = "generated: " + model.__name__.replace("_", " ")
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            rows.append([f"`{name}`", label, *(f"{one:.2f}" for one in gains(name, str(path), feed, folder))])
        progress(rows[-1])
    return [table(["Rewrite", "Model", "Alone", "Beside the others"], rows)]
