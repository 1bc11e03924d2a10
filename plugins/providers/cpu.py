"""ORT's own CPU provider. Threads matter most, and the arena and dynamic blocks seldom do."""

from policy_engine.plugin import Context, Provider, Settings, version_tuple

from .variants import fewer_threads, has_convolutions, has_operator


def _variants(context: Context) -> list[list[Settings]]:
    thorough, exhaustive = context.effort != "rapid", context.effort == "exhaustive"
    has_pool = context.threads > 1
    groups = [[Settings(session={"intra_op_num_threads": count}) for count in fewer_threads(context)]]
    if has_pool and (thorough or context.objective == "cpu_time"):
        groups.append([Settings(config={"session.intra_op.allow_spinning": "0"})])
    # The last level only changes the layout of convolutions, which some depthwise ones lose by.
    if exhaustive or (thorough and has_convolutions(context)):
        groups.append([Settings(session={"graph_optimization_level": "extended"})])
    # ORT keeps DequantizeLinear in order to fuse it. Where it cannot, weights are converted at every run.
    if thorough and has_operator(context, "dequantizelinear"):
        groups.append([Settings(config={"session.disable_quant_qdq": "1"})])
    # Only on request: it can stay on in the application's own thread, and change NumPy's results there.
    if exhaustive:
        groups.append([Settings(config={"session.set_denormal_as_zero": "1"})])
    if exhaustive or context.objective == "memory":
        groups.append([Settings(session={"enable_cpu_mem_arena": False})])
        groups.append([Settings(session={"enable_mem_pattern": False})])
    if exhaustive and has_pool:
        groups.append([Settings(config={"session.dynamic_block_base": "4"})])
        if version_tuple(str(context.facts.get("ort.version"))) >= (1, 26):  # older ones ignore it silently
            spins = [{"session.intra_op.spin_duration_us": micros} for micros in ("1000", "100")]
            groups[1] += [Settings(config=spin) for spin in spins]
    return groups


PROVIDER = Provider(
    name="cpu", ort_name="CPUExecutionProvider", on_cpu=True, compiled="graph", variants=_variants
)
