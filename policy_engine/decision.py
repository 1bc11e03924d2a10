"""A decision: what was chosen, why, and how to open it."""

from collections.abc import Callable
from typing import Any

from policy_engine.case import Case
from policy_engine.errors import PolicyEngineError
from policy_engine.measure.trial import Trial
from policy_engine.policy.declarations import Facts
from policy_engine.policy.values import facts_to_json
from policy_engine.runtime import options
from policy_engine.verdict import Verdict
from policy_engine.wording import SOURCES

FORMAT = 1


class Decision:
    """Made by `Engine.decide`. It holds no session, so it is safe to make before a fork."""

    def __init__(
        self, case: Case, verdict: Verdict, seconds: float, opener: Callable[["Decision"], Any]
    ) -> None:
        self.model: str = case.model.name
        self.candidate: str = verdict.launch.candidate.name
        self.provider: str = verdict.launch.candidate.provider
        self.rule: str | None = case.plan.rule
        self.release: str | None = case.site.planner.release and case.site.planner.release.partition("-")[0]
        self.source: str = verdict.source
        self.trials: tuple[Trial, ...] = verdict.trials
        self.notes: tuple[str, ...] = verdict.notes
        self.provisional: bool = verdict.provisional
        self.facts: Facts = case.environment.facts
        self.seconds: float = seconds
        self._case = case
        self._launch = verdict.launch
        self._opener = opener

    def __repr__(self) -> str:
        return f"<Decision {self.model}: {self.candidate} ({self.source})>"

    def create_session(self) -> Any:
        """An `onnxruntime.InferenceSession`. Its `decision` is a new one if this choice no longer opens."""
        return self._opener(self)

    def session_options(self) -> Any:
        """A new `onnxruntime.SessionOptions` for the original model, providers included."""
        self._refuse_if_pinned(by_name_will_do=True)
        return options.session_options(self._launch, self._case.environment.providers)

    @property
    def providers(self) -> list[Any]:
        """For code that takes only `providers=`. Raises where that cannot express the provider."""
        self._refuse_if_pinned(by_name_will_do=False)
        return options.providers_argument(self._launch, self._case.environment.providers)

    def _refuse_if_pinned(self, by_name_will_do: bool) -> None:
        pin, provider = self._launch.pin, self._case.environment.providers[self.provider]
        if pin and provider.static_shapes and not (by_name_will_do and pin.by_name):
            raise PolicyEngineError(
                f"{provider.name} would take no node of the original model, whose shapes are open",
                "call decision.create_session(), which pins them",
            )

    def explain(self) -> str:
        rule = f"rule {self.rule}" if self.rule else "no rule"
        lines = [f"{self.model}: {self.candidate} ({rule}; {SOURCES[self.source]})"]
        width = max((len(trial.candidate) for trial in self.trials), default=0)
        for trial in self.trials:
            latency = f" at {trial.latency_ms:.3g} ms" if trial.latency_ms is not None else ""
            variant = f" with {trial.variant}" if trial.variant else ""
            lines.append(f"  {trial.candidate:{width}}  {trial.status}{latency}{variant}: {trial.reason}")
        if self.provisional:
            lines.append("This decision is provisional: a later start tries again.")
        return "\n".join([*lines, *self.notes])

    def to_dict(self) -> dict[str, Any]:
        """Plain data that follows `decision.schema.json`."""
        plan = self._case.plan.work()
        return {
            "version": FORMAT,
            "model": self.model,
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
