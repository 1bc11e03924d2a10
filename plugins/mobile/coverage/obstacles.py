"""What stops a provider from taking a node, and the estimate that follows from it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from policy_engine.plugin import Blocker, Estimate

from .values import Node


class Obstacle(NamedTuple):
    """Why a provider leaves a node to the CPU."""

    code: str
    cause: str
    repair: str


OPERATOR = Obstacle(
    "operator",
    "an operator that it lacks",
    "export the model without those operators, or use another provider",
)
ATTRIBUTE = Obstacle(
    "attribute",
    "attributes or inputs that it does not take",
    "export the nodes with such attributes in a plainer form",
)
OPSET = Obstacle("opset", "an old operator version", "export the model with opset 13 or later")
RANK = Obstacle("rank", "a rank that it does not take", "reshape around the nodes of that rank")
DYNAMIC = Obstacle(
    "dynamic-shape",
    "a dynamic dimension",
    "give each input's sizes with --shape NAME=SIZES, and ship the file that export --format model writes",
)
TO_FLOAT32 = "ship the float32 model that export --format model writes"


def in_subgraph(repair: str) -> Obstacle:
    return Obstacle("subgraph", "a place inside an If, Loop or Scan", repair)


def wrong_type(dtype: str | None, float16_repair: str) -> Obstacle:
    if dtype == "float16":
        return Obstacle("float16", "float16 data", float16_repair)
    if dtype == "int8":
        return Obstacle("data-type", "int8 activations", "quantize activations to uint8")
    return Obstacle(
        "data-type", "a data type that it does not take", "keep other data types at the ends of the model"
    )


def to_estimate(obstacles: Mapping[Node, Obstacle | None], not_alone: Collection[str] = ()) -> Estimate:
    """Add up nodes that are in the graph's order. A partition of one `not_alone` operator is dropped."""
    taken = [group for group in _partitions(obstacles) if len(group) > 1 or group[0].op not in not_alone]
    stopped: dict[Obstacle, Counter[str]] = defaultdict(Counter)
    for node, obstacle in obstacles.items():
        if obstacle:
            stopped[obstacle][node.op] += 1
    blockers = [
        Blocker(obstacle.code, operators.total(), f"{obstacle.cause} ({_listed(operators)})", obstacle.repair)
        for obstacle, operators in sorted(stopped.items(), key=lambda pair: -pair[1].total())
    ]
    return Estimate(len(obstacles), sum(map(len, taken)), len(taken), tuple(blockers))


def _partitions(obstacles: Mapping[Node, Obstacle | None]) -> Iterator[Sequence[Node]]:
    """As in ORT, a node joins the earliest partition that needs nothing from a later one."""
    stages: dict[Node, int] = {}
    groups: dict[tuple[object, int], list[Node]] = defaultdict(list)
    for node, obstacle in obstacles.items():
        if obstacle:
            stages[node] = max((stages[parent] for parent in node.parents), default=0)
        else:
            stages[node] = max(
                (stages[parent] + bool(obstacles[parent]) for parent in node.parents), default=1
            )
            groups[node.body, stages[node]].append(node)
    return iter(groups.values())


def _listed(operators: Counter[str]) -> str:
    listed = ", ".join(f"{count} {op}" for op, count in operators.most_common(4))
    return f"{listed}, ..." if len(operators) > 4 else listed
