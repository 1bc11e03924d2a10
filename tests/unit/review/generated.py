"""Random policies over a few facts, and enough devices to tell any two of their conditions apart."""

import json
from itertools import product

from tests.unit.policy.support import load

VALUES = {
    "android.api_level": [None, 26, 27, 28, 29, 30],
    "nvidia.driver": [None, "0", "1", "1.1", "1.2", "1.2.5", "1.3", "2", "3"],
    "soc.model": [None, "a", "ab", "abx", "ax", "b", "x"],
    "gpu.vendor": [None, "nvidia", "amd", "x"],
    "model.quantized": [None, False, True],
    "cpu.load": [None, 0.0, 0.5, 0.7, 1.0, 2.0],
    "ort.providers": [None, *map(frozenset, ([], ["cuda"], ["nnapi"], ["cuda", "nnapi"]))],
}
OPERANDS = {
    "android.api_level": [27, 28, 29],
    "nvidia.driver": ["1", "1.0", "1.2", "2"],
    "cpu.load": [0.5, 1],
}
CANDIDATES = {"npu": {"provider": "nnapi", "flags": ["CPU_DISABLED"]}}


def _test(random, fact, globs):
    if random.random() < 0.1:
        return {"exists": random.random() < 0.5}
    if fact in OPERANDS:
        operator = random.choice(["eq", "lt", "lte", "gt", "gte", "in"])
        return {
            operator: random.sample(OPERANDS[fact], 2) if operator == "in" else random.choice(OPERANDS[fact])
        }
    if fact == "soc.model":
        return random.choice(["a", "AB", ["a", "b"], *({"glob": glob} for glob in globs)])
    if fact == "ort.providers":
        return {"contains": random.choice(["cuda", "nnapi"])}
    return random.choice(VALUES[fact][1:3])


def condition(random, facts, globs, depth=2):
    kind = random.choice(["any", "all", "not", "", "", ""]) if depth else ""
    if not kind:
        return {fact: _test(random, fact, globs) for fact in random.sample(facts, random.randint(1, 2))}
    parts = [condition(random, facts, globs, depth - 1) for _ in range(2)]
    return {kind: parts[0] if kind == "not" else parts}


def document(random, facts, globs=("a*", "ab*", "*")):
    rules = [
        {
            "id": f"r{index}",
            "match": condition(random, facts, globs),
            "prefer": random.sample(["cpu", "cuda", "npu"], random.randint(1, 2)),
            "measure": {"tolerance": random.choice(["5%", "5%", "9%"])},
        }
        for index in range(random.randint(1, 6))
    ]
    denies = [
        {"id": f"d{index}", "match": condition(random, facts, globs, 1), "providers": [provider]}
        for index, provider in enumerate(random.sample(["cpu", "cuda", "nnapi"], random.randint(0, 2)))
    ]
    return {"version": 1, "candidates": CANDIDATES, "rules": rules, "deny": denies}


def loaded(policy):
    return load(json.dumps(policy, indent=1))


def devices(facts):
    names = sorted({*facts, "gpu.vendor"})
    for values in product(*(VALUES[name] for name in names)):
        yield {name: value for name, value in zip(names, values, strict=True) if value is not None}
