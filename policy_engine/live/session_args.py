"""What a caller asked ORT for, and the same as a request that trials can reproduce."""

import os
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from functools import cache, partial, wraps
from typing import Any, NamedTuple

from policy_engine.policy.parser.session_settings import ATTRIBUTES
from policy_engine.resolver.request import Request
from policy_engine.runtime.async_runs import with_own_async
from policy_engine.runtime.interruption import interruptible
from policy_engine.runtime.options import CPU_ORT_NAME, DATA_FOLDER
from policy_engine.runtime.ort import import_ort, new_session, session_class
from policy_engine.runtime.settings import THREADS
from policy_engine.types.declarations import Settings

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
    def available_accelerators(self) -> list[str]:
        """Those that this ORT has. It passes over the others."""
        return [name for name in self.accelerators if name in import_ort().get_available_providers()]

    @property
    def settings(self) -> Settings:
        """What the caller set on its options. Raises NotReproducible."""
        if self.options is None:
            return Settings()
        if id(self.options) not in _calls:
            raise NotReproducible("options that were made before the engine was loaded")
        plain, calls = import_ort().SessionOptions(), _calls[id(self.options)]
        own: dict[str, Any] = {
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
        return Settings(
            session={name: getattr(value, "name", value) for name, value in own.items()},
            config={key: self.options.get_session_config_entry(key) for key in self._texts(_CONFIG)},
        )

    def open(self, cls: Any = None) -> Any:
        named = zip(("sess_options", "providers", "provider_options"), self[1:4], strict=True)
        given = {name: value for name, value in named if value is not None}
        return new_session(cls or session_class(), self.model, **given, **self.keywords)

    def open_with(self, threads: Settings) -> Any:
        """Open it on options of its own, with these changes."""
        asked = self.copy()
        options = asked.options or import_ort().SessionOptions()
        for name, value in threads.session.items():
            setattr(options, name, value)
        for key, text in threads.config.items():
            options.add_session_config_entry(key, text)
        cls = with_own_async(session_class()) if threads.session.get(THREADS) == 1 else None
        with interruptible(partial(options.set_load_cancellation_flag, True)):
            return asked._replace(options=options).open(cls)

    def copy(self) -> "SessionArgs":
        """Return the same, safe from a change of folder and from what the caller does to its objects."""
        copied = self._replace(
            providers=deepcopy(self.providers), provider_options=deepcopy(self.provider_options)
        )
        if self.options is None:
            return copied
        options, settings = import_ort().SessionOptions(), self.settings
        for name in settings.session:
            setattr(options, name, getattr(self.options, name))
        for key, text in settings.config.items():
            options.add_session_config_entry(key, os.path.abspath(text) if key == DATA_FOLDER else text)
        for library in self._texts(_LIBRARY):
            options.register_custom_ops_library(os.path.abspath(library))
        return copied._replace(options=options)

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
        settings = self.settings
        overrides = {"session": settings.session, "config": settings.config}
        libraries = [os.path.abspath(library) for library in self._texts(_LIBRARY)]
        return Request(self.model, overrides=overrides, custom_ops=libraries, live=True)

    def _texts(self, method: str) -> list[Any]:
        """Return the first argument of each call of one method of its options."""
        return [texts[0] for called, texts in _calls[id(self.options)] if called == method]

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
