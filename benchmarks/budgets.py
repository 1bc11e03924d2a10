"""What `ignore_padding` and `quantize` gain within a bound, beside `quantize_dynamic` with its defaults.

The engine gets the first samples. Time and accuracy are measured on the others, and not by the engine's code.
"""

import contextlib
import pickle
import re
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from onnxruntime.quantization import quantize_dynamic
from tokenizers import Tokenizer

from benchmarks import traffic
from benchmarks.interleave import Contender, interleave, paired
from benchmarks.report import ForDevelopers, Targets, progress, table
from benchmarks.sessions import open_contender
from benchmarks.workloads import sentences
from policy_engine import Engine
from tests.support import testbed

PROCESSES, ROUNDS = 3, 5
POLICY = """version: 1
candidates: {bounded: {provider: cpu, %s}}
rules: [{id: cpu, prefer: [cpu, bounded]}]
"""


class Case(NamedTuple):
    title: str
    model: str
    bound: str  # as the table shows it
    most: float | None  # the target
    specs: dict  # of each contender
    decisions: list  # the seconds that each took, and its winner
    timed: list
    accuracy: Callable  # given the float session and another


def least_cosine(feeds):
    def figure(*sessions):
        least = 1
        for feed in feeds:
            real = feed["attention_mask"][..., None]
            one, other = ((real * each.run(None, feed)[0]).reshape(len(real), -1) for each in sessions)
            lengths = np.linalg.norm(one, axis=1) * np.linalg.norm(other, axis=1)
            least = min(least, *(one * other).sum(axis=1) / lengths)
        return f"cosine {least:.4f}"

    return figure


def least_rank_correlation(feeds):
    def figure(*sessions):
        ranks = ([each.run(None, feed)[0].ravel().argsort().argsort() for each in sessions] for feed in feeds)
        return f"rank correlation {min(np.corrcoef(*pair)[0, 1] for pair in ranks):.3f}"

    return figure


def agreement(labels_of):
    return lambda *sessions: f"agreement {np.equal(*map(labels_of, sessions)).mean():.1%}"


def word_error_rate(clips):
    tokenizer = Tokenizer.from_file(str(testbed.exported("whisper") / "tokenizer.json")).compile()

    def words(session, clip):
        return re.findall(r"\w+", tokenizer.decode(session.run(None, clip)[0].tolist()).lower())

    def figure(*sessions):
        pairs = [[words(each, clip) for each in sessions] for clip in clips]
        rate = sum(edits(*pair) for pair in pairs) / sum(len(right) for right, _ in pairs)
        return f"{rate:.1%} of words differ"

    return figure


def edits(right, other):
    row = list(range(len(other) + 1))
    for word in right:
        above, row = row, [row[0] + 1]
        for at, theirs in enumerate(other):
            row.append(min(above[at] + (word != theirs), above[at + 1] + 1, row[-1] + 1))
    return row[-1]


def prepare(scratch, name, path, terms, samples, weights=None):
    """Return each contender's spec for one file, and the engine's decision."""
    (policy := scratch / f"{name}.yaml").write_text(POLICY % terms)
    started = time.perf_counter()
    decision = Engine(policy, cache_dir=scratch / name).decide(path, inputs=samples, weights=weights)
    seconds = time.perf_counter() - started
    progress(decision.explain())
    quantize_dynamic(path, peer := scratch / f"{name}.onnx")
    specs = {
        "default": {"kind": "default", "file": str(path)},
        "ours": {"kind": "policy", "file": str(path), "policy": str(policy), "cache": str(scratch / name)},
        "peer": {"kind": "default", "file": str(peer)},
    }
    return specs, (seconds, next(trial for trial in decision.trials if trial.status == "chosen"))


def cases(scratch):
    def case(title, model, bound, most, terms, samples, timed, accuracy):
        specs, decision = prepare(scratch, re.sub(r"\W", "", title), testbed.fetch(model), terms, samples)
        return Case(title, model, bound, most, specs, [decision], timed, accuracy)

    def quantized(accuracy):
        return f"transform: quantize, accuracy: {{{accuracy}}}"

    seen, unseen = (found := sentences())[::2], found[1::2]
    terms = quantized("min_cosine: 0.993")
    yield case(
        "`minilm`, one sentence", "minilm", "cosine 0.993", 0.8, terms, seen, unseen, least_cosine(unseen)
    )

    seen, unseen = (found := traffic.batches(with_queries=False))[:12], found[12:24]
    real = np.mean([feed["attention_mask"].mean() for feed in unseen[:3]])
    title, terms = f"`minilm`, batches of {real:.0%} real tokens", "accuracy: {ignore_padding: true}"
    yield case(
        title,
        "minilm",
        "`ignore_padding` alone",
        real + 0.12,
        terms,
        seen[:4],
        unseen[:3],
        least_cosine(unseen),
    )
    title, terms = "`minilm`, padded batches", quantized("min_cosine: 0.98, ignore_padding: true")
    yield case(title, "minilm", "cosine 0.98", 0.42, terms, seen, unseen[:3], least_cosine(unseen))

    seen, unseen = (found := traffic.batches(with_queries=True))[:12], found[12:24]
    terms, figure = quantized("min_rank_correlation: 0.98"), least_rank_correlation(unseen)
    yield case("`rerank`", "rerank", "rank correlation 0.98", 0.45, terms, seen, unseen[:3], figure)

    original = open_contender(str(testbed.fetch("gpt2")), {"kind": "default"})
    steps = [next(traffic.reading(original, text))[0] for text in traffic.texts()[:28]]
    figure = agreement(
        lambda each: [
            logits.argmax() for text in traffic.texts()[24:48] for _, logits in traffic.reading(each, text)
        ]
    )
    terms = quantized("min_agreement: 90%")
    yield case("`gpt2`, a token", "gpt2", "agreement 90%", 0.45, terms, steps[:24], steps[24:], figure)

    crops = traffic.photographs()
    seen, unseen = crops[:96], crops[96:]
    figure = agreement(lambda each: [each.run(None, feed)[0].argmax() for feed in unseen])
    both = lambda *sessions: f"{logit_cosine(unseen, *sessions)}, {figure(*sessions)}"  # noqa: E731
    yield case(
        "`resnet18`", "resnet18", "cosine 0.98", None, quantized("min_cosine: 0.98"), seen, unseen[:4], both
    )

    yield whisper(scratch, quantized("min_cosine: 0.99"), quantized("min_agreement: 95%"))


def logit_cosine(feeds, *sessions):
    pairs = ([each.run(None, feed)[0].ravel() for each in sessions] for feed in feeds)
    return f"cosine {min(np.corrcoef(*pair)[0, 1] for pair in pairs):.4f}"


def whisper(scratch, encoder_terms, decoder_terms):
    seen, unseen = (clips := traffic.speech())[:16], clips[16:]
    files = [
        testbed.exported("whisper") / f"{part}.onnx" for part in ("encoder_model", "decoder_model_merged")
    ]
    originals = [open_contender(str(path), {"kind": "default"}) for path in files]
    runs = [[feed for feed, _ in traffic.transcribing(*originals, clip)] for clip in seen]
    # Each transcription's first call, and one of its steps, which stands for them all.
    samples = [feeds[0] for feeds in runs] + [feeds[1] for feeds in runs[:8]]
    weights = [1] * len(runs) + [sum(len(feeds) - 1 for feeds in runs) / 8] * 8
    encoders, first = prepare(scratch, "encoder", files[0], encoder_terms, seen)
    decoders, second = prepare(scratch, "decoder", files[1], decoder_terms, samples, weights)
    specs = {name: {"kind": "whisper", "parts": [encoders[name], decoders[name]]} for name in encoders}
    bound = "encoder cosine 0.99, decoder agreement 95%"
    return Case(
        "Whisper, a transcription",
        "whisper",
        bound,
        None,
        specs,
        [first, second],
        unseen[:2],
        word_error_rate(unseen),
    )


def ratios(case, scratch):
    (timed := scratch / "timed.pickle").write_bytes(pickle.dumps(case.timed))
    times = {name: [] for name in case.specs}
    for _ in range(PROCESSES):
        with contextlib.ExitStack() as stack:
            contenders, reference = {}, scratch / "reference.npz"
            reference.unlink(missing_ok=True)
            for name, spec in case.specs.items():
                contenders[name] = Contender(case.model, spec | {"saved": str(timed)}, reference, None)
                stack.callback(contenders[name].close)
            for name, blocks in interleave(contenders, ROUNDS).items():
                times[name] += blocks
    return {name: paired(blocks, times["default"]) for name, blocks in times.items()}


def describe(trial):
    layers = (f"{len(names)} {precision}" for precision, names in trial.layers.items())
    return ", ".join([*(name for name in trial.transforms if name != "quantize"), *layers]) or "float"


def run(scratch):
    rows, choices, goals = [], [], []
    for case in cases(scratch):
        found = ratios(case, scratch)
        sessions = {name: open_contender(None, spec) for name, spec in case.specs.items()}
        ours, peer = (
            f"{found[name]:.2f}; {case.accuracy(sessions['default'], sessions[name])}"
            for name in ("ours", "peer")
        )
        seconds = " and ".join(f"{seconds:.0f} s" for seconds, _ in case.decisions)
        rows.append([case.title, case.bound, ours, peer, seconds])
        choices.append([case.title, "; ".join(describe(trial) for _, trial in case.decisions)])
        goals += [(f"{case.title} / ORT's default", found["ours"], case.most)] if case.most else []
        progress(rows[-1])
    return [
        Targets(goals),
        table(["Model", "Bound", "The engine", "`quantize_dynamic`", "Tuning"], rows),
        ForDevelopers(table(["Model", "Rewrites, and layers by precision"], choices)),
    ]
