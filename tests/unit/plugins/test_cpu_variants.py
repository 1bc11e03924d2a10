import pytest

from policy_engine.plugin import Context, declared_providers


@pytest.mark.parametrize(
    ("operator", "effort", "expected"),
    [
        ("dequantizelinear", "rapid", False),
        ("dequantizelinear", "normal", True),
        ("dequantizelinear", "exhaustive", True),
        ("conv", "exhaustive", False),
    ],
)
def test_dequantization_is_folded_only_where_there_is_some(operator, effort, expected):
    facts = {"model.ops": frozenset({operator})}
    context = Context(facts=facts, threads=1, device=0, effort=effort, objective="latency", options={})
    variants = [each for group in declared_providers()["cpu"].variants(context) for each in group]
    assert any(each.config == {"session.disable_quant_qdq": "1"} for each in variants) == expected
