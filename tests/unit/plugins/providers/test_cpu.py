import pytest

from policy_engine.plugin import Context
from policy_engine.runtime.settings import describe
from policy_engine_plugins.providers.cpu import PROVIDER


def variants(threads=16, effort="normal", objective="latency", **facts):
    facts = {name.replace("_", "."): value for name, value in facts.items()}
    context = Context(facts=facts, threads=threads, device=0, effort=effort, objective=objective, options={})
    return [describe(settings) for group in PROVIDER.variants(context) for settings in group]


@pytest.mark.parametrize(
    ("effort", "counts"), [("rapid", [4]), ("normal", [8, 4, 1]), ("exhaustive", [12, 8, 4, 2, 1])]
)
def test_more_effort_tries_more_thread_counts(effort, counts):
    assert [
        int(variant.split("=")[1]) for variant in variants(effort=effort) if "num_threads" in variant
    ] == counts


def test_one_thread_has_nothing_to_tune_but_the_layout_of_convolutions():
    assert variants(threads=1) == []
    assert variants(threads=1, model_ops=frozenset({"conv"})) == ["graph_optimization_level=extended"]


def test_the_memory_objective_tries_the_arena():
    assert "enable_cpu_mem_arena=false" in variants(effort="rapid", objective="memory")


@pytest.mark.parametrize(("version", "tried"), [("1.24.4", False), ("1.26.0", True)])
def test_spin_durations_are_tried_only_where_ort_reads_them(version, tried):
    assert (
        any("spin_duration" in variant for variant in variants(effort="exhaustive", ort_version=version))
        == tried
    )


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
    tried = variants(threads=1, effort=effort, model_ops=frozenset({operator}))
    assert any("disable_quant_qdq" in variant for variant in tried) == expected
