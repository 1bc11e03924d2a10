"""What a caller asked ORT for, and the same as a request that trials can reproduce."""

import contextlib
import os
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, wraps
from typing import Any, NamedTuple

from policy_engine.policy.parser.session_settings import ATTRIBUTES, CONFIG_KEYS
from policy_engine.resolver.request import Request
from policy_engine.runtime.options import CPU_ORT_NAME
from policy_engine.runtime.ort import import_ort, new_session, session_class

_CONFIG, _LIBRARY = "add_session_config_entry", "register_custom_ops_library"
_KEPT_FOR_ITS_SESSION = ("enable_profiling", "optimized_model_filepath", "use_per_session_threads")
_UNUSED_PROVIDERS = (CPU_ORT_NAME, "AzureExecutionProvider")  # the second takes no node of an ordinary model
# SessionOptions cannot list what was added to it, so the calls are noted as they are made.
_calls: dict[int, list[tuple[str, list[Any]]]] = {}  # by id, since a subclass may have no hash


class NotReproducible(Exception):
    """A session has an option that a trial cannot be given."""


class SessionArgs(NamedTuple):
    """The arguments of `onnxruntime.InferenceSession`."""

    model: Any
    options: Any
    providers: Sequence[Any] | None
    provider_options: Sequence[Mapping[str, Any]] | None
    keywords: Mapping[str, Any]

    @property
    def accelerators(self) -> list[str]:
        return [name for name, _ in self._pairs() if name not in _UNUSED_PROVIDERS]

    @property
    def is_fully_known(self) -> bool:
        """Whether its options were made after `watch_options`, so that nothing can be hidden in them."""
        return self.options is None or id(self.options) in _calls

    def open(self) -> Any:
        named = zip(("sess_options", "providers", "provider_options"), self[1:4], strict=True)
        given = {name: value for name, value in named if value is not None}
        return new_session(session_class(), self.model, **given, **self.keywords)

    def for_later(self, request: Request) -> "SessionArgs":
        """Return the same, safe from a change of folder and from what the caller does to its options."""
        if self.options is None or not self.is_fully_known:
            return self._replace(model=request.model)
        options = import_ort().SessionOptions()
        for name in (request.overrides or {})["session"]:
            setattr(options, name, getattr(self.options, name))
        for key, text in (request.overrides or {})["config"].items():
            options.add_session_config_entry(key, text)
        for method, texts in _calls[id(self.options)]:
            if method == _LIBRARY:
                options.register_custom_ops_library(*texts)
        return self._replace(model=request.model, options=options)

    def without(self, denied: Collection[str]) -> "SessionArgs":
        kept = [pair for pair in self._pairs() if pair[0] not in denied]
        return (
            self._replace(providers=kept or [(CPU_ORT_NAME, {})], provider_options=None) if denied else self
        )

    def request(self) -> Request:
        """Return the request, with the caller's settings as `overrides`. Raises NotReproducible."""
        if unknown := [name for name, value in self.keywords.items() if value and name != "enable_fallback"]:
            raise NotReproducible(unknown[0])
        if os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") == "1":
            raise NotReproducible("ORT_LOAD_CONFIG_FROM_MODEL")
        for name, options in self._pairs():
            if name in self.accelerators and {key: str(options[key]) for key in options} not in (
                {},
                {"device_id": "0"},
            ):
                raise NotReproducible(f"the options of {name}")
        if self.options is None:
            return Request(self.model, live=True)
        plain, calls = import_ort().SessionOptions(), _calls.get(id(self.options), [])
        own = {
            name: value
            for name in (*ATTRIBUTES, *_KEPT_FOR_ITS_SESSION)
            if (value := getattr(self.options, name, None)) != getattr(plain, name, None)
        }
        if others := [method for method, _ in calls if method not in (_CONFIG, _LIBRARY)]:
            raise NotReproducible(others[0])
        if kept := [name for name in _KEPT_FOR_ITS_SESSION if name in own]:
            raise NotReproducible(kept[0])
        if self.options.has_providers():
            raise NotReproducible("the providers on its SessionOptions")
        config = {}
        for key in (
            [texts[0] for method, texts in calls if method == _CONFIG] if self.is_fully_known else CONFIG_KEYS
        ):
            with contextlib.suppress(RuntimeError):
                config[key] = self.options.get_session_config_entry(key)
        session = {name: getattr(value, "name", value) for name, value in own.items()}
        libraries = [texts[0] for method, texts in calls if method == _LIBRARY]
        return Request(
            self.model, overrides={"session": session, "config": config}, custom_ops=libraries, live=True
        )

    def _pairs(self) -> list[tuple[str, Mapping[str, Any]]]:
        listed = self.providers or ()
        options = self.provider_options or [{}] * len(listed)
        return [
            (provider, own) if isinstance(provider, str) else tuple(provider)
            for provider, own in zip(listed, options, strict=True)
        ]


@cache
def watch_options() -> None:
    """From now on, note what is added to each new SessionOptions."""
    options_class = import_ort().SessionOptions

    def noting(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
            result = method(self, *arguments, **keywords)
            if name == "__init__":
                _calls[id(self)] = []
                weakref.finalize(self, _calls.pop, id(self), None)
            elif id(self) in _calls:
                texts = [
                    argument
                    for argument in (*arguments, *keywords.values())
                    if isinstance(argument, str | os.PathLike)
                ]
                _calls[id(self)].append((name, texts))
            return result

        return call

    for name in dir(options_class):
        if name.startswith(("__init__", "add_", "register_", "set_")):
            setattr(options_class, name, noting(name, getattr(options_class, name)))
