"""ort-policy explain --fleet"""

from policy_engine.cli.display import Screen, new_table, plain
from policy_engine.cli.hosts import read_hosts, warn_of_untold
from policy_engine.cli.messages import print_json
from policy_engine.policy.types import Policy
from policy_engine.review.hosts import Host, Reach, count_rules
from policy_engine.types.declarations import Facts, Vocabulary
from policy_engine.wording import plural


def explain_fleet(
    policy: Policy, vocabulary: Vocabulary, source: str, added: Facts, timeout: float, as_json: bool
) -> None:
    """Print how many hosts each rule serves. The `added` facts replace every host's own."""
    hosts = (
        Host({**host.facts, **added}, () if "model.name" in added else host.models)
        for host in read_hosts(source, timeout, vocabulary)
    )
    reach = count_rules(policy, vocabulary, hosts)
    warn_of_untold(reach.untold, "the policy matches", ". Add --name or --model")
    unreached = [rule.id for rule in policy.rules if rule.id not in reach.served]
    if not as_json:
        _show(policy, reach, unreached)
        return
    rules = [
        {
            "id": rule.id,
            "description": rule.description,
            "hosts": reach.served.get(rule.id, 0),
            "shadowed": reach.shadowed.get(rule.id, 0),
        }
        for rule in policy.rules
    ]
    totals = {"hosts": reach.hosts, "unmatched": reach.served.get(None, 0), "unreached": unreached}
    print_json({"policy": policy.root, **totals, "rules": rules})


def _show(policy: Policy, reach: Reach, unreached: list[str]) -> None:
    screen, table = Screen(), new_table("rule", "hosts", "share", "description", right=("hosts", "share"))
    screen.print(
        plain(f"The rules of {policy.root}, on {plural(reach.hosts, 'host')}", "bold"),
        end="\n\n",
        soft_wrap=True,
    )
    rows = [(rule.id, reach.served.get(rule.id, 0), rule.description) for rule in policy.rules]
    if None in reach.served:
        rows.append(("(no rule)", reach.served[None], ""))
    for name, hosts, description in rows:
        cells = (name, f"{hosts:,}", f"{hosts / reach.hosts:.1%}", description)
        table.add_row(*(plain(cell, "" if hosts else "dim") for cell in cells))
    screen.print(table)
    screen.line()
    for name in unreached:
        taken = reach.shadowed.get(name)
        cause = (
            f"it matches {plural(taken, 'host')}, but an earlier rule wins" if taken else "none matches it"
        )
        screen.print(plain(f"No host reaches {name}: {cause}."))
    if not unreached:
        screen.print(plain("Every rule is reached."))
