"""Tunes models under a release before a host switches to it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from policy_engine.errors import FleetError, NoCandidateError, PolicyEngineError
from policy_engine.resolver.options import read_options
from policy_engine.resolver.request import Request
from policy_engine.resolver.resolver import Resolver


def verify(
    requests: Sequence[Request],
    keywords: Mapping[str, Any],
    progress: Callable[[str], None],
    new: str,
    current: str | None,
) -> None:
    """A fault that the current release has too is let through, or a broken host could never be undone."""
    for request in requests:
        fault = _fault(new, request, keywords, progress)
        if fault and not (current and fault[0] <= (_fault(current, request, keywords, progress) or (0,))[0]):
            raise FleetError(f"verification failed: {fault[1]}")


def _fault(
    policy: str, request: Request, keywords: Mapping[str, Any], progress: Callable[[str], None]
) -> tuple[int, str] | None:
    """Return how bad the fault is, and what it is."""
    try:
        resolver = Resolver(read_options(policy, **{**keywords, "cached_only": False}))
        request = request._replace(from_command=True)
        decision = resolver.open(resolver.resolve(request, progress), request).resolution.decision
    except NoCandidateError as error:
        return 2, error.message
    except PolicyEngineError as error:
        raise FleetError(f"verification could not run: {error.message}", error.help) from None
    return (1, f"{decision.model} falls back to the CPU") if decision.source == "fallback" else None
