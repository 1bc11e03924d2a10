"""Slips of writing that keep a test from ever matching."""

import json

import pytest

from policy_engine.review.lint.slips import slip_in
from tests.support.commands import cli

SLIPS = {
    "model.name: embed.onnx": "write 'embed'",
    "model.name: minilm/model": "`name=` or `--name`",
    r"model.name: C:\models\embed.ORT": "`name=` or `--name`",
    "model.name: {glob: 'embed*.onnx'}": "write 'embed*'",
    "label.site: fra, ams": "write [fra, ams]",
    "label.site: fra,ams": "write [fra, ams]",
    "label.site: fra|ams": "write [fra, ams]",
    "label.site: fra or ams": "write [fra, ams]",
    "label.site: '[fra, ams]'": "write [fra, ams]",
    "label.site: {glob: 'fra*, ams*'}": "one `glob` for each",
    "device.model: Pixel 7, Pixel 8": "write [pixel 7, pixel 8]",
    "device.model: Pixel 7, Galaxy S23": "write [pixel 7, galaxy s23]",
    "device.model: iPhone14,2, iPhone14,3": "write ['iphone14,2', 'iphone14,3']",
    "gpu.model: Tesla T4, NVIDIA A10G": "write [tesla t4, nvidia a10g]",
    "device.manufacturer: samsung,google": "write [samsung, google]",
    "soc.model: sm8450,sm8475": "write [sm8450, sm8475]",
    "cpu.features: {contains: 'avx2,fma'}": "write [avx2, fma]",
    "device.model: {glob: 'sm-{s91,s92}*'}": "one `glob` for each",
    "device.model: {glob: 'sm-(s91|s92)*'}": "one `glob` for each",
    "device.model: sm-{s911b,s921b}": "list each whole text",
    "label.${KEY}: x": "write the value itself",
    "label.$KEY: {exists: true}": "write the value itself",
    "label.\u201csite\u201d: fra": "write 'site'",
    "cpu.arch: x86_64, aarch64": "write [x86_64, aarch64]",
    "nnapi.drivers: {contains: 'armnn, neuron'}": "write [armnn, neuron]",
    "label.site: \u201cfra\u201d": "write 'fra'",
    "label.site: [ams, \u2018fra\u2019]": "write 'fra'",
    "label.site: '\"fra\"'": "write 'fra'",
    "label.site: ${SITE}": "write the value itself",
    "label.site: eu-$SITE": "write the value itself",
    "label.site: '{{ site }}'": "write the value itself",
    "label.site: '%SITE%'": "write the value itself",
    "label.site: <site>": "write the value itself",
    "device.model: 'Pixel 8 '": "write 'pixel 8'",
    "device.model: Pixel\u00a08": "write 'pixel 8'",
    "model.name: em\u200bbed": "write 'embed'",
    "label.site: eu\u2013west": "again as 'eu-west'",
    "label.site: zu\u0308rich": "again as 'z\u00fcrich'",
    "label.site: \uff46\uff52\uff41": "again as 'fra'",
    "label.site: fra,": "remove it",
    "label.site: '!= fra'": "write not: {label.site: fra}",
    "label.site: not fra": "write not: {label.site: fra}",
    "label.site: ^fra$": "`glob`",
}
REAL = [
    ("device.model", "iphone14,2"),
    ("device.model", "moto g(7) power"),
    ("device.model", 'galaxy tab 10.1"'),
    ("device.manufacturer", "sharp co., ltd."),
    ("board.model", "qualcomm technologies, inc. sm8550 qrd"),
    ("board.model", "rockchip,rk3588"),
    ("cpu.model", "power9, altivec supported"),
    ("cpu.model", "amd a10-9600p radeon r5, 10 compute cores 4c+6g"),
    ("cpu.model", "intel64 family 6 model 85 stepping 7, genuineintel"),
    ("gpu.model", "llvmpipe (llvm 15.0.7, 256 bits)"),
    ("gpu.model", "navi 21 [radeon rx 6800/6800 xt / 6900 xt]"),
    ("android.fingerprint", "google/shiba/shiba:14/ap2a.240805.005/12025142:user/release-keys"),
    ("model.name", "ch_ppocr_mobile_v2.0_cls_infer"),
    ("gpu.model", "amd radeon\u2122 780m"),
    ("label.site", "z\u00fcrich"),
    ("label.owner", "acme, inc."),
    ("label.site", "notre-dame"),
    ("label.state", "not set"),
    ("label.state", "not enrolled"),
    ("device.model", "macbookpro18,1"),
]


def findings(write_policy, test):
    rules = f"- id: a\n  match:\n    {test}\n  prefer: [cpu]\n- {{id: z, prefer: [auto]}}\n"
    return json.loads(cli("lint", "--format", "json", write_policy(f"version: 1\nrules:\n{rules}")).stdout)


@pytest.mark.parametrize("test", SLIPS)
def test_a_slip_is_a_warning_with_its_repair(write_policy, test):
    (found,) = findings(write_policy, test)
    assert (found["code"], found["severity"]) == ("impossible-value", "warning")
    assert SLIPS[test] in found["help"]


@pytest.mark.parametrize("glob", ["iphone14,*", "iphone1[45],?", "*, inc*", "sm-[a,s]*"])
def test_a_glob_for_real_values_is_no_slip(glob):
    assert slip_in("device.model", glob, is_glob=True) is None


@pytest.mark.parametrize(("fact", "value"), REAL)
def test_a_real_value_is_no_slip(fact, value):
    assert slip_in(fact, value) is None
