"""Loads a policy: follows its includes, and joins the files into one Policy."""

import os
from collections.abc import Callable

from policy_engine.errors import PolicyError, Span
from policy_engine.policy.parser.candidates import link_chain
from policy_engine.policy.parser.file import PolicyFile, read_file
from policy_engine.policy.parser.nodes import MAX_DEPTH, parse, start_of
from policy_engine.policy.parser.reader import Reader
from policy_engine.policy.problems import Invalid, Problem, is_silenced, quote
from policy_engine.policy.sources import BUILTIN, KNOWN_ISSUES, read_source, resolve_include
from policy_engine.policy.types import AUTO, Definition, Deny, Name, Policy, Rule
from policy_engine.types.declarations import CPU, Vocabulary

Read = Callable[[str], bytes]


def load_policy(root: str, vocabulary: Vocabulary, read: Read = read_source) -> Policy:
    """The policy that `root` names (see `locate`). Raises its first error as a PolicyError."""
    policy, problems = read_policy(root, vocabulary, read)
    for problem in problems:
        if problem.severity == "error":
            raise problem.to_error()
    return policy


def read_policy(root: str, vocabulary: Vocabulary, read: Read = read_source) -> tuple[Policy, list[Problem]]:
    """What could be read, and every problem by file and line. Raises only where `root` cannot be read."""
    return _Loader(root, vocabulary, read).load()


class _Loader:
    def __init__(self, root: str, vocabulary: Vocabulary, read: Read) -> None:
        self._root = root
        self._read = read
        self._reader = Reader(vocabulary)
        self._files: dict[str, PolicyFile] = {}  # each before those that it includes
        self._sources: list[tuple[str, str]] = []
        self._complete = True  # once a file is lost, an unknown name may well be defined in it

    def load(self) -> tuple[Policy, list[Problem]]:
        self._add((self._root,), data := self._read(self._root))
        # The shipped file, named by its path, must not be included into itself.
        if KNOWN_ISSUES not in self._files and (
            not self._files[self._root].denies or data != self._read(KNOWN_ISSUES)
        ):
            self._include((self._root,), KNOWN_ISSUES, start_of(self._root))
        candidates = self._candidates()
        self._report_strays(candidates)
        rules = tuple(rule for file in self._files.values() for rule in file.rules)
        denies = tuple(deny for file in self._files.values() for deny in file.denies)
        self._check_ids((*rules, *denies))
        waived = self._waived()
        policy = Policy(
            self._root,
            candidates,
            rules,
            tuple(deny for deny in denies if deny.id.lower() not in waived),
            tuple(deny for deny in denies if deny.id.lower() in waived),
            tuple(self._sources),
            self._complete,
        )
        return policy, self._problems()

    def _add(self, chain: tuple[str, ...], data: bytes) -> None:
        name = chain[-1]
        try:
            file = read_file(self._reader, parse(name, data))
        except Invalid as error:
            self._lose(error.at(start_of(name)))
            file = PolicyFile()
        self._files[name] = file
        self._complete &= file.complete
        for include in file.includes:
            self._include(chain, include.text, include.span)

    def _include(self, chain: tuple[str, ...], written: str, span: Span) -> None:
        name = resolve_include(chain[-1], written)
        if os.path.isabs(written) or "://" in written:
            fix = "use a path relative to this file, or builtin:<name>"
            self._lose(Problem("bad-include", span, f"cannot include {quote(written)}", fix))
        elif name in chain:
            message = "include cycle: " + " -> ".join((*chain[chain.index(name) :], name))
            self._reader.report("include-cycle", span, message, "remove one of these includes")
        elif len(chain) > MAX_DEPTH:
            self._lose(
                Problem(
                    "too-deep",
                    span,
                    f"includes are nested more than {MAX_DEPTH} deep",
                    "include the files from one place",
                )
            )
        elif name not in self._files:
            try:
                data = self._read(name)
            except PolicyError as error:
                self._lose(Problem("unreadable-include", span, error.message, error.help))
            else:
                self._sources.append((chain[-1], written))
                self._add((*chain, name), data)

    def _lose(self, problem: Problem) -> None:
        self._reader.problems.append(problem)
        self._complete = False

    def _candidates(self) -> dict[str, Definition]:
        providers = self._reader.vocabulary.providers
        places: dict[str, Span] = {}
        definitions: dict[str, Definition] = {}
        for file in self._files.values():
            for name, definition in file.candidates:
                if name.text in providers or name.text in (AUTO, "all"):
                    taken = (
                        "a provider's name, and so a candidate already"
                        if name.text in providers
                        else "reserved"
                    )
                    message = f"{name.text!r} is {taken}"
                    self._reader.report(
                        "reserved-name", name.span, message, f"rename it, for example to {name.text}-custom"
                    )
                elif name.text in places:
                    self._repeated("candidate", name.text, places[name.text], name.span)
                else:
                    places[name.text] = name.span
                    if definition is not None:
                        definitions[name.text] = definition
        followers = {*places, *providers}
        preferable = followers | {AUTO}
        for definition in definitions.values():
            self._check_names(definition.then, followers)
        for file in self._files.values():
            for rule in file.rules:
                self._check_names(rule.prefer, preferable)
        return {name: link_chain(self._reader, entry, definitions) for name, entry in definitions.items()}

    def _check_names(self, names: tuple[Name, ...], known: set[str]) -> None:
        for name in names:
            if name.text not in known and self._complete:
                self._reader.unknown_runner("candidate", name.text, name.span, known)

    def _report_strays(self, candidates: dict[str, Definition]) -> None:
        """The CPU is never offered: a deny of it takes the fallback away."""
        offered = self._reader.vocabulary.providers.keys() - {CPU}
        for text in (text for file in self._files.values() for text in file.strays):
            if (named := candidates.get(text.text.lower())) is None:
                self._reader.unknown_runner("provider", text.text, text.span, offered)
                continue
            provider = named.candidate.provider
            fix = "write a rule that does not prefer it" if provider == CPU else f"use {provider!r}"
            message = f"{quote(text.text)} is a candidate, and a deny names providers"
            self._reader.report("unknown-provider", text.span, message, fix)

    def _check_ids(self, entries: tuple[Rule | Deny, ...]) -> None:
        places: dict[str, Span] = {}
        for entry in entries:
            if entry.id.lower() in places:
                self._repeated("id", entry.id, places[entry.id.lower()], entry.span)
            elif entry.id:
                places[entry.id.lower()] = entry.span

    def _repeated(self, kind: str, name: str, first: Span, second: Span) -> None:
        if second.file.startswith(BUILTIN) and not first.file.startswith(BUILTIN):
            first, second = second, first  # point at the one that the user can change
        fix = f"rename it; the other is at {first.file}:{first.line}"
        self._reader.report(f"duplicate-{kind}", second, f"duplicate {kind} {quote(name)}", fix)

    def _waived(self) -> set[str]:
        """A file lifts known issues and the denies that it brings in, never those of its includer."""
        waived = set()
        for name, file in self._files.items():
            if not file.waivers:
                continue
            ids = {deny.id.lower() for reached in self._reach(name) for deny in reached.denies}
            for waiver in file.waivers:
                if waiver.text.lower() in ids:
                    waived.add(waiver.text.lower())
                elif self._complete:
                    message = f"no known issue or included deny has the id {quote(waiver.text)}"
                    self._reader.report(
                        "unknown-waiver", waiver.span, message, self._reader.suggest(waiver.text, ids)
                    )
        return waived

    def _reach(self, start: str) -> list[PolicyFile]:
        reached: dict[str, PolicyFile] = {}
        waiting = [start, KNOWN_ISSUES]
        while waiting:
            if (name := waiting.pop()) in self._files and name not in reached:
                reached[name] = self._files[name]
                waiting += [resolve_include(name, include.text) for include in reached[name].includes]
        return list(reached.values())

    def _problems(self) -> list[Problem]:
        order = {name: index for index, name in enumerate(self._files)}
        # An anchor is read at each of its aliases, and its problems with it.
        problems = [problem for problem in dict.fromkeys(self._reader.problems) if not self._excused(problem)]
        return sorted(problems, key=lambda problem: (order[problem.span.file], *problem.span[1:3]))

    def _excused(self, problem: Problem) -> bool:
        if problem.severity != "error" and is_silenced(problem.code, problem.span):
            return True
        # Known issues apply to everyone, so a plugin that is missing must cost only its own entries.
        from_known_issues = problem.span.file == KNOWN_ISSUES != self._root
        return from_known_issues and problem.code in ("unknown-fact", "unknown-provider")
