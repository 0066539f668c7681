"""What a match may ask of a run's process. Each request is answered with its reply type, or with a Failure."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from bench.protocol.evidence import Finished, Progress, Started, Tape, Tensors
from bench.protocol.spec import Arrays, Device, Operator, RunSpec, Survey
from bench.suite.workload import Workload

Reply = TypeVar("Reply")


class Request(Generic[Reply]):
    pass


@dataclass(frozen=True)
class Describe(Request[dict[str, str]]):
    """The libraries' versions, and what this installation can use."""


@dataclass(frozen=True)
class Prepare(Request[Survey]):
    workload: Workload
    seed: int
    device: Device
    from_graph: bool = False
    """Infer shapes from the graph instead of by a forward pass."""


@dataclass(frozen=True)
class FirstCall(Request[None]):
    """Do as a script does, with no shapes known: initialize the model, hybridize it and call it."""

    workload: Workload
    seed: int
    device: Device
    called_before: bool = False
    """Call it once imperatively before it is hybridized."""


@dataclass(frozen=True)
class OpenRendezvous(Request[int]):
    """Serve Horovod's rendezvous on this address. The reply is the port."""

    address: str


@dataclass(frozen=True)
class Start(Request[Started]):
    spec: RunSpec
    with_versions: bool = False


@dataclass(frozen=True)
class Train(Request[Progress]):
    steps: int
    stepwise: bool = False
    """Wait and check after every phase of every step, so that a fault is located exactly."""
    watch: bool = False
    """Also record each parameter's size, and stop at the first incident with the weights from before it."""
    lead_in: int = 0
    """How many of the steps, at the start, are timed apart from the rest."""


@dataclass(frozen=True)
class GetWeights(Request[Arrays]):
    """In the dtypes that the match began with."""


@dataclass(frozen=True)
class Finish(Request[Finished]):
    pass


@dataclass(frozen=True)
class Probe(Request[Tensors]):
    """Take one step from the given weights, as the variant does, and return every tensor."""

    step: int
    weights: Arrays
    update: bool = False
    gradients: Arrays | None = None
    """Update with these instead of its own, which keeps the optimizer's state the same in every variant."""
    predict: bool = False
    loss_scale: float | None = None


@dataclass(frozen=True)
class Evaluate(Request[Tensors]):
    """The same step, one operator at a time in float64: through the traced graph, or through the model's Python."""

    step: int
    weights: Arrays
    route: Literal["graph", "python"]
    backward: bool = True
    predict: bool = False


@dataclass(frozen=True)
class Inspect(Request[Tape]):
    """The same step, one operator at a time in the variant's own precision, with every value summarised."""

    step: int
    weights: Arrays | None
    """None carries on from where the run stands, random draws included."""


@dataclass(frozen=True)
class ListOperators(Request[tuple[Operator, ...]]):
    """The operators of a step that can be isolated, in the order of their first calls."""

    step: int
    weights: Arrays
    phase: str


@dataclass(frozen=True)
class Locate(Request[Operator | None]):
    """The first operator at which the variant's graph parts from the model's Python."""

    step: int
    weights: Arrays
    phase: str
    python_changes: bool


@dataclass(frozen=True)
class Retrace(Request[int | None]):
    """Trace the model again and again. The reply is the first call, from 0, to give another graph than call 0."""

    calls: int
    seconds: float
    """Stop short after this long."""


@dataclass(frozen=True)
class RunGraph(Request[tuple[Operator, ...]]):
    """Trace the model, and run the graph one operator at a time. The reply is the operators that had to broadcast."""
