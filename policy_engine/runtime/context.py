"""A context: everything that one decision depends on, and the sessions that follow from it."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from policy_engine import log
from policy_engine.cache.digests import digest
from policy_engine.cache.keys import Key
from policy_engine.cache.records import Record
from policy_engine.cache.store import Store
from policy_engine.model.identity import Model
from policy_engine.model.padding import attention_mask
from policy_engine.model.pin import Pin
from policy_engine.model.workload import Workload
from policy_engine.registry.guard import run_guarded
from policy_engine.registry.plugins import PLUGIN_TIME_LIMIT, load_registry
from policy_engine.runtime.options import SessionSpec
from policy_engine.runtime.settings import THREADS, layer, overlaps, without
from policy_engine.types import declarations
from policy_engine.types.config import Config, TransformVersion
from policy_engine.types.declarations import Facts, Provider, Quantizer, Rewrite, Settings, Target, Transform
from policy_engine.types.model_info import ModelInfo
from policy_engine.types.plan import BASELINE, Accuracy, Candidate, Plan
from policy_engine.types.trial import Status, Trial

STORE_BYTES = "ORT_POLICY_STORE_BYTES"  # the variable that lets a model given as bytes reach the disk
_NO_SETTINGS = Settings()
_VECTOR = re.compile("ss?se|avx|amx|fma|f16c|neon|asimd|fphp|sve|sme(?!p)|i8mm|bf16")


class Runnable(NamedTuple):
    """A model, and how its session is opened."""

    model: Model
    spec: SessionSpec


class Context(NamedTuple):
    """One model, on one workload, under one plan, on this machine."""

    model: Model
    siblings: Mapping[str, Model | str]  # by candidate: the file that it names, or why that cannot be had
    workload: Workload
    plan: Plan
    key: Key
    facts: Facts
    failed_probes: tuple[str, ...]
    threads: int  # this process's share of the CPU
    device: int
    overrides: Settings  # the application's own
    custom_ops: tuple[str, ...]
    transforms: Mapping[str, str]  # the version of each that may run on this model, in their order
    store: Store
    may_store_model: bool  # false for one that was given as bytes, and may be a secret
    pin: Pin | None
    workaround: Settings = _NO_SETTINGS  # what keeps ORT from failing on this model, or answering wrongly
    workaround_reasons: tuple[str, ...] = ()

    @property
    def providers(self) -> Mapping[str, Provider]:
        return load_registry().vocabulary.providers

    @property
    def baseline(self) -> Candidate:
        """The CPU provider with nothing set: the plan's own such candidate, or one without a name."""
        return next((own for own in self.plan.candidates if own.is_baseline), BASELINE._replace(name=""))

    @property
    def models(self) -> list[Model]:
        return [self.model, *(sibling for sibling in self.siblings.values() if isinstance(sibling, Model))]

    @property
    def can_store_models(self) -> bool:
        return self.may_store_model and self.store.writable_root() is not None

    @property
    def is_public(self) -> bool:
        """Whether every user may read its models, and so what is made from them."""
        return all(model.is_public() for model in self.models)

    @property
    def instructions(self) -> str | None:
        """A digest of the CPU's vector instructions. Its other features change with its cores and kernel."""
        features = self.facts.get("cpu.features")
        vector = sorted(filter(_VECTOR.match, features)) if isinstance(features, frozenset) else []
        return digest(vector) if vector else None

    @property
    def may_saturate(self) -> bool:
        """Whether the model's int8 products can overflow here, as they do with AVX2 and no VNNI."""
        features = self.facts.get("cpu.features")
        listed = " ".join(features) if isinstance(features, frozenset) else ""
        return "avx2" in listed and "vnni" not in listed and self.model.info.is_quantized

    def record(self, trials: Sequence[Trial] = (), **fields: Any) -> Record:
        """Return a new record for this context."""
        record = Record(self.key, self.model.name, time.time(), tuple(trials), self.workload.rank, **fields)
        return record._replace(
            transforms=self.transforms if record.trials and self.can_store_models else {},
            instructions=self.instructions,
            saturation_checked=True,
            workaround=self.workaround,
            workaround_reasons=self.workaround_reasons,
            path=self.model.path_to_note(self.store.roots),
        )

    def with_workaround(self, settings: Settings, *reasons: str) -> "Context":
        return self._replace(
            workaround=layer(self.workaround, settings),
            workaround_reasons=(*self.workaround_reasons, *reasons),
        )

    def untried(self, reason: str, *notes: str) -> Record:
        """Return the record of a decision that needs trials, and got none."""
        trials = [Trial.untried(candidate, Status.SKIPPED, reason) for candidate in self.plan.candidates]
        return self.record(trials, notes=notes, source="measured")

    def candidate_of(self, config: Config) -> Candidate:
        return (
            self.baseline if config.candidate == self.baseline.name else self.plan.candidate(config.candidate)
        )

    def config(self, candidate: str, settings: Settings, transforms: Sequence[str] = ()) -> Config:
        versions = (TransformVersion(name, self.transforms.get(name, "")) for name in transforms)
        return Config(candidate, settings, tuple(versions))

    def config_of(self, trial: Trial) -> Config:
        """Return the config that a trial measured."""
        candidate = self.plan.candidate(trial.candidate)
        settings = Settings(**trial.settings) if trial.settings else self.untuned(candidate)
        return self.config(candidate.name, settings, trial.transforms)

    def rewrites_in(self, config: Config) -> list[str]:
        own = self.candidate_of(config).transform
        return [name for name in config.transform_names if name != own]

    def rewrites_for(self, candidate: Candidate, info: ModelInfo) -> list[str]:
        """Return the rewrites that may find something to change in a candidate's model."""
        declared, bound = (
            load_registry().vocabulary.transforms,
            candidate.accuracy or self.plan.require.accuracy,
        )
        ignores_padding = bound.check and bound.ignore_padding and attention_mask(info) is not None
        target = Target(candidate.provider, self.facts, candidate.transform, ignores_padding)
        return [
            name for name in self.transforms if declared[name].exact and applies(declared[name], info, target)
        ]

    def has_quantizer(self, candidate: Candidate) -> bool:
        """Return whether a candidate's transform searches for its model."""
        return isinstance(load_registry().vocabulary.transforms.get(candidate.transform or ""), Quantizer)

    def group_of(self, rewrite: str) -> str:
        """Return the group that a rewrite declares, or else its own name."""
        declared = load_registry().vocabulary.transforms.get(rewrite)
        return (declared and declared.group) or rewrite

    def bound(self, config: Config) -> Accuracy:
        """Return a config's accuracy bound. A policy that checks nothing does not vouch for a rewrite."""
        candidate = self.candidate_of(config)
        bound = candidate.accuracy or self.plan.require.accuracy
        return bound if bound.check or candidate.is_lossy or not config.transforms else Accuracy()

    def untuned(self, candidate: Candidate) -> Settings:
        """Return the settings that the engine gives a candidate before any tuning."""
        # An explicit count matters: left at 0, ORT takes the host's cores whatever the container allows.
        threads = Settings(session={"intra_op_num_threads": self.threads})
        needed = [Settings(session=self.providers[link.provider].session) for link in candidate.chain]
        return layer(threads, self._defaults(candidate), self.workaround, *needed)

    def with_threads(self, candidate: Candidate, threads: int) -> Settings:
        """Return what changes for a candidate that gets fewer threads, unless someone has set that."""
        change = without(self._replace(threads=threads).untuned(candidate), self.untuned(candidate))
        return layer(*self._open_to_tuning(candidate, [change]))

    def variants(self, candidate: Candidate) -> list[list[Settings]]:
        """Return the changes worth trying, in groups of alternatives."""
        declare = self.providers[candidate.provider].variants
        groups = declare(self._for_provider(candidate)) if declare else ()
        return [self._open_to_tuning(candidate, group) for group in groups]

    def remedies(self, candidate: Candidate, status: str) -> list[Settings]:
        """Return the changes that may mend a candidate whose trial ended with this status."""
        declare = self.providers[candidate.provider].remedies
        changes = declare(self._for_provider(candidate), status) if declare else ()
        return self._open_to_tuning(candidate, changes)

    def precision_hint(self, candidate: Candidate) -> str:
        return self.providers[candidate.provider].precision_hint

    def spec(self, config: Config) -> SessionSpec:
        """Return what opens a config's session."""
        candidate = self.candidate_of(config)
        spec = self.spec_with(candidate, config.settings)
        return spec.for_derived_model() if config.transforms or candidate.model else spec

    def baseline_spec(self, candidate: Candidate = BASELINE) -> SessionSpec:
        return self.spec_with(candidate, self.untuned(candidate))

    def spec_with(self, candidate: Candidate, chosen: Settings) -> SessionSpec:
        """Return a candidate's spec. What the policy and the application set wins over what was chosen."""
        fixed, cores = self._fixed(candidate), self.facts.get("cpu.cores")
        settings = layer(chosen, fixed)
        followers = (
            follower._replace(options={**self._defaults(follower).options, **follower.options})
            for follower in candidate.then
        )
        completed = candidate._replace(
            options=settings.options, session=settings.session, config=settings.config, then=tuple(followers)
        )
        default_threads = cores if isinstance(cores, int) and THREADS not in fixed.session else None
        return SessionSpec(completed, self.device, self.custom_ops, self.pin, default_threads)

    def _fixed(self, candidate: Candidate) -> Settings:
        own = Settings(options=candidate.options, session=candidate.session, config=candidate.config)
        return layer(own, self.overrides)

    def _open_to_tuning(self, candidate: Candidate, changes: Sequence[Settings]) -> list[Settings]:
        fixed = layer(self.workaround, self._fixed(candidate))
        return [change for change in changes if not overlaps(change, fixed)]

    def _defaults(self, candidate: Candidate) -> Settings:
        declare = self.providers[candidate.provider].defaults
        return declare(self._for_provider(candidate)) if declare else Settings()

    def _for_provider(self, candidate: Candidate) -> declarations.Context:
        return declarations.Context(
            facts=self.facts,
            threads=self.threads,
            device=self.device,
            effort=self.plan.measure.effort,
            objective=self.plan.measure.objective,
            options=candidate.options,
        )


def applies(transform: Transform, info: ModelInfo, target: Target | None = None) -> bool:
    """Return whether a transform may find something to change in a model. One whose test fails does not."""
    if info.ort_format:
        return False

    def test() -> bool:
        return transform.applies(info) and (
            not (target and isinstance(transform, Rewrite)) or transform.suits(target)
        )

    result = run_guarded(test, PLUGIN_TIME_LIMIT)
    if result.failure:
        log.warn(f"transform '{transform.name}' {result.failure}")
    return bool(result.value)
