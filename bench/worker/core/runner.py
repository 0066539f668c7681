"""What the loop and the instruments need of one variant's run, whatever its framework and its kind of code."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Callable, Generator, TypeVar, Union

from bench.protocol.arrays import Array, Arrays
from bench.protocol.evidence import Conditions, Finished, Tensors
from bench.protocol.loop import LoopRecord, OwnValidation
from bench.protocol.node import Breadcrumb
from bench.protocol.requests import Follow, Probe, Route, Train, Validate
from bench.protocol.spec import RunSpec
from bench.protocol.training import Followed, Updates
from bench.worker.batches.order import Batch
from bench.worker.core.unrolled import UnrolledStep

if TYPE_CHECKING:
    from pathlib import Path

    from bench.worker.core.profiler import Profiler

_Result = TypeVar("_Result")
Waiting = Generator[Any, None, _Result]
"""Work that yields whenever a script must run on. See `back_end.MainLoop`."""
MayWait = Union[_Result, Waiting[_Result]]
SeeBatch = Callable[[int, Batch, "Sequence[Array]"], None]
"""Is given a step's number, its batch, and any arrays made from that batch that are to be hashed with it."""


def waited(result: MayWait[_Result]) -> Waiting[_Result]:
    """Use it as `yield from waited(...)` around any call that may have to wait for a script."""
    return (yield from result) if isinstance(result, Generator) else result


class Unsupported(BaseException):
    """What was asked cannot be done to this code. It is no Exception, so that the user's code does not catch it."""


@dataclass
class TakenStep:
    number: int
    loss: float
    seconds: float = 0.0
    """Steps that are timed together put all their time on one of them."""
    data_seconds: float | None = None
    """How long it waited for the user's own loader, if it has one."""
    skipped: bool = False
    """Whether its update was left out because the scaled gradients overflowed."""
    was_dropped: bool = False
    """Whether the code itself gave the batch up, on seeing that its loss was not finite."""
    ends_in_a_break: bool = False
    """Whether the code validated or wrote a file before its next step."""

    # The rest is filled in only for a step that is checked by itself.
    bad_gradients: tuple[str, ...] = ()
    bad_before_hook: tuple[str, ...] | None = None
    """The weights that were not finite after the optimizer's update, if the user's hook ran after that."""
    bad_metrics: list[str] = field(default_factory=list)
    weights_before: Arrays | None = None
    gradients: Arrays = field(default_factory=dict)
    """These last two are kept only for a watched step."""


class Runner(ABC):
    """A model file's runner derives from `ModelRunner`, which does most of this for it."""

    checks_every_step = False
    """Whether something could hide a bad gradient, so that checking at the end of a turn is not enough."""
    has_ended = False
    """Whether the code has run to its end, so that there are no more steps."""
    drawn_weights_hash: str | None = None
    """For code that draws its own weights: a digest of those, once its first step has been taken."""

    def __init__(self, spec: RunSpec, breadcrumb: Breadcrumb) -> None:
        self.spec, self.breadcrumb = spec, breadcrumb

    @abstractmethod
    def take_steps(self, request: Train, see_batch: SeeBatch, one_by_one: bool) -> MayWait[list[TakenStep]]:
        """Train. With `one_by_one`, the request is for a single step, whose gradients are to be checked."""

    def raise_any_failure(self) -> None:  # noqa: B027
        """Raise what stopped `take_steps` short. It is held back so that the steps before it can be reported."""

    @abstractmethod
    def get_weights(self) -> Arrays:
        """The parameters and the running statistics, in the dtypes that the match began with."""

    @abstractmethod
    def non_finite_weights(self) -> tuple[str, ...]: ...

    @abstractmethod
    def trained_names(self) -> Sequence[str]:
        """The weights that get a gradient."""

    def is_statistic(self, name: str) -> bool:
        return name not in self.trained_names()

    @property
    def loss_scale(self) -> float | None:
        """It is None if the loss is not scaled."""
        return None

    def conditions(self) -> Conditions:
        return Conditions(self.spec.device.kind)

    def finish(self) -> Finished:
        return Finished()

    def validate(self, request: Validate) -> MayWait[OwnValidation]:
        """It is called only if `finish` said that a validation is within reach."""
        raise NotImplementedError

    # Each of the following is called only if the back end says that it has the ability that is named.

    def probe(self, request: Probe) -> MayWait[Tensors]:
        """For `probe`."""
        raise NotImplementedError

    def reach(self, step: int) -> MayWait[None]:
        """Do whatever it takes to be able to unroll this step."""
        return None

    def unroll(self, step: int, route: Route = "python", exact: bool = False) -> UnrolledStep:
        """For `float64`, `record` and `health`. With `exact`, every operator is computed in float64."""
        raise NotImplementedError

    def loop_record(self) -> LoopRecord:
        """For `health`, in a run that is observed."""
        return LoopRecord()

    def left_alone(self) -> set[str]:
        """For `health`: the weights that could get a gradient, but that were given to no optimizer."""
        return set()

    def profiler(self, folder: Path) -> Profiler:
        """For `profile`. The profiler may write into the folder."""
        raise NotImplementedError

    def follow(self, request: Follow) -> MayWait[Followed | None]:
        """For `follow`."""
        raise NotImplementedError

    def read_updates(self) -> Updates:
        """For `follow`."""
        raise NotImplementedError


class RunnerWithoutWeights(Runner):
    """One whose weights are never read: it only predicts, or is only timed."""

    def get_weights(self) -> Arrays:
        return {}

    def non_finite_weights(self) -> tuple[str, ...]:
        return ()

    def trained_names(self) -> Sequence[str]:
        return ()
