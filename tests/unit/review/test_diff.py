import json

import pytest

from tests.support.commands import cli, write_files
from tests.unit.policy.support import EXAMPLE


@pytest.fixture
def diff(write_policy):
    return lambda new, *flags, old=EXAMPLE: cli(
        "diff", write_policy(old, "old.yaml"), write_policy(new, "new.yaml"), *flags
    )


def test_another_way_to_write_the_same_policy_is_no_change(diff):
    head, old, flagships, *rest = EXAMPLE.split("  - id: ")
    new = (
        "  - id: ".join([head, flagships, old, *rest]).replace("flagships", "fast").replace("the image", "it")
    )
    result = diff(
        new.replace("USE_FP16, CPU_DISABLED", "CPU_DISABLED, USE_FP16").replace("lt: 27", "lte: 26")
    )
    assert (result.exit_code, result.stdout) == (0, "The policies are equivalent.\n")


@pytest.mark.parametrize(
    ("old", "new", "message", "difference"),
    [
        ("max_p95: 40ms", "max_p95: 30ms", "rule flagships changed", "require.max_p95: 40ms -> 30ms"),
        (
            "level: 4",
            "level: 5",
            "rule servers changed",
            "gpu: options.trt_builder_optimization_level: 4 -> 5",
        ),
        ("gte: 29", "gte: 30", "rule flagships -> rule rest", "measure.tolerance: 20% -> 5%"),
        (
            "lt: 580.65",
            "lt: 590",
            "deny stale-driver applies to more devices",
            "candidates: [gpu, cuda] -> []",
        ),
    ],
)
def test_a_change_is_named_with_its_difference(diff, old, new, message, difference):
    result = diff(EXAMPLE.replace(old, new), "--json")
    assert result.exit_code == 1
    assert (
        difference
        in {change["message"]: change for change in json.loads(result.stdout)}[message]["differences"]
    )


def test_the_hosts_behind_each_change_are_counted(diff, tmp_path):
    hosts = {f"{n}.json": json.dumps({"android.api_level": 24 + n}) for n in range(6)}
    hosts |= {"gpu/a.yaml": "label.pool: gpu"}
    new = EXAMPLE.replace("lt: 27", "lt: 29").replace("on_failure: error", "on_failure: fallback")
    result = diff(new, "--json", "--fleet", write_files(tmp_path / "hosts", hosts))
    counts = {
        change["message"]: (change["hosts"], change["measure_again"]) for change in json.loads(result.stdout)
    }
    assert (counts["rule rest -> rule old-phones"], counts["rule servers changed"]) == ((2, 2), (1, 0))
    assert "3 of 7 hosts would be treated differently; 2 would measure again" in result.stderr


def test_a_malformed_host_is_skipped_with_a_warning(diff, tmp_path):
    hosts = write_files(tmp_path / "hosts", {"a.yaml": "label.pool: gpu", "bad.json": "{"})
    result = diff(EXAMPLE, "--fleet", hosts)
    assert "0 of 1 host " in result.stdout
    assert "bad.json" in result.stderr


def test_what_cannot_be_decided_is_inconclusive(diff):
    policy = "version: 1\nrules: [{id: a, match: {any: [%s]}, prefer: [cpu]}]"
    short, long = "{soc.model: {glob: '*50'}}", "{soc.model: {glob: '*650'}}"
    result = diff(policy % short, old=policy % f"{short}, {long}")
    assert (result.exit_code, "cannot tell" in result.stderr) == (3, True)


def test_a_new_candidate_is_shown_beside_a_new_threshold(diff):
    policy = "version: 1\nrules: [{id: a, match: {android.api_level: {gte: 21}}, prefer: %s}]"
    result = diff(
        policy % "[nnapi, cuda, migraphx, cpu], measure: {tolerance: 20%}", "--json", old=policy % "[cpu]"
    )
    [change] = json.loads(result.stdout)
    assert change["differences"] == [
        "candidates: [cpu] -> [nnapi, cuda, migraphx, cpu]",
        "measure.tolerance: 5% -> 20%",
    ]
    assert change["example"] == {"android.api_level": 27}


def test_counts_are_never_negative(diff):
    policy = "version: 1\nrules: [{id: a, match: {gpu.count: %s}, prefer: [cpu]}]"
    assert diff(policy % "0", old=policy % "{gt: -7, lt: 1}").exit_code == 0
