"""Layers the settings of a session. Pure."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import NamedTuple

from policy_engine.policy.declarations import CPU, Context, Facts, Provider, Scalar, Settings
from policy_engine.policy.plan import Candidate, Measure
from policy_engine.runtime.options import Launch
from policy_engine.runtime.pinning import Pin

BASELINE = Candidate(CPU, CPU)
SECTIONS = ("options", "session", "config")


def layer(*layers: Settings) -> Settings:
    """Later layers win."""
    return Settings(
        options={key: value for each in layers for key, value in each.options.items()},
        session={key: value for each in layers for key, value in each.session.items()},
        config={key: value for each in layers for key, value in each.config.items()},
    )


def overlaps(one: Settings, other: Settings) -> bool:
    return any(getattr(one, name).keys() & getattr(other, name).keys() for name in SECTIONS)


def describe(settings: Settings) -> str:
    return ", ".join(
        f"{key}={str(value).lower() if isinstance(value, bool) else value}"
        for section in asdict(settings).values()
        for key, value in section.items()
    )


class Environment(NamedTuple):
    """What all the sessions of one decision share."""

    providers: Mapping[str, Provider]
    facts: Facts
    threads: int
    device: int
    measure: Measure
    overrides: Settings
    custom_ops: tuple[str, ...]
    pin: Pin | None = None

    def fixed(self, candidate: Candidate) -> Settings:
        """What the policy and the application set, which tuning leaves alone."""
        own = Settings(options=candidate.options, session=candidate.session, config=candidate.config)
        return layer(own, self.overrides)

    def untuned(self, candidate: Candidate) -> Settings:
        # An explicit count matters: left at 0, ORT takes the host's cores whatever the container allows.
        budget = Settings(session={"intra_op_num_threads": self.threads})
        needed = [Settings(session=self.providers[link.provider].session) for link in candidate.chain]
        return layer(budget, self._defaults(candidate), *needed)

    def variants(self, candidate: Candidate) -> list[list[Settings]]:
        declare = self.providers[candidate.provider].variants
        groups = declare(self._context(candidate)) if declare else ()
        fixed = self.fixed(candidate)
        return [[each for each in group if not overlaps(each, fixed)] for group in groups]

    def launch(self, candidate: Candidate, chosen: Settings) -> Launch:
        """The candidate with every setting that its session gets, given the engine's own choices."""
        settings = layer(chosen, self.fixed(candidate))
        completed = candidate._replace(
            options=settings.options,
            session=settings.session,
            config=settings.config,
            then=tuple(each._replace(options=self._follower_options(each)) for each in candidate.then),
        )
        return Launch(completed, self.device, self.custom_ops, self.pin)

    def _follower_options(self, follower: Candidate) -> dict[str, Scalar]:
        return {**self._defaults(follower).options, **follower.options}

    def _defaults(self, candidate: Candidate) -> Settings:
        declare = self.providers[candidate.provider].defaults
        return declare(self._context(candidate)) if declare else Settings()

    def _context(self, candidate: Candidate) -> Context:
        return Context(
            facts=self.facts,
            threads=self.threads,
            device=self.device,
            effort=self.measure.effort,
            objective=self.measure.objective,
            options=candidate.options,
        )
