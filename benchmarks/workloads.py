"""The feeds that contenders are timed on."""

import re
from pydoc_data.topics import topics

import numpy as np

from tests.support import testbed

# What RapidOCR sends for a page: the whole image, then batches of six lines.
RAPIDOCR_SHAPES = {"ocr_det": (1, 3, 736, 992), "ocr_rec": (6, 3, 48, 320), "ocr_cls": (6, 3, 48, 192)}
SENTENCES = 32


def workload(model, kind=None):
    if kind == "application" and model in RAPIDOCR_SHAPES:
        return [{"x": 2 * np.random.default_rng(0).random(RAPIDOCR_SHAPES[model], np.float32) - 1}]
    if kind in ("sentences to choose on", "unseen sentences"):
        return sentences()[kind == "unseen sentences" :: 2]
    return [testbed.feeds(model)]


def sentences():
    """Prose from Python's language reference, which every installation has."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(testbed.fetch("minilm_tokenizer"))).compile()
    prose = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    found = list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][a-z ,]{80,300}\.", prose)))
    ids = [np.trim_zeros(np.array(tokenizer.encode(each).ids))[None] for each in found[: 2 * SENTENCES]]
    return [{"input_ids": each, "attention_mask": each * 0 + 1, "token_type_ids": each * 0} for each in ids]
