"""The page of `fleet status --html`."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from policy_engine.fleet.headline import headline_of, manifest_cautions, report_cautions
from policy_engine.fleet.judgement import Judgement
from policy_engine.fleet.release_store import HistoryEntry
from policy_engine.fleet.survey import Survey
from policy_engine.pages import render


def fleet_page(survey: Survey, judgement: Judgement | None, history: Sequence[HistoryEntry]) -> str:
    manifest, data, now = survey.manifest, survey.to_dict(), datetime.now(UTC)
    verdicts = judgement.classes if judgement else []
    # A model's bars have one scale in all classes, for each measure.
    longest = defaultdict[tuple[str, str], float](float)
    for figure in (figure for verdict in verdicts for figure in verdict.figures):
        key = figure.model, figure.measure
        longest[key] = max(longest[key], figure.canary_ms, figure.stable_ms)
    for row in (row for kind in data["classes"] for row in kind["latencies"]):
        longest[row["model"], ""] = max(longest[row["model"], ""], row["ms"])
    warnings = list(manifest_cautions(manifest, now.timestamp())) if manifest else []
    headline = headline_of(survey, judgement)
    return render(
        "fleet.html",
        s=data,
        headline=headline._replace(tone="warn") if warnings and headline.tone == "good" else headline,
        verdicts=verdicts,
        longest=longest,
        cautions=[*warnings, *report_cautions(survey)],
        summary=str(manifest or ""),
        written=f"{now:%Y-%m-%d %H:%M} UTC",
        stable=manifest and manifest.stable.name,
        canary=manifest and manifest.canary and manifest.canary.release.name,
        faulty=[host for host in survey.listed if host.errors],
        history=[entry.to_dict() for entry in history],
    )
