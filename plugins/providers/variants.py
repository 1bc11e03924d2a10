"""What providers share when they list their variants."""

from policy_engine.plugin import Context


def has_operator(context: Context, name: str) -> bool:
    operators = context.facts.get("model.ops")
    return isinstance(operators, frozenset) and name in operators


def has_convolutions(context: Context) -> bool:
    return has_operator(context, "conv")


def fewer_threads(context: Context) -> list[int]:
    """Counts below the budget, largest first. Small models lose more to waking threads than they gain."""
    budget = context.threads
    if context.effort == "exhaustive":
        counts = {budget * 3 // 4, *(budget >> shift for shift in range(budget.bit_length()))}
    else:
        counts = {budget // 2, budget // 4, 1} if context.effort == "normal" else {budget // 4 or 1}
    return sorted(counts - {0, budget}, reverse=True)
