"""`export --format json`: one device's plan, for any runtime."""

import json

from policy_engine.lint.coverage import estimates_for, estimates_to_json
from policy_engine.plugin import Export
from policy_engine.policy.planning import make_plan
from policy_engine.policy.values import facts_to_json

FORMAT = 1


def export(request: Export) -> dict[str, str]:
    policy, facts, vocabulary = request.policy, request.device(), request.vocabulary
    document = {"version": FORMAT, **make_plan(policy, facts, vocabulary).to_dict()}
    if request.model:
        document["estimates"] = estimates_to_json(estimates_for(policy, facts, request.model, vocabulary))
    return {"plan.json": json.dumps(document | {"facts": facts_to_json(facts)}, indent=2) + "\n"}
