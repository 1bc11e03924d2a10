"""Session config keys that older releases of ORT accept and ignore. A start from the cache imports this."""

from collections.abc import Iterable

from policy_engine.policy.values import version_tuple

_FIRST_RELEASE = {
    "session.enable_dq_matmulnbits_fusion": "1.25",
    "session.layer_assignment_settings": "1.25",
    "session.qdq_matmulnbits_block_size": "1.25",
    "session.disable_qdq_constant_folding": "1.26",
    "session.inter_op.spin_backoff_max": "1.26",
    "session.inter_op.spin_duration_us": "1.26",
    "session.intra_op.spin_backoff_max": "1.26",
    "session.intra_op.spin_duration_us": "1.26",
    "session.use_memory_mapped_ort_model": "1.26",
    "optimization.constant_folding_max_output_size_in_bytes": "1.27",
    "mlas.kleidiai.conv_igemm_max_work": "1.28",
    "session.name_based_layer_assignment": "1.28",
    "session.kernel_dispatch_policy": "1.32",
}


def ignored_keys(keys: Iterable[str], ort_version: str) -> list[str]:
    """A sentence for each key that this release does not know yet."""
    return [
        f"ONNX Runtime {ort_version} ignores {key}, which needs {_FIRST_RELEASE[key]} or later"
        for key in sorted(_FIRST_RELEASE.keys() & keys)
        if version_tuple(ort_version) < version_tuple(_FIRST_RELEASE[key])
    ]
