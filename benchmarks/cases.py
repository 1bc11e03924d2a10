"""How `ort-policy test` scales with a policy's rules and cases."""

from statistics import median

from benchmarks.commands import ORT_POLICY, in_turn
from benchmarks.tooling import write_rules


def write_suite(folder, count):
    """Return a policy of so many rules, with as many cases beside it."""
    cases = (
        f"  - name: c{n}\n    facts: {{label.site: s{n // 4}, android.api_level: {27 + n % 4 * 2}, "
        f"soc.model: sm{n % 7}150}}\n    expect: {{rule: r{n}}}\n"
        for n in range(count)
    )
    (folder / f"suite-{count}.test.yaml").write_text("version: 1\ncases:\n" + "".join(cases))
    return write_rules(folder / f"suite-{count}.yaml", count)


def time_cases(scratch):
    """Return the median seconds of `test` with 300 rules and 300 cases, and with 3,000 of each."""
    commands = [[ORT_POLICY, "test", write_suite(scratch, count)] for count in (300, 3000)]
    (few, many), _ = in_turn(commands, statuses=(0,))
    return median(few), median(many)
