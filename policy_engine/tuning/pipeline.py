"""Takes a model through its transforms, for tuning, for export and for the test kit."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from policy_engine.model import graphs, ir_files
from policy_engine.model.onnx_files import MODEL_FILE
from policy_engine.model.shapes import infer_shapes
from policy_engine.model.workload import Feed
from policy_engine.runtime.compiled import saving_graph
from policy_engine.runtime.options import SessionSpec
from policy_engine.runtime.session import open_session, with_data_of
from policy_engine.runtime.settings import LEVEL, THREADS
from policy_engine.tuning.budget import Budget
from policy_engine.tuning.judge import Judge
from policy_engine.tuning.profiler import Choices, Profiler
from policy_engine.types.declarations import Mix, Provider, Quantizer, Rewrite, Settings, Transform


class BadResult(TypeError):
    """A transform returned something that its kind must not."""


class Pipeline:
    """A model after ORT's basic optimization, so that a transform meets each pattern in one form.

    Its weights stay in `folder`, and are read only where a transform needs them. `spec` opens the model on
    the CPU, and `feeds` with their `weights` are the traffic that rewrites measure with.
    """

    def __init__(
        self,
        source: str | bytes,
        spec: SessionSpec,
        providers: Mapping[str, Provider],
        folder: str,
        feeds: Sequence[Feed] = (),
        weights: Sequence[float] | None = None,
    ) -> None:
        level = "disable" if spec.candidate.session.get(LEVEL) == "disable" else "basic"
        saving = saving_graph(spec, folder).adding(
            session={LEVEL: level, THREADS: 1}, config={"session.disable_prepacking": "1"}
        )
        session = open_session(source, saving, providers)
        self._inputs = {
            value.name for value in (*session.get_inputs(), *session.get_overridable_initializers())
        }
        self._folder, self._path = folder, os.path.join(folder, MODEL_FILE)
        self._spec, self._providers = spec.for_derived_model(), providers
        self.profiler = Profiler(self.open, folder, feeds, weights)
        self.model: ir.Model
        self.mix: Mix | None = None  # what a quantizer chose
        self._stated: dict[ir.Graph, list[ir.Shape | None]] = {}

    def open(self, model: bytes, settings: Settings, beside: str = "") -> Any:
        """Open an edited model, whose weights are those of this pipeline, or are beside another model."""
        spec = with_data_of(beside or self._path, self._spec)
        return open_session(
            model, spec.adding(session=settings.session, config=settings.config), self._providers
        )

    def original(self) -> ir.Model:
        """Return a new copy of the model before any transform."""
        model = graphs.in_fixed_order(ir_files.load(self._path))
        # In an old model every weight is an input too, and ORT keeps the inputs of those that it drops.
        for value in [value for value in model.graph.inputs if value.name not in self._inputs]:
            model.graph.inputs.remove(value)
        graphs.normalize(model)
        return model

    def begin(self, choices: Choices | None = None) -> None:
        """Start again from the original. With the choices of an earlier pass, the result is the same."""
        self.profiler.begin(choices)
        self.mix = None
        self._adopt(self.original())

    def apply(self, transform: Transform, samples: Sequence[Feed] = ()) -> int:
        """Apply a transform, and return how often it matched. For one on a ModelProto, that is 0 or 1."""
        if isinstance(transform, Rewrite):
            matches = transform.apply(self.model, self.profiler)
            if not isinstance(matches, int):
                raise BadResult(f"it returned {type(matches).__name__}, not a count of matches")
            if matches:
                graphs.tidy(self.model)
                infer_shapes(self.model)
            return matches
        given = self.to_proto()
        result = transform.apply(given, *([list(samples)] if transform.calibrates else []))
        if result is None and self.differs_from(given):
            raise BadResult("it changed its model and returned None; return the model")
        if result is not None and not isinstance(result, onnx.ModelProto):
            raise BadResult(f"it returned {type(result).__name__}, not a model or None")
        try:
            self._adopt(self.model if result is None else ir_files.from_proto(result, self._folder))
        except ir.serde.SerdeError as error:  # whose own message names only the graph
            raise ValueError(f"it returned a broken model: {error.__cause__}") from None
        return result is not None

    def differs_from(self, proto: onnx.ModelProto) -> bool:
        """Whether a copy has other nodes or weights. One emptied to free memory does not count."""
        if not proto.HasField("graph"):
            return False
        ours, theirs = self.to_proto().graph, proto.graph
        return bool(ours.node != theirs.node or ours.initializer != theirs.initializer)

    def quantize(self, quantizer: Quantizer, judge: Judge, samples: Sequence[Feed], seconds: float) -> int:
        """Let a quantizer search for about so many seconds. Return 1 if it changed the model."""
        model = self._finished()
        budget = Budget(judge, self.profiler.runner(model), samples, seconds)
        self.mix = quantizer.apply(model, self.profiler, budget)
        if not isinstance(self.mix, Mix | None):
            raise BadResult(f"it returned {type(self.mix).__name__}, not a Mix or None")
        graphs.tidy(model)
        return self.mix is not None

    def to_proto(self) -> onnx.ModelProto:
        """Return the model with all its weights."""
        proto = ir_files.to_proto(self._finished())
        onnx.load_external_data_for_model(proto, self._folder)
        return proto

    def save(self, folder: str) -> None:
        ir_files.save(self._finished(), folder)

    def _adopt(self, model: ir.Model) -> None:
        graphs.normalize(model)
        bodies = (
            graph
            for node in model.graph.all_nodes()
            if node.op_type != "If"
            for graph in graphs.inner_graphs(node)
        )
        self.model = model
        self._stated = {graph: [value.shape for value in _ends(graph)] for graph in (model.graph, *bodies)}
        infer_shapes(model)

    def _finished(self) -> ir.Model:
        """Return the model without the symbols of inference, and with the shapes that its ends stated."""
        for node in self.model.graph.all_nodes():
            for value in node.outputs:
                if value.shape is not None:
                    value.shape = ir.Shape([size if isinstance(size, int) else None for size in value.shape])
        for graph, shapes in self._stated.items():
            for value, shape in zip(_ends(graph), shapes, strict=True):
                # ORT would build an output's stale shape into the nodes that read it.
                if not (value.producer() and value.uses()):
                    value.shape = shape
        return graphs.in_fixed_order(self.model)


def _ends(graph: ir.Graph) -> list[ir.Value]:
    return [*graph.inputs, *graph.outputs]
