"""How a live session opens: with the cached decision, or as its caller asked."""

import time
from typing import NamedTuple

from policy_engine.errors import NoCandidateError, PolicyError
from policy_engine.live import checks, policies
from policy_engine.live.backend import Backend
from policy_engine.live.decider import Decider
from policy_engine.live.dispatcher import Dispatcher
from policy_engine.live.neighbours import Neighbours
from policy_engine.live.original import Original
from policy_engine.live.session_args import NotReproducible
from policy_engine.live.session_list import Entry
from policy_engine.live.sharing import changes_as_asked
from policy_engine.model.identity import absolute
from policy_engine.resolver.resolver import Resolver
from policy_engine.types.declarations import Settings


class Opened(NamedTuple):
    """A session that can serve. Without a decider it is left alone."""

    dispatcher: Dispatcher
    decider: Decider | None
    neighbours: Neighbours


def open_live_session(original: Original, resolver: Resolver | None, entry: Entry) -> Opened:
    """Open a session. Raises what ORT would, and where the policy or the operator forbids plain ORT."""
    neighbours, threads = Neighbours(None), Settings()
    backend, decider, obstacle = None, None, "there is no policy to follow"
    try:
        if resolver:
            neighbours = Neighbours(resolver)
            original.asked = original.given.without(policies.denied_providers(resolver, original.given))
            request = original.asked.request()._replace(model=absolute(original.given.model))
            entry.show(cores=neighbours.cores)  # early, so that workers which start together see each other
            decider = Decider(resolver, request, original)
            original.identify(decider.identify())
            entry.show(model_id=original.model_id, graph=original.graph)
            neighbours.look(entry.listed)
            with original.logging():
                started = time.monotonic()
                backend, obstacle = decider.open_first(neighbours.pool), ""
            threads = changes_as_asked(neighbours.pool, original.asked.settings)
    except (NoCandidateError, PolicyError):
        raise
    except NotReproducible as error:
        obstacle = f"a trial cannot be given {error}"
    except Exception as error:
        obstacle = str(error) or repr(error)
    if not backend:
        started, asked = time.monotonic(), original.asked._replace(model=original.given.model)
        backend = Backend(asked.open() if obstacle else asked.open_with(threads), None, threads)
    original.opening_seconds = time.monotonic() - started
    dispatcher = Dispatcher(original, backend, entry)
    dispatcher.pool = neighbours.pool
    if obstacle and resolver:
        policies.refuse_forbidden(resolver, original.asked, backend.session, obstacle)
    if obstacle or not original.is_as_identified():
        dispatcher.leave_alone(obstacle or checks.CHANGED)
    return Opened(dispatcher, None if dispatcher.why_left_alone else decider, neighbours)
