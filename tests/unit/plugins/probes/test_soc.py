import pytest

from policy_engine.testing import FakeHost, read_facts
from policy_engine_plugins.probes import soc
from tests.support.phone import getprop


def chip(host):
    facts = read_facts(soc, host)
    return facts.get("soc.vendor"), facts.get("soc.model")


@pytest.mark.parametrize(
    ("properties", "hardware", "expected"),
    [
        ({"soc.manufacturer": "Mediatek", "soc.model": "MT6833V/NZA"}, "", ("mediatek", "mt6833")),
        ({"soc.manufacturer": "Google", "soc.model": "Tensor G3"}, "", ("google", "tensorg3")),
        ({"soc.manufacturer": "Spreadtrum", "soc.model": "T606"}, "", ("unisoc", "t606")),
        ({"soc.manufacturer": "HiSilicon", "soc.model": "Kirin"}, "", ("hisilicon", None)),
        ({"soc.manufacturer": "unknown", "soc.model": "unknown"}, "", (None, None)),
        ({"board.platform": "lahaina", "hardware": "qcom"}, "", ("qualcomm", None)),
        ({"board.platform": "msm8226"}, "Qualcomm MSM 8926 (Flattened Device Tree)", ("qualcomm", "msm8926")),
        (
            {"hardware.chipname": "exynos9611", "product.board": "universal9610"},
            "",
            ("samsung", "exynos9611"),
        ),
        ({"chipname": "SC7731G"}, "sc8830", ("unisoc", "sc7731")),
        ({"board.platform": "sc7180", "hardware": "qcom"}, "", ("qualcomm", "sc7180")),
        ({"product.board": "SM-G950F"}, "", (None, None)),
    ],
)
def test_a_phone_names_its_part_or_nothing(properties, hardware, expected):
    printed = getprop(**{f"ro.{name}": value for name, value in properties.items()})
    assert chip(FakeHost({"/proc/cpuinfo": f"Hardware\t: {hardware}\n"}, {"getprop": printed})) == expected


@pytest.mark.parametrize(
    ("compatible", "expected"),
    [
        ("acme,board rockchip,rk3588s", ("rockchip", "rk3588s")),
        ("rockchip,rk3588s-acme rockchip,rk3588", ("rockchip", "rk3588")),
        ("nvidia,p1234-0000 nvidia,tegra264 nvidia,tegra26x", ("nvidia", "tegra264")),
        ("acme,board amlogic,s922x amlogic,g12b", ("amlogic", "s922x")),
        ("acme,board amlogic,sm1", ("amlogic", None)),
        ("acme,board allwinner,sun50i-h616", ("allwinner", "h616")),
        ("fsl,imx8mp-evk fsl,imx8mp", ("nxp", "imx8mp")),
        ("samsung,w767 qcom,sc8180x", ("qualcomm", "sc8180x")),
        ("qcom,ifc6410 qcom,apq8064", ("qualcomm", "apq8064")),
        ("samsung,i9300 samsung,midas samsung,exynos4412 samsung,exynos4", ("samsung", "exynos4412")),
        ("linux,dummy-virt", (None, None)),
    ],
)
def test_a_board_is_read_from_its_device_tree(compatible, expected):
    files = {
        "/proc/device-tree/compatible": compatible.replace(" ", "\0"),
        "/proc/cpuinfo": "Hardware: BCM2835",
    }
    assert chip(FakeHost(files)) == expected
