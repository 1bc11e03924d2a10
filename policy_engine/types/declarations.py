"""What plugins declare and policies may name: facts, providers with their options, and transforms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from policy_engine.types.model_info import ModelInfo

if TYPE_CHECKING:
    from onnx import ModelProto

CPU = "cpu"
PHONE = "phone"

Scalar = str | int | float | bool
FactValue = Scalar | frozenset[str]  # a version is its text; a set's members are in lower case
Facts = Mapping[str, FactValue]


def facts_to_json(facts: Facts) -> dict[str, Any]:
    return {
        name: sorted(value) if isinstance(value, frozenset) else value
        for name, value in sorted(facts.items())
    }


@dataclass(frozen=True)
class Fact:
    """Something that a policy can match.

    `values`, `aliases` and `form` let `lint` warn of a value that no device has. They are in lower case,
    apply to each member of a set, and never change what matches.
    """

    name: str
    type: Literal["text", "int", "float", "bool", "version", "set"]
    doc: str = ""
    size: bool = False  # an int that counts bytes, which a policy writes with its unit
    keyed: bool = True  # whether a change of it makes cached decisions stale
    signed: bool = True  # false for a number that is never negative
    needs_driver: bool = False  # it goes missing when a driver dies
    values: Sequence[str] = field(default=(), hash=False)  # the known ones; without `form`, the only ones
    aliases: Mapping[str, str] = field(default_factory=dict, hash=False)  # from a wrong name to the right one
    form: str = ""  # a regular expression that every other value fits


@dataclass(frozen=True)
class Option:
    """A provider option. `path` names a file, folder or library; a `pointer` is always refused."""

    type: Literal["text", "int", "float", "bool", "size", "json", "path", "pointer"]
    doc: str = ""
    choices: tuple[str, ...] = ()  # spelt as the provider wants them; a policy may use any letter case
    lowers_precision: bool | tuple[str, ...] = False  # when true, or when one of these choices


@dataclass(frozen=True, kw_only=True)
class Flag:
    """A provider flag. Python cannot pass flags; they reach other runtimes through plans and exports."""

    doc: str = ""
    min_api_level: int = 0
    lowers_precision: bool = False


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Provider options, SessionOptions attributes and session config entries."""

    options: Mapping[str, Scalar] = field(default_factory=dict)
    session: Mapping[str, Scalar] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)

    def __hash__(self) -> int:
        return hash(
            tuple(frozenset(entries.items()) for entries in (self.options, self.session, self.config))
        )


@dataclass(frozen=True, kw_only=True)
class Context:
    """Where a provider is about to run."""

    facts: Facts
    threads: int  # this process's share of the CPU
    device: int  # which visible GPU
    effort: str
    objective: str
    options: Mapping[str, Scalar]  # what the candidate sets itself


@dataclass(frozen=True, kw_only=True)
class Wheel:
    """A pip package that brings a provider as an ORT plugin library."""

    distribution: str
    module: str
    min_ort: str = "0"
    locator: str = "get_library_path"  # the module's function that returns the library's path


@dataclass(frozen=True, kw_only=True)
class Provider:
    """An execution provider, mostly as data."""

    name: str  # what policies call it
    ort_name: str
    install: str = ""  # how to get it, for messages
    replaces: Sequence[str] = ()  # providers that ORT has removed, in lower case
    wheel: Wheel | None = None
    options: Mapping[str, Option] = field(default_factory=dict)
    flags: Mapping[str, Flag] = field(default_factory=dict)
    conflicts: Sequence[tuple[str, str]] = ()  # options, flags or config keys that cannot go together
    booleans: tuple[str, str] = ("0", "1")  # its spelling of false and true
    device_option: str = ""  # the option that takes the GPU's index
    # That option's value for a GPU after the first, where ORT numbers them otherwise. None for no such GPU.
    device_id: Callable[[int], int | None] | None = None
    config_prefix: str = ""  # built in, it reads its options only from session config entries named so
    session: Mapping[str, Scalar] = field(default_factory=dict)  # the SessionOptions attributes that it needs
    one_run_at_a_time: bool = False
    one_thread: bool = False  # a session works only on the thread that opened it
    preload: Callable[[], None] | None = None  # called before it is attached
    # Called once the built-in form is attached, with the SessionOptions and the options that it got.
    attached: Callable[[Any, Mapping[str, str]], None] | None = None
    requires: Mapping[str, Any] | None = None  # the device that it needs, written as a policy's `match`
    needs: str = ""  # the same in words: "an NVIDIA GPU"
    hardware: Sequence[str] = ()  # what people write in place of its name, such as "gpu", in lower case
    emulated_on: str = ""  # the `cpu.arch` on which it only emulates its device, so `profile` never offers it
    on_cpu: bool = False  # it shares the CPU provider's hardware, so coverage limits do not apply
    static_shapes: bool = False  # it takes no node whose shapes are open
    # How it keeps compiled work: as ORT's optimized graph, as an EP context, or in a folder of its own, in
    # which case `cache_options` gives the options that point it to a folder.
    compiled: Literal["graph", "context"] | None = None
    cache_options: Callable[[str], Mapping[str, Scalar]] | None = None
    cache_in_place: bool = False  # what is in that folder is tied to its path, so no copy of it is opened
    # Settings for whatever the candidate leaves unset.
    defaults: Callable[[Context], Settings] | None = None
    # What is worth tuning: each group holds alternatives, tried on top of the best so far. A group that
    # steps one whole number down ends at its first clear loss.
    variants: Callable[[Context], Sequence[Sequence[Settings]]] | None = None
    # Other forms to try in turn, given how the first ended: wrong_output, low_coverage or failed.
    remedies: Callable[[Context, str], Sequence[Settings]] | None = None
    precision_hint: str = ""  # how to get full precision, where no option gives it
    no_device: str = ""  # a regular expression for ORT's error where the device is absent
    # The versions of the libraries that it loads, with None for a missing one. A change measures again.
    libraries: Callable[[], Mapping[str, str | None]] | None = None
    # The free bytes of the GPU with this index, or None if it shares the host's memory.
    free_memory: Callable[[int], int | None] | None = None
    # Turns declared options into ORT's, given whether the wheel provides it. Raises ValueError on an
    # option that this form of the provider would ignore.
    translate: Callable[[Mapping[str, Scalar], bool], Mapping[str, Scalar]] | None = None
    # Given a model's path, the candidate and a device's facts. It must not need ORT or the device.
    estimate: Callable[[str, Any, Facts], "Estimate"] | None = None
    # Picks among the wheel's OrtEpDevice objects, given the options and the GPU index.
    pick_devices: Callable[[Sequence[Any], Mapping[str, Scalar], int], Sequence[Any]] | None = None


@dataclass(frozen=True, kw_only=True)
class Transform:
    """A way to make another model from a model. An exact one is a rewrite, which is tried by default."""

    name: str  # what policies and decisions call it
    exact: bool  # an algebraic identity, for every input and shape. Otherwise a candidate has to name it
    applies: Callable[[ModelInfo], bool]  # a cheap test, in the measuring process: False spares a child
    # Given an onnx.ModelProto with all its weights, which it may change in place, it returns the new model,
    # or None where it finds nothing to change. It runs in a child process.
    apply: Callable[..., "ModelProto | None"]
    calibrates: bool = False  # `apply` also takes a list of real feeds, which then do not judge the result
    doc: str = ""
    group: str = ""  # the rewrites of one group are tried together; without it, a group of its own
    version: int = 1  # raise it when `apply` comes to make another model, so that cached ones are made again


class Target(NamedTuple):
    """Where a rewritten model is to run."""

    provider: str  # or PHONE, for a model that is exported to an app
    facts: Facts
    lossy: str | None = None  # the lossy transform that follows the rewrites
    ignores_padding: bool = False  # the positions that the attention mask hides may hold anything


@dataclass(frozen=True, kw_only=True)
class Rewrite(Transform):
    """An exact transform that is a pass on onnx-ir.

    Its `apply` takes an `onnx_ir.Model` and a `Profiler`, changes the model, and counts its matches.
    """

    exact: bool = True
    apply: Callable[..., Any]
    suits: Callable[[Target], bool] = lambda _: True


class Mix(NamedTuple):
    """What a `Quantizer` made of a model."""

    layers: Mapping[str, Sequence[str]]  # the names of the layers in each precision, `float` included
    shortfall: str | None = None  # where no mix keeps the bound: how near this one, the best, came


@dataclass(frozen=True, kw_only=True)
class Quantizer(Transform):
    """A lossy transform that searches for the fastest model within a candidate's bound.

    Its `apply` takes an `onnx_ir.Model`, a `Profiler` and a `Budget`. It changes the model and returns a
    `Mix`, or None where it finds nothing to change.
    """

    exact: bool = False
    calibrates: bool = True
    apply: Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A figure of accuracy that a policy can bound, such as a word error rate."""

    name: str
    # Given a feed, the reference's outputs and the candidate's, by name: its figure, or None for no figure.
    measure: Callable[[Mapping[str, Any], Mapping[str, Any], Mapping[str, Any]], float | None]
    higher_is_better: bool = False
    doc: str = ""

    @property
    def key(self) -> str:
        """What bounds it in a policy."""
        return f"{'min' if self.higher_is_better else 'max'}_{self.name}"


class Blocker(NamedTuple):
    code: str
    nodes: int
    cause: str
    repair: str
    is_fatal: bool = False  # it makes the provider useless, whatever it takes


class Estimate(NamedTuple):
    """How much of a model a provider would take. The nodes of every subgraph count."""

    nodes: int
    taken: int
    partitions: int
    blockers: tuple[Blocker, ...] = ()  # the worst first

    @property
    def coverage(self) -> float:
        return self.taken / max(1, self.nodes)


class Vocabulary(NamedTuple):
    """Everything that the installed plugins declare. `label.*` facts are text and need no declaration."""

    facts: Mapping[str, Fact]
    providers: Mapping[str, Provider]
    transforms: Mapping[str, Transform] = MappingProxyType({})  # in the order in which rewrites are applied
    metrics: Mapping[str, Metric] = MappingProxyType({})
