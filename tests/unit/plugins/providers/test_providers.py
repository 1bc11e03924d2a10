"""What reaches ORT for the providers that cannot run here, seen through a stand-in for its classes."""

import importlib
import threading
import time
from types import SimpleNamespace

import pytest

from policy_engine import Engine, PolicyEngineWarning, PolicyError
from policy_engine.policy.config_support import ignored_keys
from policy_engine.policy.parser.loader import load_policy
from policy_engine.policy.planner import forced_plan
from policy_engine.registry.installed import all_entry_points
from policy_engine.registry.plugins import load_registry
from policy_engine.runtime import options
from policy_engine.runtime.compiled import open_compiled
from policy_engine.runtime.ort import import_ort
from policy_engine.runtime.session import open_session
from policy_engine.testing import check_plugin
from policy_engine.types.plan import Candidate
from tests.support.commands import write_files
from tests.support.contexts import make_context

VOCABULARY = load_registry().vocabulary
PROVIDERS = VOCABULARY.providers


class Options:
    def __init__(self):
        self.added, self.config, self.operators = {}, {}, []
        self.add_provider, self.add_session_config_entry = self.added.__setitem__, self.config.__setitem__


class Session:
    def __init__(self, model, options, **_):
        self.get_providers, self.inside, self.most = options.added.keys, 0, 0
        self.added = options.added

    def run(self, *_):
        self.inside += 1
        time.sleep(0.01)
        self.most, self.inside = max(self.most, self.inside), self.inside - 1

    run_with_iobinding = run_with_ort_values = run_with_ortvaluevector = run


@pytest.fixture
def recording(monkeypatch):
    monkeypatch.setattr(import_ort(), "SessionOptions", Options)
    monkeypatch.setattr(import_ort().capi.onnxruntime_inference_collection, "InferenceSession", Session)
    monkeypatch.setattr(options, "installed_version", {}.get)
    monkeypatch.setattr(
        import_ort().capi.onnxruntime_pybind11_state,
        "register_tensorrt_plugins_as_custom_ops",
        lambda made, given: made.operators.append(given),
        raising=False,
    )


def spec(provider, device=0, **settings):
    candidate = Candidate("c", provider, **settings)
    return make_context(candidate, device=device).baseline_spec(candidate)


@pytest.mark.parametrize(
    "entry", [entry for entry in all_entry_points() if entry.built_in], ids=lambda entry: entry.name
)
def test_a_built_in_plugin_passes_the_authors_checks(entry):
    check_plugin(importlib.import_module(entry.target))


@pytest.mark.parametrize(
    ("provider", "option", "spelt"),
    [
        ("tensorrt", "trt_fp16_enable", "True"),
        ("coreml", "EnableOnSubgraphs", "1"),
        ("qnn", "enable_htp_fp16_precision", "1"),
        ("directml", "disable_metacommands", "true"),
        ("cuda", "use_tf32", "1"),
        ("migraphx", "migraphx_fp16_enable", "1"),
    ],
)
def test_each_provider_gets_its_own_spelling_of_true(recording, provider, option, spelt):
    made = options.session_options(spec(provider, options={option: True}), PROVIDERS)
    assert made.added == {PROVIDERS[provider].ort_name: {option: spelt}}


def test_every_provider_of_a_chain_binds_to_the_device(recording):
    chain = spec("tensorrt", device=2, then=(Candidate("cuda", "cuda"),))
    assert [added["device_id"] for added in options.session_options(chain, PROVIDERS).added.values()] == [
        "2",
        "2",
    ]
    assert "device_id" not in chain.candidate.options  # or a cached decision would carry it to another GPU


def test_tensorrts_plugins_become_operators(recording):
    given = {"trt_extra_plugin_lib_paths": "mine.so"}
    assert options.session_options(spec("tensorrt", options=given), PROVIDERS).operators == [given]


def test_directml_counts_adapters_from_the_fastest(recording, monkeypatch):
    def adapter(number, rank):
        about = {"DxgiAdapterNumber": number, "DxgiHighPerformanceIndex": rank}
        return SimpleNamespace(ep_name="DmlExecutionProvider", device=SimpleNamespace(metadata=about))

    def passed(device, **given):
        return options.session_options(spec("directml", device, options=given), PROVIDERS).added

    laptop = [adapter("0", "1"), adapter("1", "0")]  # the screen's GPU is the slower one
    monkeypatch.setattr(import_ort(), "get_ep_devices", lambda: laptop)
    assert [passed(0), passed(1), passed(1, device_id=1)] == [
        {"DmlExecutionProvider": given} for given in ({}, {"device_id": "0"}, {"device_id": "1"})
    ]
    with pytest.raises(options.NoDevice, match="no device 2"):
        passed(2)


def test_xnnpack_takes_the_threads_from_ort(recording):
    made = options.session_options(spec("xnnpack"), PROVIDERS)
    assert (made.added["XnnpackExecutionProvider"], made.intra_op_num_threads) == (
        {"intra_op_num_threads": "4"},
        1,
    )
    assert made.config == {"session.intra_op.allow_spinning": "0"}


def test_built_in_webgpu_gets_its_options_as_config(recording):
    planar = spec("webgpu", options={"preferredLayout": "NCHW"})
    assert options.session_options(planar, PROVIDERS).config == {
        "ep.webgpuexecutionprovider.preferredLayout": "NCHW"
    }
    with pytest.raises(Exception, match="silently ignore"):
        options.providers_argument(planar, PROVIDERS)


@pytest.mark.parametrize(("provider", "serial"), [("directml", True), ("cuda", False)])
def test_only_a_provider_that_needs_it_runs_one_at_a_time(recording, provider, serial):
    session = open_session(b"", spec(provider), PROVIDERS)
    threads = [threading.Thread(target=run) for run in (session.run, session.run_with_iobinding) * 4]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert (session.most == 1, "run" in vars(session)) == (serial, serial)


@pytest.mark.parametrize(
    ("provider", "settings", "reason"),
    [
        ("directml", {"session": {"enable_mem_pattern": True}}, "needs enable_mem_pattern to be false"),
        ("directml", {"device": 1, "options": {"device_filter": "npu"}}, "cannot take both"),
        ("coreml", {"options": {"ProfileComputePlan": True}}, "does nothing without"),
        ("qnn", {"options": {"htp_arch": "79"}}, "only the plugin wheel"),
        ("qnn", {"options": {"soc_model": "SM8750"}}, "only the plugin wheel"),
        ("qnn", {"options": {"backend_type": "gpu", "htp_performance_mode": "burst"}}, "backend ignores"),
        ("qnn", {"options": {"extended_udma": True}}, "only the plugin wheel"),
        ("webgpu", {"options": {"enableInt64": True}}, "only the plugin wheel"),
        ("migraphx", {"options": {"migraphx_fp16_enable": False}}, "would silently override"),
    ],
)
def test_a_setting_that_ort_would_ignore_is_refused(recording, monkeypatch, provider, settings, reason):
    monkeypatch.setenv("ORT_MIGRAPHX_FP16_ENABLE", "1")
    with pytest.raises(options.Unavailable, match=reason):
        options.session_options(spec(provider, **settings), PROVIDERS)


@pytest.mark.parametrize(
    ("provider", "given", "status", "passed"),
    [
        ("coreml", {}, "wrong_output", {"ModelFormat": "MLProgram"}),
        ("coreml", {}, "low_coverage", {"ModelFormat": "MLProgram"}),
        ("coreml", {"ModelFormat": "NeuralNetwork"}, "wrong_output", {"MLComputeUnits": "CPUAndGPU"}),
        ("coreml", {"ModelFormat": "NeuralNetwork"}, "low_coverage", None),
        ("openvino", {"device_type": "GPU.1"}, "wrong_output", {"precision": "FP32"}),
        ("openvino", {"device_type": "NPU"}, "wrong_output", {"precision": "ACCURACY"}),
        ("openvino", {"device_type": "GPU", "precision": "FP16"}, "wrong_output", None),
        ("openvino", {}, "wrong_output", None),
        ("qnn", {}, "wrong_output", {"enable_htp_fp16_precision": "0"}),
        ("directml", {}, "wrong_output", {"disable_metacommands": "true"}),
        ("tensorrt", {"trt_fp16_enable": True}, "wrong_output", {"trt_layer_norm_fp32_fallback": "True"}),
    ],
)
def test_a_form_that_fails_has_a_remedy_unless_the_policy_fixed_it(provider, given, status, passed):
    remedies = make_context().remedies(Candidate("c", provider, given), status)
    spelt = [options.spell_options(PROVIDERS[provider], given | remedy.options, False) for remedy in remedies]
    assert [passed.items() <= text.items() for text in spelt] == [True] * bool(passed)


@pytest.mark.parametrize(
    ("provider", "option", "in_place"),
    [("coreml", "ModelCacheDirectory", True), ("migraphx", "migraphx_model_cache_dir", False)],
)
def test_core_ml_gets_the_same_cache_path_at_every_start(recording, tmp_path, provider, option, in_place):
    session = open_compiled(b"", spec(provider), PROVIDERS, str(tmp_path))
    assert (session.added[PROVIDERS[provider].ort_name][option] == str(tmp_path)) == in_place


def test_migraphx_knows_its_gpus_memory(tmp_path, monkeypatch):
    files = {
        "renderD128/device/mem_info_vram_total": "800\n",
        "renderD128/device/mem_info_vram_used": "300\n",
    }
    write_files(tmp_path, files)
    monkeypatch.setattr("policy_engine_plugins.providers.migraphx._DRM", tmp_path)
    assert options.free_device_memory(spec("migraphx"), PROVIDERS) == 500


def test_migraphx_knows_the_versions_of_its_libraries(tmp_path, monkeypatch):
    write_files(tmp_path, {"lib/libmigraphx_c.so.3": "", "lib/libmigraphx_c.so.3.0.70000": ""})
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    assert PROVIDERS["migraphx"].libraries()["libmigraphx_c"] == "libmigraphx_c.so.3.0.70000"


def test_nnapi_never_runs_without_its_flags():
    assert "Python cannot pass" in options.obstacle(Candidate("c", "nnapi", flags=("USE_FP16",)), PROVIDERS)


@pytest.mark.parametrize(
    "candidate",
    [
        "{provider: nnapi, flags: [CPU_ONLY, CPU_DISABLED]}",
        "{provider: qnn, options: {backend_type: htp, backend_path: x.so}}",
        "{provider: directml, session: {execution_mode: parallel}}",
    ],
)
def test_a_conflict_is_an_error_in_the_policy(write_policy, candidate):
    with pytest.raises(PolicyError, match=r"policy.yaml:2:\d+: \w+ (cannot take both|needs)"):
        Engine(write_policy(f"version: 1\ncandidates: {{c: {candidate}}}"))


def test_a_config_key_that_ort_does_not_know_is_warned_of(write_policy, conv_model):
    key = "session.intra_op.spin_duration_us"
    assert (len(ignored_keys([key], "1.24.4")), ignored_keys([key], "1.26.0")) == (1, [])
    with pytest.warns(PolicyEngineWarning, match="unknown config key 'session.typo'"):
        Engine(write_policy("version: 1")).decide(conv_model, overrides={"config": {"session.typo": 1}})


def gpu(capability, **more):
    return {
        "nvidia.compute_capability": capability,
        **{key.replace("_", "."): value for key, value in more.items()},
    }


@pytest.mark.parametrize(
    ("provider", "bad", "mended"),
    [
        ("nnapi", {"android.api_level": 26}, {"android.api_level": 27}),
        ("cuda", gpu("6.1", cudnn_version="9.11.0"), {"cudnn.version": "9.10.2"}),
        ("cuda", gpu("12.0", ort_version="1.23.0"), {"ort.version": "1.23.1"}),
        ("cuda", gpu("7.0", ort_cuda="13.0"), {"ort.cuda": "12.8"}),
        ("cuda", gpu("7.0", ort_package="onnxruntime-gpu", ort_version="1.27.0"), {"ort.version": "1.26.0"}),
        ("cuda", gpu("8.0", ort_cuda="13.0", cuda_version="12.9"), {"cuda.version": "13.1"}),
        (
            "cuda",
            gpu("8.0", ort_package="onnxruntime-gpu", ort_version="1.27.0", cudnn_version="8.9"),
            {"ort.version": "1.28.0"},
        ),
        ("cpu", {"ort.version": "1.23.2", "cpu.features": {"sme"}}, {"cpu.features": {"sme", "sme2"}}),
        ("cpu", {"ort.version": "1.24.3", "soc.model": "sm8850"}, {"ort.version": "1.24.4"}),
        ("directml", {"os.name": "windows", "os.version": "10.0.17763"}, {"os.version": "10.0.18362"}),
    ],
)
def test_a_known_issue_denies_exactly_the_bad_side(provider, bad, mended):
    policy = load_policy("builtin:default", VOCABULARY)
    [exclusion] = forced_plan(policy, provider, bad, VOCABULARY).excluded
    assert exclusion.status == "denied"
    assert "see https://" in exclusion.reason
    assert forced_plan(policy, provider, bad | mended, VOCABULARY).excluded == ()
