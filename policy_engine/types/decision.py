"""A decision: what was chosen, why, and how to open it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from policy_engine.cache.digests import short_id
from policy_engine.cache.records import Record
from policy_engine.errors import NoCandidateError, PolicyEngineError
from policy_engine.policy.values import facts_to_json
from policy_engine.runtime import options
from policy_engine.types.declarations import Facts
from policy_engine.types.trial import Status, Trial, winner_of
from policy_engine.wording import PROVISIONAL, SOURCES, detail_lines, format_duration

if TYPE_CHECKING:
    import onnxruntime

    from policy_engine.api import Engine
    from policy_engine.resolver.context import Problem

FORMAT = 1
Failures = Mapping[str, tuple[Status, str]]  # candidates that failed outside a trial, each with the reason


class Decision:
    """How one model runs on this machine, and why. `Engine.decide` makes it.

    It holds no session, so it is safe to make before a fork, and can be pickled for a worker.

    Attributes:
        model: The model's name.
        model_id: The first 8 characters of its digest, which tell models of one name apart.
        candidate: The name of the winner.
        provider: The short name of its provider.
        rule: The id of the rule that matched, or None.
        release: The fleet release that the policy came in, or None.
        source: `measured`, `cache`, `rules`, `forced` or `fallback`.
        trials: A `Trial` for each candidate.
        notes: What a user should know about it, in sentences.
        provisional: Whether a later start tries again.
        facts: The facts that the policy was matched against.
        seconds: How long deciding took.
    """

    _engine: "Engine"

    def __init__(
        self,
        problem: "Problem",
        record: Record,
        launch: options.Launch,
        trials: tuple[Trial, ...],
        *,
        plain: options.Launch | None,
        provisional: bool,
        warnings: Sequence[str],
        failures: Failures,
        crashes: Mapping[str, int],
    ) -> None:
        self.model: str = problem.model.name
        self.model_id: str = short_id(problem.model.digest)
        self.candidate: str = launch.candidate.name
        self.provider: str = launch.candidate.provider
        self.rule: str | None = problem.plan.rule
        self.release: str | None = problem.release and problem.release.partition("-")[0]
        self.source: str = record.source if winner_of(trials) else "fallback"
        self.trials: tuple[Trial, ...] = trials
        self.notes: tuple[str, ...] = (*record.warnings, *record.notes)
        self.provisional: bool = provisional
        self.facts: Facts = problem.environment.facts
        self.seconds: float = 0.0
        self._problem = problem
        self._record = record
        self._launch = launch
        self._plain = plain  # the best way that passed to run the original file
        self._warnings = warnings
        self._failures = failures
        self._crashes = crashes

    def __repr__(self) -> str:
        return f"<Decision {self.model}: {self.candidate} ({self.source})>"

    def create_session(self) -> "onnxruntime.InferenceSession":
        """Open a session. Its attribute `decision` is this one, or a new one if this no longer opens."""
        return self._engine._open(self)

    def session_options(self) -> "onnxruntime.SessionOptions":
        """Return new options, with the providers on them, for the best way to run the original file."""
        return options.session_options(self._for_original(True), self._problem.environment.providers)

    @property
    def providers(self) -> list[Any]:
        """The same for code that takes only `providers=`. Raises where that cannot express the provider."""
        return options.providers_argument(self._for_original(False), self._problem.environment.providers)

    def _for_original(self, can_pin_by_name: bool) -> options.Launch:
        if self._plain is None:
            raise NoCandidateError(
                f"only another model passed in place of {self.model}, and the policy allows no fallback",
                "call decision.create_session()",
            )
        pin, provider = self._plain.pin, self._problem.environment.providers[self._plain.candidate.provider]
        if pin and provider.static_shapes and not (can_pin_by_name and pin.by_name):
            raise PolicyEngineError(
                f"{provider.name} would take no node of the original model, whose shapes are open",
                "call decision.create_session(), which pins them",
            )
        self._engine._reporter.started(self)  # the caller opens the session, so this is the last sign of it
        return self._plain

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
        plan = self._problem.plan.work()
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
            "settings": self._launch.candidate.to_dict(),
            "measure": plan["measure"],
            "require": plan["require"],
            "trials": [trial.to_dict() for trial in self.trials],
            "notes": list(self.notes),
            "facts": facts_to_json(self.facts),
        }
