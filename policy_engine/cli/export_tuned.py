"""The formats of `export` that tune the model first."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from policy_engine.cli.display import progress_on_stderr
from policy_engine.cli.messages import print_warning, printable, write_text
from policy_engine.cli.output_folder import OutputFolder
from policy_engine.cli.tune_options import read_request
from policy_engine.errors import ModelError, NoCandidateError, PolicyEngineError
from policy_engine.model.inspection import inspect_model
from policy_engine.model.onnx_files import MODEL_FILE
from policy_engine.resolver.select import causes_of
from policy_engine.types.trial import is_rewritten
from policy_engine.wording import name_choice

FORMATS = ("tuned", "triton")
_INDEX, _CONFIG, _VERSION = "session.json", "config.pbtxt", "1"


def export_tuned(format_name: str, model: str, out: str, given: Mapping[str, Any]) -> None:
    from policy_engine.exporting.triton import check_signature, triton_config
    from policy_engine.exporting.tuned import write_tuned

    resolver, request = read_request(model, given)
    context, for_triton = resolver.context(request), format_name == "triton"
    name = context.model.name
    if any(read.info.ort_format for read in context.models):
        raise ModelError("an .ort model is made for one runtime already", "give the .onnx that it came from")
    if for_triton:
        check_signature(context.model.info)
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise PolicyEngineError(f"{name!r} cannot name a model in Triton", "give another with --name")
    folder = OutputFolder(Path(out, name) if for_triton else Path(out), _INDEX)
    names = [_CONFIG, f"{_VERSION}/{MODEL_FILE}"] if for_triton else [MODEL_FILE]
    folder.check(names, [file.path for read in context.models for file in read.files])
    with progress_on_stderr() as progress, folder.staging() as staged:
        resolution = resolver.resolve(request, progress)
        decision, winner = resolution.decision, resolution.selection.winner
        if not winner:
            raise NoCandidateError(
                f"no candidate passed, so nothing was written: {causes_of(decision.trials)}"
            )
        if given["require_settled"] and (unsettled := resolution.why_unsettled()):
            raise unsettled
        inner = os.path.join(staged, _VERSION) if for_triton else staged
        os.makedirs(inner, exist_ok=True)
        settings, lost = write_tuned(request, resolution, inner, progress), list[str]()
        if for_triton:
            needed, info = (
                resolution.selection.record.workaround,
                inspect_model(os.path.join(inner, MODEL_FILE)),
            )
            text, lost = triton_config(name, info, settings, resolver.options.workers, needed)
            write_text(os.path.join(staged, _CONFIG), text)
            settings["model"] = f"{_VERSION}/{MODEL_FILE}"
        written = folder.fill(staged, settings, like=model)
    cost = settings["evidence"]["cost"]
    measured = f"at {cost:.2f} of plain ORT's cost" if cost else "and the machine was too busy to time it"
    lines = [f"chose {name_choice(decision.candidate, is_rewritten(winner))}, {measured}"]
    for line in (
        *lines,
        *(f"note: {note}" for note in decision.notes),
        *(f"wrote {path}" for path in written),
    ):
        click.echo(printable(line), err=True)
    if decision.provisional:
        print_warning("the decision is provisional, so measuring again with --refresh may find a better one")
    if lost:
        print_warning(f"Triton has no setting for {', '.join(lost)}, so its speed may differ")
