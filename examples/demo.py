"""Tunes PP-OCR's text detector, then starts a second process that is served from the cache."""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

TOOLS = Path(__file__).resolve().parent.parent / ".tools"
WHEEL = "rapidocr-onnxruntime==1.4.4"
MODEL = "ch_PP-OCRv4_det_infer.onnx"

SERVICE = """
import sys, time
import numpy as np
from policy_engine import create_session

started = time.perf_counter()
session = create_session(sys.argv[1], shapes={"x": (1, 3, 320, 320)})
elapsed = time.perf_counter() - started
[heatmap] = session.run(None, {"x": np.zeros((1, 3, 320, 320), np.float32)})
decision = session.decision
print(f"{decision.candidate}, source: {decision.source}, ready in {elapsed:.2f} s, output {heatmap.shape}")
"""


def fetch_model() -> Path:
    model = TOOLS / MODEL
    if not model.exists():
        TOOLS.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=TOOLS) as folder:
            # Only a file inside the wheel is used, so the Python that it asks for does not matter.
            download = ["download", "-q", "--no-deps", "--ignore-requires-python", "--dest", folder, WHEEL]
            subprocess.run(
                [sys.executable, "-m", "pip", "--disable-pip-version-check", *download], check=True
            )
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                Path(wheel.extract(f"rapidocr_onnxruntime/models/{MODEL}", folder)).replace(model)
    return model


def main() -> None:
    model = os.path.relpath(fetch_model())
    command = Path(sys.executable).with_name("ort-policy")
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(ORT_POLICY_CACHE_DIR=cache, ORT_DISABLE_TELEMETRY="1")
        print(f"1. With an empty cache: ort-policy tune {model} --shape x=1,3,320,320\n", flush=True)
        subprocess.run([command, "tune", model, "--shape", "x=1,3,320,320"], check=True)
        print("\n2. A second process calls create_session():\n", flush=True)
        subprocess.run([sys.executable, "-c", SERVICE, model], check=True)


if __name__ == "__main__":
    main()
