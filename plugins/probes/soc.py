"""The system on a chip, from Android's properties or a board's device tree.

A code name that several chips share gives no model: a missing fact is better than a wrong one.
"""

import re
from collections.abc import Mapping

from policy_engine.plugin import Fact, Host, Probe, hookimpl

from . import spellings
from .android.properties import read_properties

_VENDOR_ALIASES = {
    "qti": "qualcomm",
    "qcom": "qualcomm",
    "mtk": "mediatek",
    "spreadtrum": "unisoc",
    "sprd": "unisoc",
    "brcm": "broadcom",
    "fsl": "nxp",
    "xlnx": "xilinx",
}
# How each vendor numbers its phone chips, and what the part number is. The first match counts.
_PHONE_PARTS = (
    ("qualcomm", r"sd[am] ?(\d{3})", r"sdm\1"),  # an SDA is the same chip without its modem
    ("qualcomm", r"(msm|apq|sm|qcm|qcs|sxr) ?(\d{4})", r"\1\2"),
    ("qualcomm", r"(qm|qcs)(\d{3})", r"\1\2"),
    ("qualcomm", r"sc([78][1-3]80)", r"sc\1"),  # Unisoc numbers its chips with `sc` too
    ("mediatek", r"mt(\d{4})", r"mt\1"),
    ("samsung", r"(?:(?:samsung)?exynos|universal) ?(\d{3,4})", r"exynos\1"),
    ("samsung", r"s5e(\d{4})", r"s5e\1"),
    ("hisilicon", r"kirin ?(\d{3,4}[a-z]{0,2}\b)", r"kirin\1"),
    ("unisoc", r"(sc(?=[5-9])|ums)(\d{3,4})", r"\1\2"),
    ("marvell", r"pxa(\d{3,4}|1l88)", r"pxa\1"),
    ("rockchip", r"rk(\d{4})", r"rk\1"),
    ("actions", r"atm(\d{4})", r"atm\1"),
    ("leadcore", r"lc(\d{4})", r"lc\1"),
    ("nvidia", r"tegra(\d{3})", r"tegra\1"),
    ("ti", r"omap(\d{4})", r"omap\1"),
)
_PLATFORM_VENDORS = (
    ("qualcomm", r"qcom|qualcomm"),
    ("samsung", r"exynos"),
    ("hisilicon", r"hi\d{4}|kirin"),
    ("google", r"gs\d01\b|zuma"),
    ("unisoc", r"spreadtrum|unisoc|sp\d{4}"),
    ("allwinner", r"sun\d+i"),
    ("amlogic", r"amlogic"),
    ("nvidia", r"tegra"),
)
# The same for device trees, where a vendor's boards are listed under its name too.
_TREE_PARTS = {
    "allwinner": r"(?:sun\d+i-)?([adfhrtv]\d{1,3}[a-z]?)",
    "amlogic": r"([ast]\d{3}[a-z]\d?|s\d{3})",
    "apple": r"(t\d{4})",
    "nvidia": r"(tegra\d{2,3})",
    "nxp": r"(imx\d\w*|l[sx]\d{4}a|s32\w+)",
    "ti": r"(am\d{2,4}\w*|j7\d\d\w*|dra\d+|omap\d{4})",
    "renesas": r"(r[789][a-z]\d\w+)",
    "spacemit": r"(k\d)",
    "st": r"(stm32mp\d+)",
    "xilinx": r"(zynqmp|versal)",
    **dict.fromkeys(
        (
            *("broadcom", "hisilicon", "marvell", "mediatek", "qualcomm", "realtek", "rockchip"),
            *("samsung", "sifive", "sophgo", "starfive", "thead", "unisoc"),
        ),
        r"([a-z]+\d{3,}[a-z]{0,2}|x1[ep]\d{5}|px30)",
    ),
}
_CHIP_SERIES = r"(apq|bcm|exynos|hi|ipq|msm|mt|qc[ms]|rk|s5[ep]|sa|sc|sd[amx]|sm|x1[ep])\d"

FACTS = (
    Fact(
        "soc.vendor",
        "text",
        "qualcomm, mediatek, samsung, google, hisilicon, unisoc, rockchip, ...",
        values=spellings.CHIP_VENDORS,
        aliases=_VENDOR_ALIASES | spellings.CHIP_BRANDS,
        form=r"[^\s,]+",
    ),
    Fact(
        "soc.model",
        "text",
        "the part number in lower case, without spaces or its bin: sm8650, rk3588",
        aliases=spellings.CHIP_ALIASES,
        form=spellings.CHIP_FORM,
    ),
    Fact(
        "board.model", "text", "its device tree's whole name for it, such as Raspberry Pi 4 Model B Rev 1.4"
    ),
)


@hookimpl
def ort_policy_probes() -> list[Probe]:
    return [Probe(name="soc", facts=FACTS, read=read_soc)]


def read_soc(host: Host) -> dict[str, str | None]:
    vendor = model = None
    if properties := read_properties(host):
        hardware = re.search(r"^Hardware\s*:(.*)", host.read("/proc/cpuinfo") or "", re.M)
        vendor, model = _of_phone(properties, hardware[1] if hardware else "")
    # Never /proc/cpuinfo on a board: every Raspberry Pi says BCM2835 there.
    if not vendor:
        vendor, model = _of_tree(_tree(host, "compatible").lower())
    return {"soc.vendor": vendor, "soc.model": model, "board.model": _tree(host, "model").strip() or None}


def _tree(host: Host, node: str) -> str:
    text = host.read(f"/proc/device-tree/{node}") or host.read(f"/sys/firmware/devicetree/base/{node}")
    return (text or "").replace("\0", "\n")


def _of_phone(properties: Mapping[str, str], hardware: str) -> tuple[str | None, str | None]:
    def stated(*names: str) -> list[str]:
        values = (properties.get(f"ro.{name}", "").lower() for name in names)
        return [value for value in values if value not in ("", "unknown")]

    maker = next((_vendor(re.split(r"[\s,]", name)[0]) for name in stated("soc.manufacturer")), None)
    for name in stated("soc.model"):
        if found := _phone_part([name], maker):
            return found
        if maker and re.search(r"\d|^tensor", name):
            return maker, name.replace(" ", "")
    # From the most exact to the least: the kernel and the platform often name a whole family.
    exact_boards = [name for name in stated("product.board") if re.match(r"(pxa|sc)\d", name)]
    names = [*stated("chipname", "hardware.chipname"), *exact_boards, hardware.lower()]
    names += stated("mediatek.platform", "product.board", "board.platform", "hardware", "arch")
    if found := _phone_part(names, maker):
        return found
    hinted = (vendor for vendor, hint in _PLATFORM_VENDORS if re.search(rf"\b(?:{hint})", " ".join(names)))
    return maker or next(hinted, None), None


def _phone_part(names: list[str], maker: str | None) -> tuple[str, str] | None:
    for name in names:
        for vendor, pattern, part in _PHONE_PARTS:
            if maker in (None, vendor) and (found := re.search(rf"(?<![a-z]){pattern}(?!\d)", name)):
                return vendor, found.expand(part)
    return None


def _of_tree(compatible: str) -> tuple[str | None, str | None]:
    entries = [(_vendor(maker), name) for maker, name in re.findall(r"([\w-]+),(\S+)", compatible)]
    known = [(vendor, name) for vendor, name in entries if vendor in _TREE_PARTS]
    # Entries go from the board to the chip, and boards have numbers too (samsung,gt510).
    of_last_vendor = [entry for entry in known if entry[0] == known[-1][0]]
    for vendor, name in sorted(of_last_vendor, key=lambda entry: not re.match(_CHIP_SERIES, entry[1])):
        if found := re.match(_TREE_PARTS[vendor] + r"(?:[-_]|$)", name):
            # A board named for a variant (rk3588s-evb) yields to an entry for that chip itself (rk3588).
            chips = (other for _, other in known if found[1] != name and found[1][:-1] == other)
            return vendor, next(chips, found[1])
    return (entries[-1][0] if known and entries[-1] in known else None), None


def _vendor(name: str) -> str:
    return _VENDOR_ALIASES.get(name, name)
