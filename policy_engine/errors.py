"""Errors, grouped by what the caller does next."""

from typing import NamedTuple


class Span(NamedTuple):
    """A stretch of one line in a user's file. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    length: int
    source: str  # the whole line, to show it without reading the file again


class PolicyEngineError(Exception):
    """The base of every error. Raised itself where the installation or an argument is at fault."""

    def __init__(self, message: str, help: str | None = None, span: Span | None = None) -> None:
        super().__init__(message, help, span)
        self.message = message
        self.help = help
        self.span = span

    def __str__(self) -> str:
        place = f"{self.span.file}:{self.span.line}:{self.span.column}: " if self.span else ""
        return place + self.message + (f"\nhelp: {self.help}" if self.help else "")


class PolicyError(PolicyEngineError):
    """A policy or facts file is wrong: fix the file."""


class ModelError(PolicyEngineError):
    """The model or its inputs are wrong: fix the call."""


class NoCandidateError(PolicyEngineError):
    """Nothing that the policy allows can run here: repair the machine, or relax the policy."""


class FleetError(PolicyEngineError):
    """A release was refused or a store failed: keep serving, and try again later."""


class PolicyEngineWarning(UserWarning):
    """The engine carried on with less than was asked: a fallback, a broken plugin, an unwritable cache."""
