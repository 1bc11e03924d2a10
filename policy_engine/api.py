"""The library's entry: an engine holds a policy and a cache, and decides for any number of models."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from policy_engine.resolver.options import PathArgument, read_options
from policy_engine.resolver.request import Expected, Inputs, Request
from policy_engine.resolver.resolver import Resolver
from policy_engine.types.decision import Decision

if TYPE_CHECKING:
    import onnxruntime


class ModelOptions(TypedDict, total=False):
    """The keywords of `Engine.decide`."""

    name: str | None
    inputs: Inputs | None
    shapes: Mapping[str, Sequence[int]] | None
    expected: Expected | None
    fixed_shapes: bool
    overrides: Mapping[str, Mapping[str, Any]] | None
    custom_ops: PathArgument | Sequence[PathArgument] | None
    weights: Sequence[float] | None


class Engine:
    """Decides how ONNX Runtime should run models on this machine, under one policy and with one cache.

        engine = Engine("policy.yaml", workers=4)
        decision = engine.decide("model.onnx", inputs={"x": batch})  # safe before a fork
        session = decision.create_session()

    Threads may share an engine, and it can be pickled. An argument that is left out comes from its
    ORT_POLICY_* variable.

    Args:
        policy: A file, a folder that holds policy.yaml, or `builtin:<name>`. It is read once, here.
        cache_dir: One folder or several. All are read, and the first writable one is written.
        workers: How many processes share the CPU.
        device: Which visible GPU to use.
        labels: Facts of your own, which a policy matches as `label.<name>`.
        cached_only: Never start a trial. A miss follows the rule's `on_failure`.
        default_policy: The policy to use where neither `policy` nor ORT_POLICY names one.
    """

    def __init__(
        self,
        policy: PathArgument | None = None,
        *,
        cache_dir: PathArgument | Sequence[PathArgument] | None = None,
        workers: int | None = None,
        device: int | None = None,
        labels: Mapping[str, object] | None = None,
        cached_only: bool | None = None,
        default_policy: PathArgument | None = None,
    ) -> None:
        self.resolver = Resolver(
            read_options(policy, cache_dir, workers, device, labels, cached_only, default_policy)
        )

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
        weights: Sequence[float] | None = None,
    ) -> Decision:
        """Choose how a model runs here. Unless the cache knows, this measures in child processes, and blocks.

        Args:
            model: An ONNX or .ort model, as a path or bytes.
            name: The fact `model.name`. By default the file's stem.
            inputs: Real inputs: a feed dict, an .npz file, a folder of such files, or a list of these.
            shapes: Without `inputs`, the shape of each seeded input. Open sizes are guessed otherwise.
            expected: The right outputs for `inputs`, in place of the CPU provider's. For each sample, give a
                dict by name, an .npz path, or the list that `run` returns.
            fixed_shapes: A promise to send only this one shape, so that the model may be pinned to it. The
                session then takes no other. An .ort model cannot be pinned.
            overrides: The application's own settings, as `{"session": {...}, "config": {...}}`. They win
                over the policy's. Text reaches ORT as written, and ORT reads "true" as off, so write "1".
            custom_ops: The path of an operator library, or several.
            weights: Each feed's share of the traffic, in any unit.

        Raises:
            ModelError: The model or its inputs are wrong.
            NoCandidateError: Nothing that the policy allows can run here.
        """
        request = Request(model, name, inputs, shapes, expected, fixed_shapes, overrides, custom_ops, weights)
        return self.resolver.resolve(request).decision

    def create_session(
        self, model: PathArgument | bytes, **keywords: Unpack[ModelOptions]
    ) -> "onnxruntime.InferenceSession":
        """Decide as `decide` does, and open the session. Its attribute `decision` says what was chosen."""
        request = Request(model, **keywords)
        return self.resolver.open(self.resolver.resolve(request), request).session

    def patch(self) -> AbstractContextManager[None]:
        """Return a context in which every `onnxruntime.InferenceSession` opens as a live session.

            with Engine().patch():
                ocr = RapidOCR()

        It holds for all threads. The sessions stay live after it ends.
        """
        from policy_engine.live.patch import patched

        return patched(self)


def create_session(
    model: PathArgument | bytes,
    policy: PathArgument | None = None,
    *,
    cache_dir: PathArgument | Sequence[PathArgument] | None = None,
    workers: int | None = None,
    device: int | None = None,
    labels: Mapping[str, object] | None = None,
    cached_only: bool | None = None,
    default_policy: PathArgument | None = None,
    **keywords: Unpack[ModelOptions],
) -> "onnxruntime.InferenceSession":
    """Open a model in the best way that the policy allows here. Its attribute `decision` says which.

    This is `Engine(policy, ...).create_session(model, ...)`, and takes the keywords of `Engine` and `decide`.
    """
    engine = Engine(
        policy,
        cache_dir=cache_dir,
        workers=workers,
        device=device,
        labels=labels,
        cached_only=cached_only,
        default_policy=default_policy,
    )
    return engine.create_session(model, **keywords)
