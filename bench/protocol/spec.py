"""What a run is to train, and how."""

from __future__ import annotations

from dataclasses import dataclass, field

from bench.protocol.hello import BackEndInfo
from bench.protocol.loop import Mend
from bench.protocol.message import Message
from bench.protocol.model_info import ModelInfo
from bench.protocol.operators import Clip, Operator
from bench.protocol.patch import Patch
from bench.protocol.prediction import Export
from bench.protocol.workload import VariantSpec, WorkloadSpec

_CHOOSE_LIBRARIES = ("PYTHON", "LD_")
"""A variable that starts so picks another build of the framework, and not another model."""


@dataclass(frozen=True)
class Device(Message):
    kind: str = "cpu"
    index: int = 0
    card_name: str = ""
    driver: str = ""
    capability: str = ""
    """A GPU's model, driver version and compute capability. Each is empty if it is not known."""


@dataclass(frozen=True)
class WeightPairs(Message):
    """How the parameters of a variant's own code correspond to the workload's."""

    names: dict[str, str] = field(default_factory=dict)
    """Each parameter's name in the workload's code. The match uses those names throughout."""
    drew_others: bool = False
    """Whether the code drew other first weights than the workload's, which it is given in their place."""
    why_unpaired: str | None = None
    """Why the code cannot be given the workload's weights, if it cannot."""
    is_port: bool = False
    """A port's weights may be laid out in another way. So it keeps its own names, and has an audit of its own."""
    source_hash: str | None = None
    """If all of a port's first weights are made from the workload's: the hash of those."""


@dataclass(frozen=True)
class Rank(Message):
    """A process's place among the Horovod ranks of its run."""

    index: int = 0
    hosts: tuple[str, ...] = ("",)
    """The node of each rank."""
    rendezvous: tuple[str, int] = ("", 0)
    interface: str = "lo"
    """The network interface by which the other ranks reach this one."""


@dataclass(frozen=True)
class RunSpec(Message):
    workload: WorkloadSpec
    variant: VariantSpec
    seed: int
    model_info: ModelInfo
    back_end: BackEndInfo
    device: Device = field(default_factory=Device)
    rank: Rank = field(default_factory=Rank)
    pairs: WeightPairs = field(default_factory=WeightPairs)
    no_draws: bool = False
    """Switch random operators off, so that variants can be compared whatever order or dtype they draw in."""
    no_dropout: bool = False
    """With `no_draws`: let a dropout pass its input on unchanged. The audit of a port compares its settings instead."""
    same_draws: bool = False
    """Make each random draw depend only on what is asked for, and not on the seed or on earlier draws.

    Only other code for the same framework can be compared with such a run.
    """
    skipped_draws: dict[str, int] = field(default_factory=dict)
    """With `same_draws`: how many draws of each kind to pass over, because the other script makes those in vain."""
    no_batch_statistics: bool = False
    """Normalize by running statistics, so that variants can be compared however the batch is split."""
    no_casts: bool = False
    """Undo the model's own casts to float16."""
    isolated: frozenset[Operator] = frozenset()
    """Compute each of these alone, outside the graph and in float64."""
    shielded: frozenset[Operator] = frozenset()
    """Copy all that goes into these, and all that comes out."""
    broadcast: frozenset[Operator] = frozenset()
    """Give these their broadcasting forms."""
    copied_outputs: bool = False
    """Pass each output of the network through a copy."""
    clip: Clip | None = None
    standardized: frozenset[str] = frozenset()
    """Which of `inputs` and `labels` to standardize."""
    is_observed: bool = False
    """Keep a `LoopRecord`. That slows the run, so it is not timed."""
    mend: Mend | None = None
    """It is made only in a run that is observed."""
    patch: Patch | None = None
    """Run the script with this applied."""
    export: Export | None = None
    """Predict from these files."""

    @property
    def half(self) -> bool:
        return self.variant.half or (self.model_info.half and not self.no_casts)

    @property
    def is_lossy(self) -> bool:
        """Whether the variant rounds so coarsely that its predictions are judged by their quality alone."""
        return bool(self.variant.half or self.variant.int8)

    @property
    def emulated(self) -> bool:
        """Whether its 16-bit kernels are only imitated, so that its losses mean something and its speed does not."""
        return self.half and ("bfloat16" if self.variant.bfloat16 else "float16") in self.back_end.emulated

    @property
    def may_use_tf32(self) -> bool:
        return self.device.kind == "gpu"

    @property
    def batch_size(self) -> int:
        """The number of rows in a step, over all ranks."""
        return self.variant.global_batch(self.model_info.batch_size)

    def with_every_switch(self) -> RunSpec:
        """A copy with every optional feature of the framework disabled."""
        switches = {each.name: each.value for each in self.back_end.switches if self.variant.mode in each.modes}
        return self.but(variant=self.variant.but(env=self.variant.env | switches))

    def patched(self, patch: Patch) -> RunSpec:
        """The script with nothing forced on it, and with the patch to make it train as the variant does."""
        variant = self.variant.in_float32().but(as_written=True, parts=None, loader_workers=None)
        return self.but(variant=variant, patch=patch)

    def plain(self) -> RunSpec:
        """The same model, run in the simplest way: imperatively, in float32, on one worker and with no switches."""
        variant, prefixes = self.variant, self.back_end.switch_prefixes
        env = {name: value for name, value in variant.env.items() if not name.startswith(prefixes)}
        same_code = {"python": variant.python, "code": variant.code, "back_end": variant.back_end}
        return self.but(variant=VariantSpec("imperative", env=env).but(**same_code))

    @property
    def code(self) -> tuple[str, dict[str, str]]:
        """A key that runs of the same code share. Variables count too, since one may choose between two models."""
        env = self.plain().variant.env
        return self.variant.code, {name: env[name] for name in env if not name.startswith(_CHOOSE_LIBRARIES)}

    @property
    def weights_key(self) -> str:
        """A key that runs share if they can be given one another's weights."""
        return self.variant.code if self.pairs.why_unpaired or self.pairs.is_port else ""


def in_place_of_draws(size: float) -> float:
    """With `no_draws`, a dropout multiplies by this. It depends on the rate, so that a changed rate still shows."""
    return 1 - 0.25 * size / (1 + size)
