"""Values that no device can have."""

import json

import pytest

from policy_engine.facts.dump import DumpHost
from policy_engine.facts.gather import gather_facts
from policy_engine.policy.parser.loader import load_policy
from policy_engine.registry.plugins import load_registry
from policy_engine.review.lint.values import impossible_values, is_possible
from policy_engine.testing import check_plugin
from policy_engine_plugins.probes import android, gpu, host, model, ort, soc
from tests.support.commands import cli, write_files
from tests.support.phone import PHONE


def helps(match, frame="rules: [{id: a, match: {%s}, prefer: [cpu]}]"):
    vocabulary, text = load_registry().vocabulary, f"version: 1\n{frame % match}".encode()
    policy = load_policy("/p.yaml", vocabulary, lambda name: text if name == "/p.yaml" else b"version: 1")
    return [finding.help for finding in impossible_values(policy, vocabulary)]


WRONG = {
    "cpu.arch: ARM64": "'aarch64'",
    "cpu.arch: [x86_64, amd64]": "'x86_64'",
    "cpu.arch: {eq: x86-64}": "'x86_64'",
    "cpu.arch: armv7l": "'arm'",
    "cpu.arch: {glob: 'arm64*'}": "'aarch64'",
    "not: {any: [{os.name: darwin}]}": "'macos'",
    "os.name: {glob: linx}": "'linux'",
    "os.name: Windows 11": "'windows'",
    "board.model: 'Raspberry Pi*'": "{glob: 'raspberry pi*'}",
    "label.pool: [cpu, 'gpu-?']": "{glob: 'gpu-?'}",
    "soc.model: SM8650-AB": "'sm8650'",
    "soc.model: MT6989Z/CZA": "'mt6989'",
    "soc.model: Exynos 9810": "'exynos9810'",
    "soc.model: Exynos 2400": "'s5e9945'",
    "soc.model: Tensor G3": "'tensorg3'",
    "soc.model: Qualcomm Snapdragon 8 Gen 1": "'sm8450'",
    "soc.model: Snapdragon 8+ Gen1": "'sm8475'",
    "soc.model: Snapdragon 9 Gen 7": "the part number",
    "soc.model: sm8450 sm8475": "write [sm8450, sm8475]",
    "soc.model: sm8450/sm8475": "write [sm8450, sm8475]",
    "cpu.arch: amd64 arm64": "write [x86_64, aarch64]",
    "cpu.features: {contains: avx2 fma}": "write [avx2, fma]",
    "soc.model: kalama": "the part number",
    "soc.model: {glob: '*snapdragon*'}": "the part number",
    "soc.model: {glob: 'sm8.*'}": "'sm8*'",
    "soc.vendor: qualcom": "'qualcomm'",
    "soc.vendor: mediatke": "'mediatek'",
    "soc.vendor: QTI": "'qualcomm'",
    "soc.vendor: 'Qualcomm Technologies, Inc.'": "'qualcomm'",
    "gpu.vendor: NVIDIA Corporation": "'nvidia'",
    "gpu.vendor: mali": "'arm'",
    "device.manufacturer: samsumg": "'samsung'",
    "cpu.features: {contains: avx512}": "'avx512f'",
    "cpu.features: {contains: [avx2, avx512vnni]}": "'avx512_vnni'",
    "cpu.features: {contains: sse4.2}": "'sse4_2'",
    "cpu.features: {contains: 'amx_*'}": "amx_tile, amx_int8",
    "ort.providers: {contains: CUDAExecutionProvider}": "'cuda'",
    "ort.package: onnxruntime_gpu": "'onnxruntime-gpu'",
    "model.dtypes: {contains: fp16}": "'float16'",
    "android.api_level: 14": "'34'",
    "android.api_level: {gte: 12}": "'31'",
    "nvidia.compute_capability: {gte: 86}": "'8.6'",
}
RIGHT = [
    "soc.model: [sm9999, SM8650, mt7001, tensor, tensorg9, zynqmp, x1e80100, imx8mp, kirin9000sl, a311d]",
    "soc.model: {glob: 'sm8[56]?0'}",
    "soc.model: {glob: '*50'}",
    "soc.model: {glob: '??'}",
    "soc.vendor: [acme, sifive, st, leadcore]",
    "soc.vendor: {glob: 'qualcom*'}",
    "cpu.arch: [ppc64le, s390x, riscv32, loongarch64, aarch64_be]",
    "os.name: [freebsd, ios]",
    "gpu.vendor: [arm, moore threads]",
    "cpu.features: {contains: [sme2p1, avx10, avx512pf, avx512ifma, avx512_vbmi2, asimdrdm, fma4, sse4a]}",
    "android.api_level: [15, 16, 40]",
    "board.model: {glob: 'Raspberry Pi*'}",
    "soc.model: {exists: false}",
    "device.manufacturer: {glob: 'Sony *'}",
]


@pytest.mark.parametrize("match", WRONG)
def test_an_impossible_value_gets_the_right_spelling(match):
    [help] = helps(match)
    assert WRONG[match] in help


@pytest.mark.parametrize("match", RIGHT)
def test_a_new_or_rare_value_is_no_finding(match):
    assert helps(match) == []


def test_denies_are_checked_too():
    assert helps("os.name: osx", "deny: [{id: a, match: {%s}, providers: all}]") == ["did you mean 'macos'?"]


def test_what_the_probes_give_is_possible(tmp_path):
    registry = load_registry()
    for name, value in gather_facts(registry, DumpHost(str(write_files(tmp_path, PHONE)))).facts.items():
        for text in value if isinstance(value, frozenset) else [str(value).lower()]:
            assert is_possible(registry.vocabulary.facts[name], text), (name, text)


@pytest.mark.parametrize("plugin", [android, gpu, host, model, ort, soc])
def test_the_built_in_declarations_pass_the_kit(plugin):
    check_plugin(plugin)


def test_an_alias_never_matches(write_policy):
    policy = write_policy("version: 1\nrules: [{id: a, match: {cpu.arch: arm64}, prefer: [cpu]}]")
    for arch, rule in (("aarch64", None), ("arm64", "a")):
        facts = write_policy(f"cpu.arch: {arch}", "facts.yaml")
        assert (
            json.loads(cli("explain", "--policy", policy, "--facts", facts, "--json").stdout)["rule"] == rule
        )


def test_a_plugins_values_without_a_form_are_the_only_ones(install_plugin):
    install_plugin(
        "acme_power",
        """
        from policy_engine.plugin import Fact, Probe, hookimpl
        @hookimpl
        def ort_policy_probes():
            fact = Fact("power.source", "text", values=("mains", "battery"), aliases={"ac": "mains"})
            return [Probe(name="power", facts=[fact], read=lambda host: {})]
        """,
    )
    assert helps("power.source: [Mains, AC, sun], not: {power.source: {glob: 'x*'}}") == [
        "did you mean 'mains'?",
        *["choose from: battery, mains"] * 2,
    ]
