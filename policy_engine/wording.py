"""Words and figures that the library, the terminal and the pages share."""

SOURCES = {
    "measured": "measured now",
    "cache": "from the cache",
    "rules": "by the rules alone, not measured",
    "forced": "forced by ORT_POLICY_FORCE",
    "fallback": "as the fallback",
}


def format_duration(milliseconds: float) -> str:
    return f"{milliseconds:.3g} ms" if milliseconds < 999 else f"{milliseconds / 1000:.3g} s"


def format_size(size: int) -> str:
    for unit, factor in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size} B"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
