"""Realistic traffic for the accuracy budgets: texts, photographs and speech, and the loops that generate."""

import subprocess
import sys
from functools import cache

import numpy as np
from tokenizers import Tokenizer

from tests.support import applications, environments, testbed

QUERIES = (
    "How does assignment work?",
    "What is a generator?",
    "How do I catch an exception?",
    "How are methods looked up?",
    "What does the with statement do?",
    "How do I format a number?",
    "What are slots?",
    "How does import find a module?",
    "When is an object true?",
)
PROMPT = 64  # tokens
_WHISPER_START, _WHISPER_END = [50258, 50259, 50359, 50363], 50257  # English, with no timestamps
_CROPS = """
import sys, importlib.util, pathlib, numpy as np, PIL.Image
folder = pathlib.Path(importlib.util.find_spec("skimage").origin).with_name("data")
names = "astronaut chelsea coffee rocket camera hubble_deep_field motorcycle_left coins brick retina"
random, crops = np.random.default_rng(0), []
for name in names.split():
    photo = PIL.Image.open(next(folder.glob(name + ".*"))).convert("RGB")
    for _ in range(16):
        side = random.integers(min(photo.size) // 2, min(photo.size))
        left, top = (random.integers(size - side) for size in photo.size)
        crops.append(np.array(photo.resize((224, 224), box=(left, top, left + side, top + side))))
np.save(sys.argv[1], crops)
"""
_SPEECH = """
import sys, numpy as np
from piper import PiperVoice
voice, clips = PiperVoice.load(*sys.argv[2:4]), []
for text in sys.argv[4:]:
    audio = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text)])
    clips.append(np.interp(np.arange(480_000) * 22050 / 16000, np.arange(len(audio)), audio, right=0))
np.save(sys.argv[1], np.float32(clips))
"""
_FEATURES = """
import sys, numpy as np, transformers
extractor = transformers.AutoFeatureExtractor.from_pretrained(sys.argv[3])
np.save(sys.argv[1], extractor(list(np.load(sys.argv[2])), sampling_rate=16000).input_features)
"""


def _paragraphs():
    """Each once, in a seeded order."""
    texts = [text for text in dict.fromkeys(testbed.paragraphs()) if len(text) > 60]
    return [texts[index] for index in np.random.default_rng(0).permutation(len(texts))]


def batches(with_queries):
    """Batches of 32 paragraphs, each padded to its longest."""
    texts = _paragraphs()
    return [
        testbed.tokens_of(texts[32 * index :][:32], QUERIES[index % len(QUERIES)] if with_queries else "")
        for index in range(len(texts) // 32)
    ]


def photographs():
    """Sixteen crops of each of ten photographs that come with scikit-image, as resnet18 takes them."""
    crops = _made("crops", _CROPS, [], lambda: environments.packages("scikit-image", "pillow"))
    pixels = np.float32((crops / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2)
    return [{"pixel_values": np.ascontiguousarray(image[None])} for image in pixels]


def speech():
    """Whisper's features of 40 paragraphs that Piper reads out."""
    texts = [
        text for text in _paragraphs() if 120 < len(text) < 240 and text[0].isupper() and '"' not in text
    ]
    _, voice, speaking = applications.piper(None)
    _made("clips", _SPEECH, [*voice, *texts[:40]], lambda: speaking)
    arguments = [testbed.FOLDER / "clips.npy", testbed.exported("whisper")]
    return [
        {"input_features": clip[None]}
        for clip in _made("features", _FEATURES, arguments, environments.with_torch)
    ]


def _made(name, program, arguments, environment):
    path = testbed.FOLDER / f"{name}.npy"
    if not path.exists():
        subprocess.run([sys.executable, "-c", program, path, *arguments], env=environment(), check=True)
    return np.load(path)


@cache
def texts():
    """GPT-2's tokens of the paragraphs that go on for 32 tokens or more after a prompt."""
    tokenizer = Tokenizer.from_file(str(testbed.exported("gpt2") / "tokenizer.json")).compile()
    rows = (np.int64(tokenizer.encode(text).ids) for text in _paragraphs())
    return [row[: PROMPT + 32] for row in rows if len(row) >= PROMPT + 32]


def reading(session, text):
    """Yield the feed and the logits of each step in which GPT-2 reads a text, after its prompt."""
    names = [value.name for value in session.get_inputs() if "past" in value.name]
    cache, start = [np.zeros((1, 12, 0, 64), np.float32)] * len(names), 0
    for end in range(PROMPT, len(text) + 1):
        feed = dict(zip(names, cache, strict=True)) | {
            "input_ids": text[None, start:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }
        logits, *cache = session.run(None, feed)
        if start:
            yield feed, logits[0, -1]
        start = end


def transcribing(encoder, decoder, clip):
    """Yield the decoder's feed and its likeliest token, for each step of a transcription."""
    names = [value.name for value in decoder.get_inputs() if "past" in value.name]
    feed = dict.fromkeys(names, np.zeros((1, 6, 0, 64), np.float32)) | {
        "input_ids": np.int64([_WHISPER_START]),
        "encoder_hidden_states": encoder.run(None, clip)[0],
        "use_cache_branch": np.array([False]),
    }
    for _ in range(100):
        logits, *cache = decoder.run(None, feed)
        yield feed, (token := logits[0, -1].argmax())
        if token == _WHISPER_END:
            return
        written = {name: value for name, value in zip(names, cache, strict=True) if value.size}
        feed = feed | written | {"input_ids": np.int64([[token]]), "use_cache_branch": np.array([True])}
