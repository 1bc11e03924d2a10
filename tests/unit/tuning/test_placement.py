import os
from types import SimpleNamespace

import pytest

from policy_engine.tuning.placement import logged_by, logged_placement, recorded_placement
from tests.support import models

CPU, GPU, NPU = "CPUExecutionProvider", "GpuExecutionProvider", "NpuExecutionProvider"
OPERATORS = ["Conv", "Conv", "Sin", "Relu"]
PREFIX = "2026-01-01 10:00:00.1 [V:onnxruntime:, session_state.cc:1 VerifyEachNodeIsAssignedToAnEp] "
SPLIT = [
    f" Node(s) placed on [{GPU}]. Number of nodes: 2",
    "  Gpu_1 (Gpu_1)",
    "  Gpu_2 (Gpu_2)",
    f" Node(s) placed on [{CPU}]. Number of nodes: 1",
    "  Sin (sin)",
    "  Later (a line about something else)",
]


def recorded(*entries):
    """Each entry is a provider and its operators. A node has its operator's name, in lower case."""

    def entry(provider, *operators):
        nodes = [SimpleNamespace(op_type=op, name=op.lower()) for op in operators]
        return SimpleNamespace(ep_name=provider, get_nodes=lambda: nodes)

    session = SimpleNamespace(get_provider_graph_assignment_info=lambda: [entry(*one) for one in entries])
    return recorded_placement(session, GPU)


def logged(*lines):
    return logged_placement("\n".join(PREFIX + line for line in lines), OPERATORS, GPU)


def test_coverage_is_the_share_of_nodes_off_the_cpu():
    assert recorded((GPU, "Conv", "Relu"), (NPU, "Abs"), (CPU, "Sin")).coverage == 0.75


def test_copies_between_providers_are_not_counted():
    placement = recorded((GPU, "MemcpyFromHost"), (GPU, "Conv"), (CPU, "Conv"))
    assert placement.by_operator() == {"Conv": [1, 1]}


def test_a_followers_nodes_are_not_the_candidates_own():
    assert recorded((NPU, "Conv"), (CPU, "Sin")).own == 0


def test_an_empty_record_has_no_coverage():
    assert recorded().coverage == 0


def test_a_compiling_provider_has_one_partition_for_each_entry():
    assert recorded((GPU, "Conv", "Relu"), (CPU, "Sin"), (GPU, "Abs")).partitions(b"") == 2


def test_a_provider_that_takes_every_node_singly_has_one_partition():
    assert recorded((GPU, "Conv"), (GPU, "Relu")).partitions(b"") == 1


def test_single_nodes_are_joined_into_partitions_along_the_graph(tmp_path):
    graph = "g (float[1] x) => (float[1] y) { a = Relu(x)  b = Abs(a)  c = Sin(b)  y = Neg(c) }"
    model = str(models.from_text(tmp_path / "m.onnx", graph))
    assert recorded((GPU, "Relu"), (GPU, "Abs"), (CPU, "Sin"), (GPU, "Neg")).partitions(model) == 2


def test_a_log_gives_a_provider_what_the_cpu_did_not_get():
    assert logged(*SPLIT).by_operator() == {"Conv": [2, 0], "Relu": [1, 0], "Sin": [0, 1]}


def test_a_logs_fused_nodes_are_the_partitions():
    assert logged(*SPLIT).partitions(b"") == 2


@pytest.mark.parametrize(("provider", "own"), [(GPU, 4), (NPU, 0), (CPU, 0)])
def test_a_log_can_give_all_nodes_to_one_provider(provider, own):
    assert logged(f" All nodes placed on [{provider}]. Number of nodes: 1").own == own


def test_a_log_that_says_nothing_shows_no_coverage():
    assert logged("something else").coverage == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_what_native_code_writes_to_stderr_is_returned(encoding):
    assert logged_by(lambda: os.write(2, "placed".encode(encoding))) == "placed"


def test_stderr_is_given_back_after_an_error(capfd):
    with pytest.raises(ZeroDivisionError):
        logged_by(lambda: 1 / 0)
    os.write(2, b"later")
    assert capfd.readouterr().err == "later"
