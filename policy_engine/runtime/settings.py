"""Layers the settings of a session. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from policy_engine.model.pin import Pin
from policy_engine.registry.plugins import load_registry
from policy_engine.runtime.options import Launch
from policy_engine.types.declarations import CPU, Context, Facts, Provider, Scalar, Settings
from policy_engine.types.plan import Candidate, Measure

BASELINE = Candidate(CPU, CPU)
_NO_SETTINGS = Settings()
SECTIONS = ("options", "session", "config")
_ABOUT_THREADS = ("thread", "spin")
_ABOUT_MEMORY = ("arena", "mem_pattern", "prepacking")


def layer(*layers: Settings) -> Settings:
    """Later layers win."""
    return Settings(
        options={key: value for each in layers for key, value in each.options.items()},
        session={key: value for each in layers for key, value in each.session.items()},
        config={key: value for each in layers for key, value in each.config.items()},
    )


def without(settings: Settings, usual: Settings) -> Settings:
    """Return the settings that differ from the usual ones."""
    return Settings(
        **{
            name: {key: value for key, value in own.items() if getattr(usual, name).get(key) != value}
            for name, own in asdict(settings).items()
        }
    )


def overlaps(one: Settings, other: Settings) -> bool:
    return any(getattr(one, name).keys() & getattr(other, name).keys() for name in SECTIONS)


def is_about_threads(settings: Settings) -> bool:
    """Return whether a setting counts threads or makes them spin, so that its worth depends on the load."""
    return any(word in key for name in SECTIONS for key in getattr(settings, name) for word in _ABOUT_THREADS)


def fallback_for(candidates: Sequence[Candidate]) -> Candidate:
    """Return the baseline, within the thread and memory limits of the rule's first CPU candidate."""
    own = next((each for each in candidates if each.provider == CPU), BASELINE)

    def limits(section: Mapping[str, Any]) -> dict[str, Any]:
        words = (*_ABOUT_THREADS, *_ABOUT_MEMORY)
        return {key: value for key, value in section.items() if any(word in key for word in words)}

    return BASELINE._replace(session=limits(own.session), config=limits(own.config))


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
    correction: Settings = _NO_SETTINGS  # what keeps ORT's optimizer from answering wrongly on this model

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_providers, self[1:]  # providers hold functions, so another process loads its own

    def fixed(self, candidate: Candidate) -> Settings:
        """What the policy and the application set, which tuning leaves alone."""
        own = Settings(options=candidate.options, session=candidate.session, config=candidate.config)
        return layer(own, self.overrides)

    def untuned(self, candidate: Candidate) -> Settings:
        # An explicit count matters: left at 0, ORT takes the host's cores whatever the container allows.
        budget = Settings(session={"intra_op_num_threads": self.threads})
        needed = [Settings(session=self.providers[link.provider].session) for link in candidate.chain]
        return layer(budget, self._defaults(candidate), self.correction, *needed)

    def variants(self, candidate: Candidate) -> list[list[Settings]]:
        declare = self.providers[candidate.provider].variants
        groups = declare(self._context(candidate)) if declare else ()
        return [self._open_to_tuning(candidate, group) for group in groups]

    def remedies(self, candidate: Candidate, status: str) -> list[Settings]:
        """Return the other forms of a candidate whose trial ended with this status."""
        declare = self.providers[candidate.provider].remedies
        return self._open_to_tuning(candidate, declare(self._context(candidate), status) if declare else ())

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

    def _open_to_tuning(self, candidate: Candidate, changes: Sequence[Settings]) -> list[Settings]:
        fixed = layer(self.correction, self.fixed(candidate))
        return [each for each in changes if not overlaps(each, fixed)]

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


def _with_providers(*fields: Any) -> Environment:
    return Environment(load_registry().vocabulary.providers, *fields)
