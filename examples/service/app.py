"""An embedding service. MODEL and TOKENIZER name the files of a sentence encoder such as all-MiniLM-L6-v2."""

import os
from typing import Annotated

import numpy as np
from fastapi import Body, FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest, multiprocess
from tokenizers import Tokenizer

from policy_engine import InferenceSession

tokenizer = Tokenizer.from_file(os.environ["TOKENIZER"]).compile()
# Under --preload this runs once, before the fork. It opens at once, and its requests tune the next start.
session = InferenceSession(os.environ["MODEL"])
app = FastAPI()


def feeds_for(texts: list[str]) -> dict[str, np.ndarray]:
    # JSON can hold half of a surrogate pair, which the tokenizer refuses.
    encodings = [tokenizer.encode(text.encode(errors="replace").decode()) for text in texts]
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {
        name: np.array([getattr(each, field) for each in encodings], np.int64)
        for name, field in fields.items()
    }


@app.post("/embed")
def embed(texts: Annotated[list[str], Body(min_length=1, max_length=64)]) -> list[list[float]]:
    feeds = feeds_for(texts)
    tokens = session.run(None, feeds)[0]
    sums = (tokens * feeds["attention_mask"][..., None]).sum(axis=1)
    return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).tolist()


@app.get("/ready")
def ready() -> dict[str, str | int | None]:
    decision = session.decision  # None while it runs as plain ORT does
    names = ("candidate", "provider", "source", "release")
    return {"worker": os.getpid()} | {name: decision and getattr(decision, name) for name in names}


@app.get("/metrics")
def metrics() -> Response:
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
