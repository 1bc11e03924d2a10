"""The library's entry: an engine holds a policy and a cache, and decides for any number of models."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from policy_engine.cache.plans import Planner
from policy_engine.cache.store import Store
from policy_engine.case import Case, Site, prepare
from policy_engine.config import PathArgument, read_config
from policy_engine.decision import Decision
from policy_engine.errors import PolicyEngineError
from policy_engine.evidence import Manner
from policy_engine.policy.declarations import CPU
from policy_engine.probing.gather import Gathered, gather_facts
from policy_engine.probing.hosts import LocalHost
from policy_engine.probing.registry import load_registry
from policy_engine.request import Expected, Inputs, Request
from policy_engine.runtime.ort import import_ort
from policy_engine.serving import Serving

_ENGINE_KEYWORDS = ("cache_dir", "workers", "device", "labels", "cached_only")


class Engine:
    """Reads the policy once, here. An argument left out comes from its ORT_POLICY_* variable."""

    def __init__(
        self,
        policy: PathArgument | None = None,
        *,
        cache_dir: PathArgument | Sequence[PathArgument] | None = None,
        workers: int | None = None,
        device: int | None = None,
        labels: Mapping[str, object] | None = None,
        cached_only: bool | None = None,
    ) -> None:
        config = read_config(policy, cache_dir, workers, device, labels, cached_only)
        registry, store = load_registry(), Store(config.cache_dirs)
        if CPU not in registry.vocabulary.providers:
            raise PolicyEngineError(
                "the built-in plugins were not found",
                "install ort-policy with pip; a frozen application needs its metadata",
            )
        self._site = Site(config, registry, store, Planner(config.policy, registry.vocabulary, store))
        self._probed: tuple[int, Gathered] | None = None

    def decide(
        self,
        model: PathArgument | bytes,
        *,
        name: str | None = None,
        inputs: Inputs | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        expected: Expected | None = None,
        fixed_shapes: bool = False,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
        custom_ops: PathArgument | Sequence[PathArgument] | None = None,
    ) -> Decision:
        """Choose how the model runs here, measuring in child processes unless the cache knows."""
        return self._decide(
            Request(model, name, inputs, shapes, expected, fixed_shapes, overrides, custom_ops)
        )

    def create_session(self, model: PathArgument | bytes, **keywords: Any) -> Any:
        """`decide`, then open the session."""
        return self.decide(model, **keywords).create_session()

    def _decide(self, request: Request, **manner: Any) -> Decision:
        started = time.monotonic()
        import_ort()
        return Serving(lambda: self._prepare(request), Manner(**manner)).decide(started)

    def _prepare(self, request: Request) -> Case:
        # A forked worker may have been given other cores than its parent.
        if self._probed is None or self._probed[0] != os.getpid() or self._probed[1].failed:
            host = LocalHost(self._site.config.device)
            self._probed = os.getpid(), gather_facts(self._site.registry, host)
        return prepare(self._site, self._probed[1], request)


def create_session(model: PathArgument | bytes, policy: PathArgument | None = None, **keywords: Any) -> Any:
    """An `onnxruntime.InferenceSession` with a `decision`. Takes the keywords of `Engine` and `decide`."""
    for_engine = {name: keywords.pop(name) for name in _ENGINE_KEYWORDS if name in keywords}
    return Engine(policy, **for_engine).create_session(model, **keywords)
