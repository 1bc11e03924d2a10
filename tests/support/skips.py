"""Pytest hooks: where CI=true, a test that skips fails, unless it is listed here."""

import os

import pytest

# The start of the test's id, the start of the skip's message, and why a sound CI machine may skip it.
ALLOWED = (
    (
        "tests/integration/android/test_java_plans.py::test_it_compiles_against_the_android_archive",
        "the Maven repository does not serve com.microsoft.onnxruntime:onnxruntime-android",
        "not every Maven mirror has Android archives",
    ),
    (
        "tests/integration/resolver/test_caching.py::test_another_cpu_budget_measures_its_threads",
        "one CPU has only one budget",
        "a container may be limited to one CPU",
    ),
    (
        "tests/integration/faults/test_cache.py::",
        "this system allows no private mounts",
        "a container may forbid user namespaces",
    ),
    (
        "tests/unit/plugins/probes/test_probes.py::test_registering_a_plugin_library_changes_no_ort_fact",
        "could not import 'onnxruntime_ep_openvino'",
        "OpenVINO has no wheel for some platforms, and the Makefile carries on without it",
    ),
    (
        "tests/unit/plugins/providers/test_real_providers.py::test_a_missing_cuda_library_is_named",
        "CUDA is installed here",
        "it needs a machine without CUDA",
    ),
    (
        "tests/integration/resolver/test_proof.py::",
        "this ONNX Runtime does not show the fault",
        "a later release may mend it, and a race needs two cores",
    ),
)


def _fail_unless_allowed(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        message = report.longrepr[2].removeprefix("Skipped: ")
        if not any(
            report.nodeid.startswith(test) and message.startswith(start) for test, start, _ in ALLOWED
        ):
            report.outcome = "failed"
            report.longrepr = f"skipped in CI, and not listed in tests/support/skips.py: {message}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_unless_allowed((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_unless_allowed((yield))
