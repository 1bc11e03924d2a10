import pytest

from policy_engine.facts.cgroups import available_memory, cpu_quota, memory_limit
from policy_engine.testing import FakeHost

MIB = 2**20
MEMINFO = {"/proc/meminfo": "MemTotal: 8388608 kB\nMemAvailable: 4194304 kB\n"}


def mount(point, kind, options="rw", root="/"):
    return f"36 27 0:32 {root} {point} rw,relatime shared:1 - {kind} cgroup {options}\n"


def host(membership, mounts, files):
    files = {f"/cg/{name}": str(text) for name, text in files.items()}
    return FakeHost({"/proc/self/cgroup": membership, "/proc/self/mountinfo": mounts} | MEMINFO | files)


V2 = mount("/cg", "cgroup2")
V1_QUOTA = {"cpu/cpu.cfs_quota_us": "150000\n", "cpu/cpu.cfs_period_us": "100000\n"}
QUOTAS = {
    "v2 in a namespace": ("0::/\n", V2, {"cpu.max": "50000 100000\n"}, 0.5),
    "v2 unlimited": ("0::/\n", V2, {"cpu.max": "max 100000\n"}, None),
    "v2 tighter parent": ("0::/a/b\n", V2, {"a/cpu.max": "2000 1000", "a/b/cpu.max": "4000 1000"}, 2.0),
    "v2 outside its namespace": ("0::/../other\n", V2, {"cpu.max": "1000 1000"}, None),
    "v2 garbage": ("0::/\n", V2, {"cpu.max": "1000 0"}, None),
    "escaped mount": ("0::/\n", mount("/cg/a\\040b", "cgroup2"), {"a b/cpu.max": "3000 1000"}, 3.0),
    "v1 subtree": (
        "3:cpu,cpuacct:/d/x\n",
        mount("/cg/cpu", "cgroup", "rw,cpu,cpuacct", "/d/x"),
        V1_QUOTA,
        1.5,
    ),
    "v1 unlimited": (
        "3:cpu:/\n",
        mount("/cg/cpu", "cgroup", "cpu"),
        V1_QUOTA | {"cpu/cpu.cfs_quota_us": -1},
        None,
    ),
    "hybrid": ("4:cpuset:/z\n3:cpu:/\n0::/\n", V2 + mount("/cg/cpu", "cgroup", "rw,cpu"), V1_QUOTA, 1.5),
    "no cgroups": ("", "", {}, None),
}


@pytest.mark.parametrize("case", QUOTAS)
def test_cpu_quota(case):
    *layout, expected = QUOTAS[case]
    assert cpu_quota(host(*layout)) == expected


def test_page_cache_counts_as_available():
    stat = f"anon {100 * MIB}\nactive_file {100 * MIB}\ninactive_file {200 * MIB}\n"
    files = {"a/memory.max": 512 * MIB, "a/memory.current": 400 * MIB, "a/memory.stat": stat}
    device = host("0::/a/b\n", V2, files | {"a/b/memory.max": "max\n"})
    assert (memory_limit(device), available_memory(device)) == (512 * MIB, 412 * MIB)


@pytest.mark.parametrize(("inherited", "limit", "free"), [(2**63 - 4096, 8192, 4096), (256 * MIB, 256, 256)])
def test_v1_memory_heeds_a_hidden_ancestor(inherited, limit, free):
    files = {"memory.limit_in_bytes": 2**63 - 4096, "memory.stat": f"hierarchical_memory_limit {inherited}\n"}
    device = host("4:memory:/\n", mount("/cg", "cgroup", "rw,memory"), files)
    assert (memory_limit(device), available_memory(device)) == (limit * MIB, free * MIB)


def test_unknown_memory_is_none():
    assert available_memory(FakeHost({})) is None
