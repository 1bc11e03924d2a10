"""`export --format armnn`: a folder for a device's source tree, laid out so that `doctor --dump` reads it."""

import posixpath

from policy_engine import PolicyEngineError
from policy_engine.plugin import Export

from ...probes.android.vintf import HAL
from . import service
from .board import Board, load_board
from .performance import DEFAULT, MEASURED_DEFAULT, PROPERTIES

# Init reads the driver's own .rc first, which has no -c. This name sorts after it, to override it.
_RC, _TUNING_RC = "vendor/etc/init/armnn.rc", "tuning/armnn.rc"
_MANIFEST = "vendor/etc/vintf/manifest/armnn.xml"
_FIRST_WITH_OVERRIDE = 28
_SWITCHES = {
    "GpuAcc": "ARMNN_COMPUTE_CL_ENABLE",
    "CpuAcc": "ARMNN_COMPUTE_NEON_ENABLE",
    "CpuRef": "ARMNN_REF_ENABLE",
}


def export(request: Export) -> dict[str, str]:
    if "board" not in request.settings:
        raise PolicyEngineError(
            "the format armnn needs the description of a board", "add --set board=board.yaml"
        )
    board = load_board(request)
    hal = service.newest_hal(board.api_level)
    properties = _properties(board, hal)
    files = {
        "device.mk": _makefile(board, hal, properties),
        _MANIFEST: _manifest(hal),
        _RC: _init(board, hal, f" -t {board.tuning_file} -m {service.USE}" if board.tuning_file else ""),
        "vendor/build.prop": ["# What device.mk adds to the image, for `doctor --dump`.", *properties],
    }
    if board.tuning_file:
        written = _written_while_tuning(board.tuning_file)
        files[_TUNING_RC] = [
            *_init(board, hal, f" -t {written} -m {service.UPDATE} -o {board.tuning_level}"),
            *("", "on post-fs-data", f"    mkdir {posixpath.dirname(written)} 0770 system system"),
        ]
    return {name: "".join(f"{line}\n" for line in lines) for name, lines in files.items()}


def _properties(board: Board, hal: str) -> list[str]:
    """What was not measured ties with the CPU, and NNAPI gives a tie to its own kernels."""
    ratios = {
        name: board.ratios.get((entry.kind, entry.figure), 1.0)
        for name, entry in PROPERTIES.items()
        if hal in entry.hals
    }
    return [f"{name}={MEASURED_DEFAULT if value == DEFAULT else value}" for name, value in ratios.items()]


def _written_while_tuning(path: str) -> str:
    return path if path.startswith("/data/") else f"/data/vendor/armnn/{posixpath.basename(path)}"


def _init(board: Board, hal: str, tuning: str) -> list[str]:
    arguments = f"-c {','.join(board.backends)}{' -f' if board.fp16 else ''}{tuning}"
    command = f"service {service.NAME} /vendor/bin/hw/{service.executable(hal)} {arguments}"
    lines = [command, "    class hal", "    user system", "    group system"]
    if board.api_level >= _FIRST_WITH_OVERRIDE:
        lines.append("    override")
    return lines


def _manifest(hal: str) -> list[str]:
    return [
        '<manifest version="1.0" type="device">',
        '    <hal format="hidl">',
        f"        <name>{HAL}</name>",
        "        <transport>hwbinder</transport>",
        f"        <version>{hal}</version>",
        f"        <interface><name>IDevice</name><instance>{service.INSTANCE}</instance></interface>",
        "    </hal>",
        "</manifest>",
    ]


def _makefile(board: Board, hal: str, properties: list[str]) -> list[str]:
    def copy(source: str, target: str) -> str:
        return f"PRODUCT_COPY_FILES += $(ARMNN_FILES)/{source}:$(TARGET_COPY_OUT_VENDOR)/{target}"

    can_override = board.api_level >= _FIRST_WITH_OVERRIDE
    rc = "etc/init/armnn.rc" if can_override else f"etc/init/{service.executable(hal)}.rc"
    lines = [
        "# Include this from the product's device.mk.",
        "ARMNN_FILES := $(patsubst %/,%,$(dir $(lastword $(MAKEFILE_LIST))))",
        f"PRODUCT_PACKAGES += {service.executable(hal)}",
        *(f"{switch} := {int(backend in board.backends)}" for backend, switch in _SWITCHES.items()),
        f"DEVICE_MANIFEST_FILE += $(ARMNN_FILES)/{_MANIFEST}",
        *(f"PRODUCT_PROPERTY_OVERRIDES += {line}" for line in properties),
    ]
    if not board.tuning_file:
        return [*lines, copy(_RC, rc)]
    lines.append("# Build with ARMNN_TUNING=true, and run your models.")
    lines.append(f"# That writes {_written_while_tuning(board.tuning_file)}.")
    shipped = [copy(_RC, rc)]
    if board.tuning_file.startswith("/vendor/"):
        lines.append("# Put that file beside this one, and build again without it.")
        shipped.append(
            copy(posixpath.basename(board.tuning_file), board.tuning_file.removeprefix("/vendor/"))
        )
    return [*lines, "ifeq ($(ARMNN_TUNING),true)", copy(_TUNING_RC, rc), "else", *shipped, "endif"]
