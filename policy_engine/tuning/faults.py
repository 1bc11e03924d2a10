"""What a trial's error says about another try. Pure."""

import re
from collections.abc import Iterable

from policy_engine.runtime.options import NoDevice
from policy_engine.tuning.worker import TrialFault
from policy_engine.types.declarations import Provider
from policy_engine.types.trial import Status

# As ORT's arena, C++, Python, CUDA, cuBLAS, Vulkan, Direct3D and the kernel's killer put it.
_OUT_OF_MEMORY = re.compile(
    r"failed to allocate|available memory of|bad.alloc|MemoryError|unable to allocate|ALLOC_FAILED"
    r"|out.?of.?(device.)?memory|8007000E|SIGKILL",
    re.IGNORECASE,
)


def is_out_of_memory(reason: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(reason))


def may_pass(fault: TrialFault, providers: Iterable[Provider]) -> bool:
    """Return whether it is an error on a device that is there. A library may come, or memory be freed."""
    is_absent = isinstance(fault.error, NoDevice) or any(
        each.no_device and re.search(each.no_device, fault.reason) for each in providers
    )
    return fault.status in (Status.FAILED, Status.UNAVAILABLE) and not is_absent
