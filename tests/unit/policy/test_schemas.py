import json
from importlib.resources import files

import pytest
import yaml
from jsonschema import Draft202012Validator

from policy_engine.policy.parser.terms import ACCURACY, MEASURE, REQUIRE
from policy_engine.types.plan import Accuracy, Measure, Require
from tests.unit.policy.support import EXAMPLE, codes, with_candidate, with_rule
from tools import schema as generator


def validator(name):
    schema = json.loads(files("policy_engine_schemas").joinpath(f"{name}.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


POLICY = validator("policy")
GOOD = [
    EXAMPLE,
    "version: 1\ndeny: [{id: a, providers: all}]",
    with_rule("measure: false"),
    with_rule("measure: {rewrite: false}"),
    with_candidate("provider: cpu, model: a.onnx, accuracy: {min_agreement: 99%, outputs: [y]}"),
    with_rule("require: {accuracy: {min_rank_correlation: 0.99, ignore_padding: true}}"),
    with_rule("require: {accuracy: {atol: 1, ignore_padding: true}}"),
    with_rule("measure: {objective: throughput, concurrency: 4}"),
    with_rule("require: {accuracy: false, max_memory: 1.5GiB, max_startup: 2s, min_speedup: 1.2}"),
    with_rule("match: {any: [{not: {soc.vendor: [a, b]}}, {ort.providers: {contains: cuda}}]}"),
    with_candidate("provider: cpu, session: {graph_optimization_level: ORT_ENABLE_ALL}"),
]
BAD = [
    "rules: []",
    "version: 2",
    "version: 1\nrule: []",
    "version: 1\nrules: [{id: a, prefer: []}]",
    "version: 1\nrules: [{prefer: [cpu]}]",
    "version: 1\ndeny: [{id: a, providers: cuda}]",
    with_rule("match:"),
    with_rule("match: {soc.vendor: {regex: a}}"),
    with_rule("match: {any: []}"),
    with_rule("measure: {timeout: 30}"),
    with_rule("measure: {tolerance: -5%}"),
    with_rule("on_failure: retry"),
    with_rule("require: {accuracy: {min_cosine: 2}}"),
    with_rule("require: {accuracy: {min_cosine: 0.9, atol: 1}}"),
    with_rule("require: {accuracy: {min_agreement: 99%, rtol: 1}}"),
    with_rule("require: {accuracy: {min_rank_correlation: 0.9, rtol: 1}}"),
    with_rule("require: {accuracy: {ignore_padding: maybe}}"),
    with_rule("require: {accuracy: {outputs: []}}"),
    with_candidate("provider: cpu, model: small.onnx"),
    with_candidate("provider: cpu, transform: int8"),
    with_candidate("then: [cuda]"),
    with_candidate("provider: cpu, session: {threads: 1}"),
    with_candidate("provider: cpu, config: {session.disable_prepacking: maybe}"),
]


@pytest.mark.parametrize("text", GOOD + BAD)
def test_the_schema_agrees_with_the_loader(text):
    assert POLICY.is_valid(yaml.safe_load(text)) == (not codes(text)) == (text in GOOD)


def test_the_schema_is_up_to_date():
    assert json.loads(generator.render()) == POLICY.schema, "run `make docs`"


@pytest.mark.parametrize(("keys", "kind"), [(MEASURE, Measure), (REQUIRE, Require), (ACCURACY, Accuracy)])
def test_every_declared_key_has_its_field_in_the_plan(keys, kind):
    assert keys.keys() == set(kind._fields) - {"enabled", "check", "metrics"}


def test_facts_are_flat():
    assert validator("facts").is_valid({"label.a": "b", "ort.providers": ["cpu"], "soc.model": None})
    assert not validator("facts").is_valid({"soc": {"model": "x"}})
