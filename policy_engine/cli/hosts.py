"""Reads the hosts of the option --fleet, from facts files or reports."""

import os
import re
from collections.abc import Iterator, Mapping

from policy_engine.cli.fleet.shared import need_extra, read_reports
from policy_engine.cli.messages import print_warning
from policy_engine.errors import FleetError, PolicyError
from policy_engine.fleet import reports
from policy_engine.policy.parser.facts_file import load_facts
from policy_engine.policy.sources import read_source
from policy_engine.review.discovery import YAML, files_under
from policy_engine.review.hosts import Host
from policy_engine.review.lint.values import check_facts
from policy_engine.types.declarations import Vocabulary
from policy_engine.wording import plural

MOST_WARNINGS = 5


def warn_of_untold(untold: Mapping[str, int], subject: str, repair: str = "") -> None:
    for fact, count in untold.items():
        unknown = f"{fact}, which is unknown for {plural(count, 'host')}"
        print_warning(f"the counts may be wrong: {subject} on {unknown}{repair}")


def read_hosts(source: str, timeout: float, vocabulary: Vocabulary) -> Iterator[Host]:
    """Yield the hosts of a folder or a URL, and warn of those that cannot be read."""
    if "://" not in source and not os.path.isdir(source):
        fault = "is not a folder" if os.path.exists(source) else "does not exist"
        raise PolicyError(f"{source} {fault}", "--fleet takes a folder of reports or facts files, or a URL")
    read = skipped = 0
    for host in _reported(source, timeout, vocabulary) if "://" in source else _in_folder(source, vocabulary):
        if not isinstance(host, str):
            read += 1
            yield host
        elif (skipped := skipped + 1) <= MOST_WARNINGS:
            print_warning(f"skipping a host: {host}")
    if skipped:
        print_warning(f"{plural(skipped, 'file')} could not be read, and the counts leave them out")
    if not read:
        raise PolicyError(f"there are no facts or reports in {re.sub(r'//[^/]*@', '//', source)}")


def _reported(url: str, timeout: float, vocabulary: Vocabulary) -> Iterator[Host | str]:
    need_extra()
    try:
        for name, report in read_reports(url, timeout, vocabulary):
            yield _host_of(report, name + reports.SUFFIX)
    except FleetError as error:  # its exit status would read as a difference
        raise PolicyError(error.message, error.help) from None


def _host_of(report: reports.Report | reports.Unreadable, path: str) -> Host | str:
    if isinstance(report, reports.Unreadable):
        return f"{path} is malformed"
    return Host(report.facts, [decision.model for decision in report.decisions or report.previous_decisions])


def _in_folder(folder: str, vocabulary: Vocabulary) -> Iterator[Host | str]:
    """Each host's facts, or why there are none."""
    hinted: set[str] = set()
    checked: dict[str, object] = {}  # the last value of each fact, since most hosts are alike
    for path in files_under(folder, (".json", *YAML)):
        try:
            if path.endswith(reports.SUFFIX):
                yield _host_of(reports.parse_report(read_source(path), vocabulary), path)
            else:
                facts = load_facts(path, vocabulary)
                news = {name: value for name, value in facts.items() if checked.get(name) != value}
                checked |= news
                for hint in check_facts(news, vocabulary) if len(hinted) < MOST_WARNINGS else ():
                    if hint.message not in hinted:
                        hinted.add(hint.message)
                        print_warning("; ".join(filter(None, [f"{path}: {hint.message}", hint.help])))
                yield Host(facts)
        except PolicyError as error:
            yield str(error)
