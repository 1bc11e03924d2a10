"""ORT's own CPU provider."""

from policy_engine.plugin import Context, Provider, Settings, hookimpl


def _variants(context: Context) -> list[list[Settings]]:
    threads = context.threads
    counts = {threads // 2, 1} if context.effort != "rapid" else {1}
    groups = [
        [Settings(session={"intra_op_num_threads": n}) for n in sorted(counts)[::-1] if 0 < n < threads]
    ]
    if threads > 1 and context.effort != "rapid":
        groups.append([Settings(config={"session.intra_op.allow_spinning": "0"})])
    return groups


@hookimpl
def ort_policy_providers() -> list[Provider]:
    return [
        Provider(
            name="cpu", ort_name="CPUExecutionProvider", on_cpu=True, compiled="graph", variants=_variants
        )
    ]
