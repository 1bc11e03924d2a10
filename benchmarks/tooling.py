"""How lint, test and diff scale, beside OPA."""

import json
from random import Random
from statistics import median

from benchmarks.commands import ORT_POLICY, in_turn
from benchmarks.interleave import paired
from benchmarks.report import Targets
from tests.support.environments import conda_package


def write_rules(path, count, tolerance="5%"):
    rules = [(f"s{n // 4}", 27 + n % 4 * 2, f"sm{n % 7}*") for n in range(count)]
    path.write_text(
        "version: 1\nrules:\n"
        + "".join(
            f"  - id: r{n}\n    match:\n      label.site: {site}\n      android.api_level: {{gte: {level}}}\n"
            f'      soc.model: {{glob: "{glob}"}}\n    prefer: [nnapi, cpu]\n'
            f"    measure: {{tolerance: {tolerance}}}\n"
            for n, (site, level, glob) in enumerate(rules)
        )
        + "  - {id: rest, prefer: [cpu]}\n"
    )
    path.with_suffix(".rego").write_text(
        "package policy\n"
        + "".join(
            f'matching contains "r{n}" if {{\n  input["label.site"] == "{site}"\n'
            f'  input["android.api_level"] >= {level}\n  glob.match("{glob}", null, input["soc.model"])\n}}\n'
            for n, (site, level, glob) in enumerate(rules)
        )
    )
    return path


def write_suite(folder, count):
    """Return a policy of so many rules, with as many cases beside it."""
    cases = (
        f"  - name: c{n}\n    facts: {{label.site: s{n // 4}, android.api_level: {27 + n % 4 * 2}, "
        f"soc.model: sm{n % 7}150}}\n    expect: {{rule: r{n}}}\n"
        for n in range(count)
    )
    (folder / f"suite-{count}.test.yaml").write_text("version: 1\ncases:\n" + "".join(cases))
    return write_rules(folder / f"suite-{count}.yaml", count)


def host_facts(random):
    kind = Random(random.randrange(20_000))
    return {
        "label.site": f"s{kind.randrange(400)}",
        "android.api_level": kind.randrange(26, 37),
        "soc.model": f"sm{kind.randrange(9)}{kind.randrange(9)}50",
        "soc.vendor": "qualcomm",
        "os.name": "android",
        "os.version": "14",
        "cpu.arch": "aarch64",
        "cpu.features": ["asimd", "asimddp", "fp", "i8mm"],
        "cpu.cores": 8,
        "cpu.usable": 8,
        "memory.limit": random.randrange(2**32, 2**33),
        "gpu.vendor": "qualcomm",
        "ort.version": "1.32.0",
        "ort.providers": ["cpu", "nnapi", "xnnpack"],
    }


def write_hosts(folder, count):
    random = Random(0)
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}.json").write_text(json.dumps(host_facts(random)))
    return folder


def run(scratch):
    small, large = (write_rules(scratch / f"{count}.yaml", count) for count in (1000, 10_000))
    opa = [conda_package("opa") / "bin" / "opa", "check", small.with_suffix(".rego")]
    lints = [[ORT_POLICY, "lint", "--strict", path] for path in (small, large)]
    (peer, thousand, many), _ = in_turn([opa, *lints], statuses=(0,))
    suites = [[ORT_POLICY, "test", write_suite(scratch, count)] for count in (300, 3000)]
    (few_cases, many_cases), _ = in_turn(suites, statuses=(0,))
    old, new = write_rules(scratch / "old.yaml", 100), write_rules(scratch / "new.yaml", 100, "9%")
    fleets = [write_hosts(scratch / f"hosts-{count}", count) for count in (10_000, 100_000)]
    (few, all_hosts), (_, memory) = in_turn(
        [[ORT_POLICY, "diff", old, new, "--fleet", each] for each in fleets]
    )
    rows = [
        (f"`lint` / `opa check`, 1,000 rules ({median(thousand):.2f} s)", paired(thousand, peer), 10),
        (f"`lint`, 10,000 rules ({median(many):.1f} s) / 1,000", paired(many, thousand), 15),
        (
            f"`test`, 3,000 rules and cases ({median(many_cases):.2f} s) / 300",
            paired(many_cases, few_cases),
            10,
        ),
        (f"`diff --fleet`, 100,000 hosts ({median(all_hosts):.0f} s) / 10,000", paired(all_hosts, few), 10),
        ("`diff --fleet`, 100,000 hosts, peak MB", round(memory), 500),
    ]
    return [Targets(rows)]
