"""A decision: what was chosen, and why."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from policy_engine.types.declarations import Facts, facts_to_json
from policy_engine.types.plan import Candidate, Plan
from policy_engine.types.trial import Trial
from policy_engine.wording import PROVISIONAL, SOURCES, detail_lines, format_duration

if TYPE_CHECKING:
    import onnxruntime

FORMAT = 1


class Opener(Protocol):
    """Turns a decision into ORT's objects."""

    def create_session(self, decision: "Decision") -> Any: ...
    def session_options(self) -> Any: ...
    def providers(self) -> list[Any]: ...


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Decision:
    """How one model runs on this machine, and why. `Engine.decide` makes it.

    It holds no session and none of the caller's samples. So it is safe to make before a fork, and can be
    pickled for a worker.

    Attributes:
        model: The model's name.
        model_id: The first 8 characters of its digest, which tell models of one name apart.
        candidate: The name of the winner.
        provider: The short name of its provider.
        rule: The id of the rule that matched, or None.
        release: The fleet release that the policy came in, or None.
        source: `measured`, `cache`, `rules`, `forced` or `fallback`.
        trials: A `Trial` for each candidate.
        baseline: The trial of plain ORT, which costs 1, or None where it was not timed here.
        notes: What a user should know about it, in sentences.
        provisional: Whether a later start tries again.
        facts: The facts that the policy was matched against.
        seconds: How long deciding took.
    """

    model: str
    model_id: str
    candidate: str
    provider: str
    rule: str | None
    release: str | None
    source: str
    trials: tuple[Trial, ...]
    baseline: Trial | None
    notes: tuple[str, ...]
    provisional: bool
    facts: Facts
    seconds: float
    _settings: Candidate  # the winner, with every setting that its session gets
    _plan: Plan
    _opener: Opener

    def __repr__(self) -> str:
        return f"<Decision {self.model}: {self.candidate} ({self.source})>"

    def create_session(self) -> "onnxruntime.InferenceSession":
        """Open a session. Its attribute `decision` is this one, or a new one if this no longer opens."""
        return self._opener.create_session(self)

    def session_options(self) -> "onnxruntime.SessionOptions":
        """Return new options, with the providers on them, for the best way to run the original file."""
        return self._opener.session_options()

    @property
    def providers(self) -> list[Any]:
        """The same for code that takes only `providers=`. Raises where that cannot express the provider."""
        return self._opener.providers()

    def explain(self) -> str:
        """Return the decision as text for a person: the winner, each trial, and the notes."""
        rule = f"rule {self.rule}" if self.rule else "no rule"
        lines = [f"{self.model}: {self.candidate} ({rule}; {SOURCES[self.source]})"]
        width = max((len(trial.candidate) for trial in self.trials), default=0)
        for trial in self.trials:
            latency = f" at {format_duration(trial.latency_ms)}" if trial.latency_ms is not None else ""
            lines.append(f"  {trial.candidate:{width}}  {trial.status}{latency}: {trial.reason}")
            lines += (f"  {'':{width}}  {line}" for line in detail_lines(vars(trial)))
        if self.provisional:
            lines.append(PROVISIONAL)
        return "\n".join([*lines, *self.notes])

    def to_dict(self) -> dict[str, Any]:
        """Return the decision as plain data that follows `decision.schema.json`."""
        plan = self._plan.work()
        return {
            "version": FORMAT,
            "model": self.model,
            "model_id": self.model_id,
            "candidate": self.candidate,
            "provider": self.provider,
            "rule": self.rule,
            "release": self.release,
            "source": self.source,
            "provisional": self.provisional,
            "seconds": self.seconds,
            "settings": self._settings.to_dict(),
            "measure": plan["measure"],
            "require": plan["require"],
            "trials": [trial.to_dict() for trial in self.trials],
            "baseline": self.baseline and self.baseline.to_dict(),
            "notes": list(self.notes),
            "facts": facts_to_json(self.facts),
        }
