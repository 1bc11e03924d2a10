"""Makes the sessions that other code opens live."""

import contextlib
import os
import threading
from collections.abc import Iterator
from functools import cache, wraps
from typing import Any

from policy_engine import log
from policy_engine.live.session import Engine, InferenceSession
from policy_engine.runtime.ort import IN_WORKER, UNPATCHED_INIT, session_class

_plain_class = session_class()
_engines: list[Engine] = []  # the last one is in force
_replaced: dict[Any, Any] = {}  # by each of our `__init__` functions, the one before it
_lock = threading.Lock()


@contextlib.contextmanager
def patched(engine: Engine) -> Iterator[None]:
    """Make every session that any thread opens meanwhile a live one.

    It changes the class, not its name, so it also reaches code that has imported or subclassed it already.
    """
    with _lock:
        before = _plain_class.__init__
        if not _engines:
            setattr(_plain_class, UNPATCHED_INIT, getattr(_plain_class, UNPATCHED_INIT, before))
            _plain_class.__init__ = _live_init(before)
        _engines.append(engine)
    try:
        yield
    finally:
        with _lock:
            del _engines[len(_engines) - 1 - _engines[::-1].index(engine)]
            if not _engines and _plain_class.__init__ in _replaced:
                _plain_class.__init__ = _replaced.pop(_plain_class.__init__)


def _live_init(before: Any) -> Any:
    @wraps(before)
    def init(self: Any, *arguments: Any, **keywords: Any) -> None:
        if IN_WORKER in os.environ or not (engines := _engines[-1:]):
            before(self, *arguments, **keywords)
        else:
            open_live(engines[0], self, arguments, keywords)

    _replaced[init] = before
    return init


def open_live(engine: Engine, session: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """Initialize a new object of ORT's class, or of a subclass, as a live session."""
    own_class: Any = type(session)
    try:
        session.__class__ = _live_class(own_class)
    except Exception as error:
        log.info(f"a {own_class.__name__} is left as it is, since it cannot be subclassed: {error}")
        getattr(_plain_class, UNPATCHED_INIT)(session, *arguments, **keywords)
    else:
        InferenceSession.__init__(session, *arguments, **{"engine": engine, **keywords})


@cache
def _live_class(cls: type) -> type:
    """Return the class with the live methods put between its own and ORT's."""
    if cls is _plain_class:
        return InferenceSession
    if issubclass(cls, InferenceSession):
        return cls

    def reduce(self: Any, _: int) -> Any:  # as the class that pickle can find
        return (
            self.__reduce__()
            if cls.__reduce__ is not object.__reduce__
            else (object.__new__, (cls,), self.__getstate__())
        )

    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__reduce_ex__": reduce}
    return type(cls.__name__, (cls, InferenceSession), names)
