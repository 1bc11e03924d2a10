"""The contenders' sessions. All but `policy` are built without the engine, as a person would by hand."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort

OPENVINO = "OpenVINOExecutionProvider"


def open_contender(model, spec, feeds=None):
    model = spec.get("file", model)
    if spec["kind"] == "whisper":
        from benchmarks.traffic import transcribing

        parts = [open_contender(None, part) for part in spec["parts"]]
        return SimpleNamespace(
            run=lambda _, clip: [np.array([token for _, token in transcribing(*parts, clip)])]
        )
    if spec["kind"] == "policy":
        from policy_engine import create_session

        keywords = {"cache_dir": spec["cache"], "workers": spec.get("workers", 1)}
        return create_session(model, spec.get("policy"), inputs=feeds, **keywords)
    if spec["kind"] == "openvino runtime":
        sys.modules["openvino_telemetry"] = None
        import openvino

        compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return SimpleNamespace(run=lambda _, feed: compiled(feed, share_outputs=True).to_tuple())
    if spec["kind"] == "ncnn":
        return _ncnn(model, feeds[0])
    options = ort.SessionOptions()
    options.log_severity_level = 3
    if spec["kind"] == "max_performance":
        _openvino_devices()
        options.set_provider_selection_policy(ort.OrtExecutionProviderDevicePolicy.MAX_PERFORMANCE)
    for name, value in spec.get("session", {}).items():
        level = name == "graph_optimization_level"
        setattr(
            options,
            name,
            getattr(ort.GraphOptimizationLevel, f"ORT_ENABLE_{value.upper()}") if level else value,
        )
    for key, value in spec.get("config", {}).items():
        options.add_session_config_entry(key, value)
    if "openvino" in spec:
        _add_openvino(options, dict(spec["openvino"]))
    return ort.InferenceSession(model, options, enable_fallback=False)


def _ncnn(model, feed):
    """For a model with one input and one output, and a batch of one."""
    import ncnn

    net, converter = ncnn.Net(), Path(find_spec("pnnx").origin).with_name("pnnx")  # importing it needs torch
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    with tempfile.TemporaryDirectory() as folder:
        shape = ",".join(map(str, next(iter(feed.values())).shape))
        convert = [converter, shutil.copy(model, f"{folder}/net.onnx"), f"inputshape=[{shape}]", "fp16=0"]
        subprocess.run(convert, cwd=folder, check=True, capture_output=True)
        net.load_param(f"{folder}/net.ncnn.param")
        net.load_model(f"{folder}/net.ncnn.bin")

    def run(_, feed):
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(next(iter(feed.values()))[0]).clone())
            return [np.array(extractor.extract("out0")[1])[None]]

    return SimpleNamespace(run=run)


def _openvino_devices():
    """None where OpenVINO is built into this ORT."""
    if OPENVINO in ort.get_available_providers():
        return None
    import onnxruntime_ep_openvino

    ort.register_execution_provider_library("openvino", onnxruntime_ep_openvino.get_library_path())
    return [each for each in ort.get_ep_devices() if each.ep_name == OPENVINO][:1]


def _add_openvino(options, properties):
    if (devices := _openvino_devices()) is not None:
        options.add_provider_for_devices(devices, {"load_config": json.dumps({"CPU": properties})})
        return
    passed = {"device_type": "CPU"}
    if threads := properties.pop("INFERENCE_NUM_THREADS", None):
        passed["num_of_threads"] = threads
    options.add_provider(OPENVINO, passed | {"load_config": json.dumps({"CPU": properties})})
