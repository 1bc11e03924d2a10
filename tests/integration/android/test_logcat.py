import json
import subprocess
import sys
import textwrap

import pytest

from tests.support import environments, models
from tests.support.commands import cli


def summary(partitions, nodes, taken, process=4321):
    return (
        f"10-05 12:00:01.123  {process}  4400 W onnxruntime:  [W:onnxruntime:, "
        "nnapi_execution_provider.cc:225 GetCapability] NnapiExecutionProvider::GetCapability, "
        f"number of partitions supported by NNAPI: {partitions} "
        f"number of nodes in the graph: {nodes} number of nodes supported by NNAPI: {taken}\n"
    )


@pytest.fixture
def doctor(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "log.txt").write_bytes(text.encode(encoding))
        result = cli("doctor", "--logcat", tmp_path / "log.txt", "--json")
        report = json.loads(result.stdout)
        figures = [(row["taken"], row["nodes"], row["partitions"]) for row in report["partitions"]]
        return result.exit_code, figures, {finding["code"]: finding for finding in report["findings"]}

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_situation_3_nnapi_took_11_of_724_nodes(doctor, encoding):
    status, figures, found = doctor(f"noise é\n{summary(3, 724, 11)}".replace("\n", "\r\n"), encoding)
    assert (status, figures) == (1, [(11, 724, 3)])
    assert "NNAPI took 11 of 724 nodes (2%) in 3 partitions, on line 2" in found["low-coverage"]["message"]
    assert "float16" in found["low-coverage"]["help"]


def test_the_second_pass_replaces_the_first_of_its_process(doctor):
    text = summary(2, 100, 90) + summary(2, 100, 95, process=77) + summary(1, 104, 104)
    assert doctor(text)[:2] == (0, [(104, 104, 1), (95, 100, 2)])


def test_another_model_does_not_hide_a_poor_one(doctor):
    assert doctor(summary(3, 724, 11) + summary(2, 600, 590))[:2] == (1, [(11, 724, 3), (590, 600, 2)])


def test_situation_2_shows_in_the_log(doctor):
    status, _, found = doctor(
        "W onnxruntime: All ops will fallback to CPU EP, because system NNAPI feature level"
    )
    assert (status, list(found)) == (1, ["provider-ran-nothing"])


def test_a_log_without_the_lines_says_how_to_get_them(doctor):
    assert "log_severity_level" in doctor("nothing\n")[2]["no-partition-lines"]["help"]


def test_a_missing_log_is_an_error(tmp_path):
    result = cli("doctor", "--logcat", tmp_path / "absent")
    assert (result.exit_code, "cannot read" in result.stderr) == (2, True)


@pytest.mark.external
def test_a_real_log_of_qnn(doctor, tmp_path, write_policy):
    """Its wheel logs the line only for an EP context."""
    policy = write_policy("""
        version: 1
        candidates: {it: {provider: qnn, options: {soc_model: 57}, session: {log_severity_level: 1}}}
        rules: [{id: r, prefer: [it], measure: false}]
    """)
    model = models.conv(tmp_path / "static.onnx", shape=(1, 3, 32, 32))
    code = textwrap.dedent("""
        import sys, onnxruntime, policy_engine
        decision = policy_engine.Engine(sys.argv[2]).decide(sys.argv[1])
        options = decision.session_options()
        options.add_session_config_entry("ep.context_enable", "1")
        onnxruntime.InferenceSession(sys.argv[1], options)
        onnxruntime.InferenceSession(sys.argv[1].replace(".onnx", "_ctx.onnx"), decision.session_options())
    """)
    env = environments.packages("onnxruntime-qnn")
    log = subprocess.run([sys.executable, "-c", code, model, policy], env=env, capture_output=True, text=True)
    status, ((taken, nodes, partitions),), _ = doctor(log.stderr)
    assert (status, taken, partitions) == (0, nodes, 1)
