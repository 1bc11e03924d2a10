"""The CPU and memory that Linux lets this process use: cgroup v1, v2 or both, nested or in a namespace."""

import re
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from policy_engine.registry.hooks import Host

V1_UNLIMITED = 1 << 62  # v1 spells "no limit" as a number near 2**63

Number = TypeVar("Number", int, float)


class _Group(NamedTuple):
    folder: str
    v2: bool


def cpu_quota(host: Host) -> float | None:
    """How many CPUs' worth of time the tightest enclosing cgroup allows."""
    return least(_quota(host, group) for group in _groups(host, "cpu"))


def memory_limit(host: Host) -> int | None:
    """The least of the RAM and every enclosing cgroup's limit."""
    return least([_meminfo(host, "MemTotal"), *(_limit(host, group) for group in _groups(host, "memory"))])


def available_memory(host: Host) -> int | None:
    """The bytes that can still be allocated. Page cache counts as free, since the kernel gives it back."""
    if host.local and sys.platform in ("darwin", "win32"):
        import psutil

        return psutil.virtual_memory().available
    headrooms = (_headroom(host, group) for group in _groups(host, "memory"))
    return least([_meminfo(host, "MemAvailable"), *headrooms])


def free_address_space(host: Host) -> int | None:
    """The bytes that this process can still map under its RLIMIT_AS, or None where it has no such limit."""
    limit = re.search(r"^Max address space\s+(\d+)", host.read("/proc/self/limits") or "", re.M)
    used = re.search(r"^VmSize:\s*(\d+) kB", host.read("/proc/self/status") or "", re.M)
    return max(0, int(limit[1]) - int(used[1]) * 1024) if limit and used else None


def least(values: Iterable[Number | None]) -> Number | None:
    return min((value for value in values if value is not None), default=None)


def _quota(host: Host, group: _Group) -> float | None:
    files = ["cpu.max"] if group.v2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
    words = [word for file in files for word in (host.read(f"{group.folder}/{file}") or "").split()]
    if len(words) != 2:
        return None
    quota, period = map(_number, words)  # "max" and "-1" mean no quota
    return quota / period if quota and period else None


def _limit(host: Host, group: _Group) -> int | None:
    if group.v2:
        # Above memory.high the kernel throttles the whole group.
        return least(_number(host.read(f"{group.folder}/memory.{name}")) for name in ("max", "high"))
    own = _number(host.read(f"{group.folder}/memory.limit_in_bytes"))
    # This one covers the ancestors that a container cannot see.
    limit = least([own, _memory_stat(host, group).get("hierarchical_memory_limit")])
    return limit if limit is not None and limit < V1_UNLIMITED else None


def _headroom(host: Host, group: _Group) -> int | None:
    limit = _limit(host, group)
    if limit is None:
        return None
    usage_file, prefix = ("memory.current", "") if group.v2 else ("memory.usage_in_bytes", "total_")
    usage = _number(host.read(f"{group.folder}/{usage_file}")) or 0
    stat = _memory_stat(host, group)
    reclaimable = stat.get(f"{prefix}inactive_file", 0) + stat.get(f"{prefix}active_file", 0)
    return max(0, limit - max(0, usage - reclaimable))


def _memory_stat(host: Host, group: _Group) -> dict[str, int]:
    text = host.read(f"{group.folder}/memory.stat") or ""
    return {key: int(value) for key, value in re.findall(r"^(\w+) (\d+)$", text, re.M)}


def _meminfo(host: Host, key: str) -> int | None:
    found = re.search(rf"^{key}:\s*(\d+) kB", host.read("/proc/meminfo") or "", re.M)
    return int(found[1]) * 1024 if found else None


def _number(text: str | None) -> int | None:
    return int(text) if text and text.strip().isdecimal() else None


def _groups(host: Host, controller: str) -> list[_Group]:
    """This process's cgroup for one controller, and its visible ancestors."""
    memberships = re.findall(r"^\d+:([^:\n]*):(.*)$", host.read("/proc/self/cgroup") or "", re.M)
    # On a hybrid system a controller that is bound to v1 is absent from v2.
    v1_paths = [path for controllers, path in memberships if controller in controllers.split(",")]
    paths = v1_paths or [path for controllers, path in memberships if not controllers]
    if not paths:
        return []
    v2, path = not v1_paths, _parts(paths[0])
    if ".." in path:  # the process is outside its namespace's root, so no visible limit is its own
        return []
    usual_mount = "/sys/fs/cgroup" if v2 else f"/sys/fs/cgroup/{controller}"
    mounts = list(_mounts(host, controller, v2)) or [([], usual_mount)]
    # A container may be shown only a subtree. The mount that starts highest shows the most ancestors.
    views = [(path[len(root) :], point) for root, point in mounts if path[: len(root)] == root]
    below, point = max(views, key=lambda view: len(view[0]), default=([], mounts[-1][1]))
    return [_Group("/".join([point, *below[:depth]]), v2) for depth in range(len(below) + 1)]


def _mounts(host: Host, controller: str, v2: bool) -> Iterator[tuple[list[str], str]]:
    """For each mount of the hierarchy: which cgroup is at its top, and where it is mounted."""
    for line in (host.read("/proc/self/mountinfo") or "").splitlines():
        mount, filesystem = (half.split() for half in line.partition(" - ")[::2])
        if len(mount) < 5 or not filesystem or filesystem[0] != ("cgroup2" if v2 else "cgroup"):
            continue
        if v2 or controller in filesystem[-1].split(","):
            yield _parts(_unescape(mount[3])), _unescape(mount[4])


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part]
