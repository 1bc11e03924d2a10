"""A config: one way to run a model."""

from typing import NamedTuple

from policy_engine.types.declarations import Settings


class TransformVersion(NamedTuple):
    """A transform, as one version of its code applies it."""

    name: str
    version: str


class Config(NamedTuple):
    """A candidate, the settings that the engine chose for it, and the transforms that make its model."""

    candidate: str
    settings: Settings
    transforms: tuple[TransformVersion, ...] = ()

    @property
    def transform_names(self) -> list[str]:
        return [transform.name for transform in self.transforms]
