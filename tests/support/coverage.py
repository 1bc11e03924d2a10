"""Small models, and what a mobile provider is estimated to take of them."""

from onnx import helper

from policy_engine.plugin import Candidate
from policy_engine.registry.plugins import load_registry
from tests.support import models

STATIC = (1, 3, 8, 8)


def chain(path, operators, shape=STATIC, kind=models.FLOAT):
    names = ["x", *(f"v{index}" for index in range(1, len(operators))), "y"]
    nodes = [helper.make_node(op, [names[at]], [names[at + 1]]) for at, op in enumerate(operators)]
    return models.save(path, nodes, [("x", kind, shape)], [("y", kind, shape)])


def estimate(model, provider="nnapi", facts=(), **settings):
    run = load_registry().vocabulary.providers[provider].estimate
    found = run(str(model), Candidate("c", provider, **settings), dict(facts))
    return found.taken, found.nodes, found.partitions, [blocker.code for blocker in found.blockers]
