import json

import pytest

from policy_engine.errors import PolicyError
from policy_engine.policy.parser.facts_file import load_facts
from policy_engine.policy.values import coerce_fact
from policy_engine.types.declarations import facts_to_json
from tests.unit.policy.support import VOCABULARY


def read(tmp_path, text):
    (tmp_path / "facts").write_text(text)
    return load_facts(tmp_path / "facts", VOCABULARY)


TYPED = "{nvidia.driver: 1.10, memory.limit: 1KiB, Label.Tier: 07, soc.model: null, ort.providers: [CPU]}"


def test_facts_are_read_by_type(tmp_path):
    expected = {"nvidia.driver": "1.10", "memory.limit": 1024, "label.tier": "07", "ort.providers": {"cpu"}}
    assert read(tmp_path, TYPED) == expected


def test_facts_survive_json(tmp_path):
    facts = read(tmp_path, TYPED)
    assert read(tmp_path, json.dumps(facts_to_json(facts), indent="\t")) == facts


@pytest.mark.parametrize("text", ["", "[a]", "soc: {vendor: x}", "memory.limit: -1", "nvidia.driver: new"])
def test_a_bad_facts_file_is_an_error_with_a_place(tmp_path, text):
    with pytest.raises(PolicyError, match=r"facts:1:\d+: "):
        read(tmp_path, text)


def test_probed_values_take_their_canonical_form():
    assert coerce_fact(VOCABULARY.facts["ort.providers"], ["CPU"]) == frozenset({"cpu"})
    assert coerce_fact(VOCABULARY.facts["nvidia.driver"], 580) == "580"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("android.api_level", True),
        ("nvidia.driver", 1.1),
        ("ort.providers", "cpu"),
        ("cpu.load", float("nan")),
    ],
)
def test_probed_values_of_the_wrong_type_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        coerce_fact(VOCABULARY.facts[name], value)
