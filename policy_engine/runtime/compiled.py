"""Compiled models: how each kind is written, and how it is opened as a stand-in for the original."""

import os
import weakref
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from types import SimpleNamespace
from typing import Any

from policy_engine.errors import PolicyEngineError
from policy_engine.model.onnx_files import MODEL_FILE, WEIGHTS_FILE
from policy_engine.runtime.options import SessionSpec, Unavailable
from policy_engine.runtime.session import open_session
from policy_engine.types.declarations import Provider
from policy_engine.types.plan import Candidate

Signature = Mapping[str, Any]  # what a session tells about its model, by the method that tells it
_ARGUMENTS = ("get_inputs", "get_outputs", "get_overridable_initializers")
_METADATA = (
    "custom_metadata_map",
    "description",
    "domain",
    "graph_description",
    "graph_name",
    "producer_name",
    "version",
)


def kind_of(candidate: Candidate, providers: Mapping[str, Provider]) -> str | None:
    provider = providers[candidate.provider]
    if provider.cache_options:
        # A candidate that names a cache of its own keeps it.
        return None if provider.cache_options("").keys() & candidate.options.keys() else "folder"
    return None if candidate.then else provider.compiled


def open_and_save(
    model: str | bytes, spec: SessionSpec, providers: Mapping[str, Provider], folder: str
) -> Any:
    """Open the original, and have ORT write its compiled form into the folder."""
    kind, path = kind_of(spec.candidate, providers), os.path.join(folder, MODEL_FILE)
    if kind == "graph":
        spec = saving_graph(spec, folder)  # not prepacked too, which ORT stores beside the plain weights
    elif kind == "context":
        # Nodes left to the CPU keep their weights beside it, since one protobuf holds 2 GiB at most.
        spec = spec.adding(
            config={
                "ep.context_enable": "1",
                "ep.context_file_path": path,
                "ep.context_embed_mode": "0",
                "ep.context_model_external_initializers_file_name": WEIGHTS_FILE,
            }
        )
    else:
        spec = _using_folder(spec, providers, folder)
    return open_session(model, spec, providers)


def saving_graph(spec: SessionSpec, folder: str) -> SessionSpec:
    """Return the spec that also writes its optimized graph into the folder."""
    return spec.adding(
        session={"optimized_model_filepath": os.path.join(folder, MODEL_FILE)},
        config={
            "session.optimized_model_external_initializers_file_name": WEIGHTS_FILE,
            "session.optimized_model_external_initializers_min_size_in_bytes": "1024",
        },
    )


def open_compiled(
    model: str | bytes, spec: SessionSpec, providers: Mapping[str, Provider], folder: str
) -> Any:
    kind = kind_of(spec.candidate, providers)
    if kind == "folder" and providers[spec.candidate.provider].cache_in_place:
        return open_session(model, _using_folder(spec, providers, folder), providers)
    if kind == "folder":
        return _open_with_copy(model, spec, providers, folder)
    if kind == "graph":
        spec = spec.adding(session={"graph_optimization_level": "disable"})
    session = open_session(
        os.path.join(folder, MODEL_FILE), spec.for_derived_model()._replace(pin=None), providers
    )
    session.set_providers = _refuse_other_providers
    return session


def _refuse_other_providers(*_: Any, **__: Any) -> None:
    """ORT's own method would drop the session first, and then fail on the compiled model."""
    raise PolicyEngineError(
        "this session's model is compiled for its provider, so set_providers cannot change it",
        "make another session, with another policy or with ORT_POLICY_FORCE",
    )


def signature_of(session: Any) -> Signature:
    metadata = session.get_modelmeta()
    return {
        "get_modelmeta": {name: getattr(metadata, name) for name in _METADATA},
        **{
            method: [
                {"name": tensor.name, "type": tensor.type, "shape": tensor.shape}
                for tensor in getattr(session, method)()
            ]
            for method in _ARGUMENTS
        },
    }


def signature_changes(original: Signature, compiled: Signature) -> Signature:
    """Return what another model's session tells differently. Raises where it has other tensors."""
    for method in _ARGUMENTS:
        names = [[(value["name"], value["type"]) for value in side[method]] for side in (original, compiled)]
        # Outputs come back by position; inputs go in by name.
        if names[0] != names[1] and (method == "get_outputs" or sorted(names[0]) != sorted(names[1])):
            raise Unavailable(
                f"its model has other {method.removeprefix('get_').replace('_', ' ')} than the original"
            )
    return {method: told for method, told in original.items() if compiled[method] != told}


def show_signature(session: Any, signature: Signature) -> None:
    """Make a session tell these things about its model, in place of its own."""
    for method, told in signature.items():
        setattr(session, method, partial(_shown, told))


def _shown(told: Any) -> Any:
    return [_shown(item) for item in told] if isinstance(told, list) else SimpleNamespace(**deepcopy(told))


def _using_folder(spec: SessionSpec, providers: Mapping[str, Provider], folder: str) -> SessionSpec:
    cache_options = providers[spec.candidate.provider].cache_options
    assert cache_options is not None
    return spec.adding(options=cache_options(folder))


def _open_with_copy(
    model: str | bytes, spec: SessionSpec, providers: Mapping[str, Provider], folder: str
) -> Any:
    """Such a provider writes to its folder while it serves, and the cache's files never change."""
    import shutil
    import tempfile

    copy, owner = tempfile.mkdtemp(prefix="ort-policy-"), os.getpid()

    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(copy, ignore_errors=True)

    try:
        shutil.copytree(folder, copy, copy_function=shutil.copyfile, dirs_exist_ok=True)
        os.chmod(copy, 0o700)
        session = open_session(model, _using_folder(spec, providers, copy), providers)
    except BaseException:
        remove()
        raise
    weakref.finalize(session, remove)
    return session
