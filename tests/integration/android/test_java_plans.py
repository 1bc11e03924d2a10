"""The exported source compiles for Android, and plans as Python does."""

import json
import zipfile
from random import Random

import pytest

from policy_engine.policy.parser.loader import load_policy
from policy_engine.policy.planner import make_plan
from policy_engine.policy.sources import locate
from policy_engine.registry.plugins import load_registry
from tests.integration.android import jvm

pytestmark = pytest.mark.external

PROVIDERS = ["cpu", "nnapi", "qnn", "webgpu", "xnnpack"]
VALUES = {
    "android.api_level": [24, 25, 26, 27, 28, 29, 31, 34, 35, 36],
    "nnapi.accelerated": [False, True],
    "soc.vendor": ["qualcomm", "Qualcomm", "mediatek", "google"],
    "soc.model": ["sm8650", "SM8850", "sm8845", "mt6989", "tensor", "s[m"],
    "device.model": ["Pixel 8", "Téléphone 3", "a.b", "axb", "日本 😀", "a&&b", "^x"],
    "ort.version": ["1.17.3", "1.23", "1.23.2", "1.24.3", "1.24.4", "1.25.0-rc1"],
    "memory.limit": [2**30, 4 * 2**30, 12 * 10**9],
    "cpu.features": list(map(frozenset, ([], ["sme"], ["sme", "sme2"], ["asimd", "sme2"]))),
    "ort.providers": list(map(frozenset, (["cpu"], ["cpu", "nnapi", "xnnpack"], PROVIDERS))),
    "label.tier": ["beta", "Beta", "stable", ""],
}
TESTS = {
    "android.api_level": [29, [27, 35], {"lt": 27}, {"gte": 29, "lte": 34}, {"gt": 34}],
    "nnapi.accelerated": [True, False],
    "soc.vendor": ["QUALCOMM", ["google", "mediatek"], {"exists": False}],
    "soc.model": [{"glob": glob} for glob in ("sm8*", "*8[4-6]?", "[!s]*", "s[[]m", "s[m", "*8*5*")],
    "device.model": ["téléphone 3", "a.b", *({"glob": glob} for glob in ("a.*", "?? ?", "a[&&]*", "[^a]*"))],
    "ort.version": ["1.23", {"lte": "1.24"}, {"gt": "1.24.3"}, {"lt": "1.23.1"}, ["1.17", "1.25"]],
    "memory.limit": [{"lt": "4GiB"}, {"gte": "12GB"}],
    "cpu.features": [{"contains": "sme"}, {"contains": ["sme", "sme2"]}, {"exists": True}],
    "label.tier": ["beta", {"exists": True}],
    # Export answers these beforehand.
    "os.name": ["android", "linux", {"glob": "*d"}, {"exists": False}],
    "nvidia.driver": [{"gte": 500}, {"exists": False}],
    "ort.providers": [{"contains": "cuda"}, {"contains": "qnn"}],
}


def condition(random, depth=2):
    kind = random.choice(["any", "all", "not", "", ""]) if depth else ""
    if not kind:
        return {fact: random.choice(TESTS[fact]) for fact in random.sample(list(TESTS), random.randint(1, 2))}
    parts = [condition(random, depth - 1) for _ in range(2)]
    return {kind: parts[0] if kind == "not" else parts}


def generated_policy(random):
    candidates = {
        "npu": {"provider": "nnapi", "flags": ["USE_FP16", "CPU_DISABLED"]},
        "both": {"provider": "nnapi", "then": ["xnnpack"]},
    }
    rules = [
        {
            "id": f"r{index}",
            "match": {"all": [condition(random), condition(random, 0)]},
            "prefer": random.sample([*PROVIDERS, *candidates, "coreml"], random.randint(1, 4)),
            "on_failure": random.choice(["fallback", "error"]),
        }
        for index in range(60)
    ]
    denies = [
        {"id": f"d{index}", "match": condition(random, 0), "providers": denied}
        for index, denied in enumerate([["cpu"], ["nnapi", "qnn"], ["xnnpack"], "all"])
    ]
    return json.dumps({"version": 1, "candidates": candidates, "rules": rules, "deny": denies})


def as_line(facts):
    def text(value):
        return ",".join(value) if isinstance(value, frozenset) else str(value)

    return "\t".join(f"{name}={text(value)}" for name, value in facts.items()) + "\n"


def in_words(plan):
    falls_back = plan.on_failure == "fallback" and not plan.cpu_denied
    names = [word for candidate in plan.candidates for word in (candidate.name, *sorted(candidate.flags))]
    return " ".join([plan.rule or "null", f"falls_back={json.dumps(falls_back)}", *names])


@pytest.mark.parametrize("seed", [None, 1, 2], ids=["shipped", "generated", "another"])
def test_java_and_python_plan_the_same_on_1000_devices(tmp_path, write_policy, seed):
    random, vocabulary = Random(seed or 0), load_registry().vocabulary
    source = str(write_policy(generated_policy(random))) if seed else "builtin:android"
    devices = [
        {name: random.choice(values) for name, values in VALUES.items() if random.random() < 0.85}
        | {"os.name": "android"}
        for _ in range(1000)
    ]
    policy = load_policy(locate(source), vocabulary)
    wanted = [in_words(make_plan(policy, facts, vocabulary)) for facts in devices]
    assert len(set(wanted)) > 8
    assert jvm.App(tmp_path, source).run("Plans", stdin="".join(map(as_line, devices))) == wanted


def test_policy_text_stays_text(tmp_path, write_policy):
    text = '"); system.exit(1); // \\u0022 \\ */ $x é 😀'
    rules = [{"id": "odd", "match": {"label.a": [text, "two\nlines\r"]}, "prefer": ["cpu"]}]
    policy = write_policy(json.dumps({"version": 1, "rules": rules}, ensure_ascii=False))
    plans = jvm.App(tmp_path, policy).run("Plans", stdin=f"label.a={text}\nlabel.a=other\n")
    assert [line.split()[0] for line in plans] == ["odd", "null"]


@pytest.fixture
def shipped(tmp_path):
    return jvm.export(tmp_path / "src", "builtin:android", "--set", "package=com.example.policy")


def test_it_compiles_against_the_android_archive(shipped, tmp_path):
    try:
        (archive,) = jvm.artifacts("com.microsoft.onnxruntime:onnxruntime-android:1.17.3:aar")
    except LookupError as absent:
        pytest.skip(str(absent))
    with zipfile.ZipFile(archive) as opened:
        classes = opened.extract("classes.jar", tmp_path)
    jvm.javac(shipped, [classes, *jvm.artifacts(jvm.ANDROID)], tmp_path / "out")
    assert (tmp_path / "out/com/example/policy/OrtPolicy.class").exists()
