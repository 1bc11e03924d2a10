"""Real applications, from their own wheels. Each program leaves its answer in `result`."""

import json

from tests.support import environments, testbed

RAPIDOCR = """
import sys, cv2, numpy as np
from rapidocr_onnxruntime import RapidOCR
height = int(sys.argv[1]) if sys.argv[1:] else 736  # RapidOCR enlarges anything less, unless told not to
page = np.full((height, 992, 3), 255, np.uint8)
for line in range(height // 80 - 1):
    text = f"Invoice {1041 + 37 * line} is due in March" + ", with thanks" * (line % 2)
    cv2.putText(page, text, (40, 80 + 80 * line), cv2.FONT_HERSHEY_DUPLEX, 1.1, (0, 0, 0), 2, cv2.LINE_AA)
ocr = RapidOCR(det_limit_side_len=height)
result = [text for _, text, _ in ocr(page)[0]]
"""
PIPER = """
import sys
from piper import PiperVoice, SynthesisConfig
voice = PiperVoice.load(sys.argv[1], sys.argv[2])
calm = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
result = next(iter(voice.synthesize("Good morning.", calm))).audio_float_array.tolist()
"""
FASTEMBED = """
import sys
from fastembed import TextEmbedding
name = "sentence-transformers/all-MiniLM-L6-v2"
model = TextEmbedding(name, cache_dir=sys.argv[1], specific_model_path=sys.argv[1])
texts = ["The train leaves at noon.", "A policy chooses the provider, and a trial proves the choice."]
result = [each.tolist() for each in model.embed(texts, batch_size=1)]
"""
FASTEMBED_BATCHES = """
import json, sys
from fastembed import TextEmbedding
name = "sentence-transformers/all-MiniLM-L6-v2"
model = TextEmbedding(name, cache_dir=sys.argv[1], specific_model_path=sys.argv[1])
embeddings = [each.tolist() for each in model.embed(sys.argv[2:], batch_size=32)]
decision = model.model.model.decision
print(json.dumps({"embeddings": embeddings, "transforms": decision and decision.trials[0].transforms}))
"""
OPTIMUM_PRELUDE = """
import sys, numpy as np, torch, transformers
from optimum import onnxruntime as optimum
folder, settings = sys.argv[1], {"use_io_binding": sys.argv[2] == "True", "provider": "CPUExecutionProvider"}
"""
CLASSIFICATION = """
model = optimum.ORTModelForSequenceClassification.from_pretrained(folder, **settings)
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
texts = ["A fine film.", "It drags on, and the ending makes no sense at all.", "I would gladly see it again."]
result = [model(**tokenizer(text, return_tensors="pt")).logits.tolist() for text in texts]
"""
GENERATION = """
model = optimum.ORTModelForCausalLM.from_pretrained(folder, use_cache=True, **settings)
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
prompts = [tokenizer(text, return_tensors="pt") for text in ("The train leaves at", "Once upon a time, in a")]
result = [model.generate(**prompt, max_new_tokens=12, do_sample=False).tolist() for prompt in prompts]
"""
# Forced to go on, since a tone holds no words and the decoder with a past must run.
WHISPER = """
model = optimum.ORTModelForSpeechSeq2Seq.from_pretrained(folder, use_cache=True, **settings)
extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
tone = np.sin(np.arange(32000) * 2 * np.pi * 440 / 16000).astype(np.float32) / 4
features = extractor(tone, sampling_rate=16000, return_tensors="pt").input_features
result = model.generate(features, language="en", min_new_tokens=8, max_new_tokens=8).tolist()
"""
OPTIMUM = {
    "classification": (CLASSIFICATION, "sst2"),
    "generation": (GENERATION, "gpt2"),
    "whisper": (WHISPER, "whisper"),
}


def rapidocr(_):
    """Each of these returns the program, its arguments and its environment."""
    needs = ("opencv-python-headless", "pyclipper", "shapely", "six", "pillow", "tqdm")
    return RAPIDOCR, ["160"], environments.packages(testbed.RAPIDOCR, *needs)


def piper(_):
    files = [testbed.fetch("piper"), testbed.fetch("piper_config")]
    return PIPER, files, environments.packages("piper-tts", "pathvalidate")


def fastembed(folder):
    (folder / "model.onnx").symlink_to(testbed.fetch("minilm"))
    (folder / "tokenizer.json").symlink_to(testbed.fetch("minilm_tokenizer"))
    settings = {
        "config": {"pad_token_id": 0},
        "tokenizer_config": {"model_max_length": 128, "pad_token": "[PAD]"},
        "special_tokens_map": {},
    }
    for name, content in settings.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    needs = ["tokenizers==0.22.1", "mmh3", "py-rust-stemmers", "pillow"]
    needs += ["requests", "urllib3", "charset-normalizer", "idna", "certifi"]
    return FASTEMBED, [folder], environments.packages("fastembed", *needs) | {"HF_HUB_OFFLINE": "1"}


def optimum(name, use_io_binding):
    """One of OPTIMUM. Its model is exported once."""
    code, model = OPTIMUM[name]
    environment = environments.with_torch() | {"HF_HUB_OFFLINE": "1"}
    return OPTIMUM_PRELUDE + code, [testbed.exported(model), str(use_io_binding)], environment
