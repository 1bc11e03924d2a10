"""Contexts and trials that are made up, for tests that need no model file and no process."""

from policy_engine.cache.store import Store
from policy_engine.model.identity import Model
from policy_engine.model.workload import Workload
from policy_engine.runtime.context import Context
from policy_engine.types.declarations import Settings
from policy_engine.types.model_info import ModelInfo
from policy_engine.types.plan import BASELINE, Measure, Plan, Require
from policy_engine.types.trial import Status, Trial


def model_info(inputs=(), ops=("Relu",), dtypes=("float32",)):
    return ModelInfo(1, tuple(ops), tuple(dtypes), tuple(inputs), (), (), ())


def make_context(*candidates, measure=None, require=None, ops=("Relu",), providers=None, **fields):
    """A context on seeded inputs and four threads. `providers` take the place of the installed ones."""
    context = Context(
        model=Model("m.onnx", "m.onnx", "m", "digest", model_info(ops=ops), ()),
        siblings={},
        workload=Workload(None, [{"x": (1,)}], None, (), given=True),
        plan=Plan("only", candidates or (BASELINE,), (), measure or Measure(), require or Require()),
        key={"model": "digest", "input shapes": [{"x": [1]}], "expected outputs": None},
        facts={},
        failed_probes=(),
        threads=4,
        device=0,
        overrides=Settings(),
        custom_ops=(),
        transforms={},
        store=Store([]),
        may_store_model=True,
        pin=None,
    )._replace(**fields)
    if providers is None:
        return context
    by_name = {provider.name: provider for provider in providers}
    return type("Context", (Context,), {"providers": by_name})(*context)


def make_trial(candidate="cpu", cost=None, status=Status.PASSED, **fields):
    """A trial whose provider has its candidate's name, and whose speedup follows from its cost."""
    fields = {"provider": candidate, "speedup": cost and 1 / cost, **fields}
    return Trial(candidate=candidate, status=Status(status), cost=cost, **fields)
