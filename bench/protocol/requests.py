"""What a match may ask of a run's process. Each request is answered with its reply type, or with a Failure."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Dict, Generic, List, Literal, Optional, Tuple, TypeVar

from bench.protocol import script_layout  # noqa: F401 (A match passes these messages on, and so must know them.)
from bench.protocol.arrays import Array, Arrays
from bench.protocol.evidence import Finished, OperatorTime, Progress, Started, StepInputs, Tensors
from bench.protocol.health import Health
from bench.protocol.hello import Ability, BackEndInfo
from bench.protocol.learning import Learning
from bench.protocol.loop import OwnValidation
from bench.protocol.message import Message
from bench.protocol.model_info import ModelInfo, ModelTrait
from bench.protocol.operators import Operator
from bench.protocol.patch import Patch
from bench.protocol.ports import Demonstration, LayerComparison, OptimizerState, ShownUpdate
from bench.protocol.prediction import CALIBRATION_ROWS, Export, FaultyOperator, RowScores, Scoring
from bench.protocol.program import Program
from bench.protocol.recorded_step import RecordedStep
from bench.protocol.spec import Device, RunSpec
from bench.protocol.training import FirstWeights, Followed, TrainingData, Updates
from bench.protocol.weight_map import WeightMap
from bench.protocol.workload import VariantSpec, WorkloadSpec

Reply = TypeVar("Reply")
Route = Literal["python", "graph", "fresh_graph"]
"""A step is unrolled through the model's Python, through the graphs that the run has traced, or through new ones."""
Until = Literal["forward", "loss", "backward", "predict", "predicted_loss"]
"""How much of a step to record. The last two are in prediction mode."""
PredictionRoute = Literal["variant", "graph", "float64", "fresh_process"]
"""A prediction is made as the variant does, through its graph one operator at a time, or through its Python in float64.

The last is for an export: by its own loader, in a process that has nothing of matchbench.
"""


class Request(Message, Generic[Reply]):
    needs: ClassVar[Ability | None] = None
    """The optional ability that a back end must have to answer it."""


@dataclass(frozen=True)
class Hello(Request[BackEndInfo]):
    """Say what this back end is, and what it can do on this device."""

    device: Device


@dataclass(frozen=True)
class Prepare(Request[ModelInfo]):
    """Build the model, learn its shapes, and draw the weights that every run of the match starts from."""

    workload: WorkloadSpec
    seed: int
    device: Device
    second_try: bool = False
    """Learn the model in another mode than at first: from its graph, or for a script, imperatively."""
    variants: dict[str, VariantSpec] = field(default_factory=dict)
    """The variants that are to run this code. The reply says what each makes of it."""
    original: ModelInfo | None = None
    """For a port from another framework: what is known of the model that it is to equal, without its weights."""
    traits: frozenset[ModelTrait] = frozenset()
    """Those that an earlier try found it to need."""


@dataclass(frozen=True)
class FirstCall(Request[None]):
    """Do as a script does, with no shapes known: initialize the model, hybridize it and call it."""

    needs = "retrace"

    workload: WorkloadSpec
    seed: int
    device: Device
    called_before: bool = False
    """Call it once imperatively before it is hybridized."""
    traits: frozenset[ModelTrait] = frozenset()
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class MakePatches(Request[Dict[str, Patch]]):
    """For each variant, change the text of the script so that it trains that way. This needs no `Start`."""

    details: dict[str, Any]
    """Those of the script's `ModelInfo`."""
    variants: dict[str, VariantSpec]


@dataclass(frozen=True)
class DrawWeights(Request[FirstWeights]):
    """Draw a model's first weights, so that the same distribution gives the same values in any code."""

    needs = "origins"

    workload: WorkloadSpec
    seed: int
    device: Device


@dataclass(frozen=True)
class ReadData(Request[TrainingData]):
    """What a model file's data() gave when the match was prepared."""

    needs = "origins"

    workload: WorkloadSpec
    seed: int
    same_draws: bool = False
    """Call it again instead, so that the same distribution gives the same values in any code."""


@dataclass(frozen=True)
class OpenRendezvous(Request[int]):
    """Serve Horovod's rendezvous on this address. The reply is the port."""

    needs = "several_workers"

    address: str


@dataclass(frozen=True)
class Start(Request[Started]):
    """Load the model and its weights. The requests below all go to a process that has been started."""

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
    keep: bool = False
    """The steps are to be probed later. A script cannot go back to a step, so it must record them, which is slow."""
    observe: bool = False
    """The steps are stepwise, and a `ReadStep` follows. Only a script is asked for this."""
    cut_epochs: bool = False
    """From now on, end each of the code's own epochs after a few batches."""


@dataclass(frozen=True)
class ReadStep(Request[Tensors]):
    """The outputs, loss, gradients and running statistics of the step that was just observed in training.

    A long output or gradient is folded into a short array of sums, so only two such replies can be compared.
    """


@dataclass(frozen=True)
class GetWeights(Request[Arrays]):
    """Return the weights, in the dtypes that the match began with."""


@dataclass(frozen=True)
class Finish(Request[Finished]):
    """Measure what can be measured only once training has ended."""


@dataclass(frozen=True)
class Validate(Request[OwnValidation]):
    """End the script's epoch now, so that it validates. This leaves the run's weights as they were."""

    seconds: float
    """The script is stopped if it takes longer than this."""


@dataclass(frozen=True)
class RunAhead(Request[Tuple[int, float]]):
    """Let a script take steps with no wait for the framework. The reply is the most in a row, and the MB added."""

    steps: int
    megabytes: float
    """Stop once it has added more than this."""


@dataclass(frozen=True)
class Probe(Request[Tensors]):
    """Take one step from the given weights, as the variant does, and return every tensor."""

    needs = "probe"

    step: int
    weights: Arrays
    update: bool = False
    gradients: Arrays | None = None
    """Update with these instead of its own, which keeps the optimizer's state the same in every variant."""
    predict: bool = False
    loss_scale: float | None = None
    inputs: StepInputs | None = None
    """Use these in place of its own, now and whenever this step is taken again."""


@dataclass(frozen=True)
class Follow(Request[Optional[Followed]]):
    """Take the next step whole, with the code's own update. The reply is None if the script has no more steps."""

    needs = "follow"

    step: int
    weights: Arrays | None = None
    """Begin the step from these, in place of its own."""
    gradients: Arrays | None = None
    """Another run's `Followed.gradients`. Update with these, which keeps the optimizer's state the same in both."""


@dataclass(frozen=True)
class ReadUpdates(Request[Updates]):
    """Return the optimizer's settings for each weight."""

    needs = "follow"


@dataclass(frozen=True)
class Evaluate(Request[Tensors]):
    """Take a step one operator at a time in float64."""

    needs = "float64"

    step: int
    weights: Arrays
    route: Route
    backward: bool = True
    predict: bool = False


@dataclass(frozen=True)
class Record(Request[RecordedStep]):
    """Take a step one operator at a time, in the variant's own precision, and return every call."""

    needs = "record"

    step: int
    weights: Arrays | None
    """None carries on from where the run stands, random draws included."""
    until: Until = "loss"
    route: Route = "python"
    detail: Literal["arrays", "summaries", "quantiles"] = "summaries"
    """What to send of each value."""


@dataclass(frozen=True)
class Locate(Request[Optional[Operator]]):
    """Find the first operator at which the variant's graph parts from the model's Python."""

    needs = "isolate"

    step: int
    weights: Arrays
    phase: str
    python_changes: bool


@dataclass(frozen=True)
class Retrace(Request[Optional[int]]):
    """Trace the model again and again. The reply is the first call, from 0, to give another graph than call 0."""

    needs = "retrace"

    calls: int
    seconds: float
    """Stop short after this long."""


@dataclass(frozen=True)
class RunGraph(Request[Tuple[Operator, ...]]):
    """Trace the model, and run the graph one operator at a time. The reply is the operators that had to broadcast."""

    needs = "retrace"


@dataclass(frozen=True)
class CheckHealth(Request[Health]):
    """Take these steps, one operator at a time, from the weights that a run began with and from those it ended with."""

    needs = "health"

    steps: tuple[int, ...]
    first: Arrays
    last: Arrays
    seconds: float
    """After this long, no further step is begun once there are two, and enough rows to judge."""
    most_seconds: float
    """After this long, the check is cut short."""


@dataclass(frozen=True)
class MeasureLearning(Request[Learning]):
    """Measure the loss on the rows of these steps, with the given first weights and with the last."""

    needs = "health"

    steps: tuple[int, ...]
    first: Arrays
    last: Arrays | None = None
    """By default, they are the run's present weights."""


@dataclass(frozen=True)
class TryProgram(Request[Optional[str]]):
    """Write it as a script, and run that. The reply is the script, if it shows its symptom. This needs no `Start`.

    For an error or a crash, the reply is a Failure in the phase `forward`; `run=False` then gets the script.
    """

    needs = "reproduce"
    program: Program
    run: bool = True


@dataclass(frozen=True)
class ProfileStep(Request[bool]):
    """Train one step under the profiler. The reply is False if there are no more steps."""

    needs = "profile"


@dataclass(frozen=True)
class ReadProfile(Request[List[List[OperatorTime]]]):
    """Return the operators of each step that was profiled."""

    needs = "profile"


@dataclass(frozen=True)
class Demonstrate(Request[Demonstration]):
    """Record a step and a prediction for a port to be compared with. A reference replies with those that it holds."""

    step: int
    weights: Arrays
    is_full: bool = False
    all_rows: bool = False
    """Use the whole batch, however large the model is."""


@dataclass(frozen=True)
class ShowUpdates(Request[List[ShownUpdate]]):
    """Take the first steps from these weights, each with the optimizer's update."""

    weights: Arrays
    steps: int
    gradients: list[Arrays] | None = None
    """Update with these in place of its own. The reply then has no gradients."""


@dataclass(frozen=True)
class StudyOriginal(Request[RecordedStep]):
    """For a port: keep this for `CompareLayers`. The reply is the port's own training pass, without its values."""

    demonstration: Demonstration


@dataclass(frozen=True)
class CompareLayers(Request[LayerComparison]):
    """For a port: take the demonstrated step, with each layer's result replaced by the original's."""

    weight_map: WeightMap
    until_call: int | None = None
    """To try a pairing: compare only the values in training, and only up to the call with this index."""


@dataclass(frozen=True)
class LoadOptimizerState(Request[OptimizerState]):
    """For an MXNet model: go on from what `Trainer.save_states` wrote, and say what that is."""

    file: str


@dataclass(frozen=True)
class SaveState(Request[List[Array]]):
    """For a port: the bytes of its `state_dict` with these weights, and then of its optimizer's, if that is given.

    The run goes on from what it reads back from those bytes.
    """

    weights: Arrays
    optimizer: OptimizerState | None = None


@dataclass(frozen=True)
class ReadBatches(Request[List[Tuple[List[Array], List[Array]]]]):
    """The inputs and the labels of the first steps, as the model gets them. Integers keep their types."""

    steps: int


@dataclass(frozen=True)
class Predict(Request[Optional[Arrays]]):
    """Return the outputs for a step's batch, or None if the run has no such route. The rest are for prediction too."""

    step: int
    route: PredictionRoute = "variant"
    rows: int | None = None
    """Use batches of this size in place of the workload's. They take the rows in the same order."""


@dataclass(frozen=True)
class ChooseScoring(Request[Optional[Scoring]]):
    """Say how the model's first output can be held against the labels, if it can."""


@dataclass(frozen=True)
class ScoreRows(Request[RowScores]):
    """Score some batches. The held-out rows come in a random order, so that any first part of them is a sample."""

    scoring: Scoring
    held_out: bool
    first_batch: int
    batches: int


@dataclass(frozen=True)
class MakeExport(Request[Export]):
    """For a run of the plain model: convert it as this variant asks."""

    variant: VariantSpec
    calibration_rows: int = CALIBRATION_ROWS
    is_a_trial: bool = False
    """The match removes the export afterwards, so no other run may come to rely on it."""


@dataclass(frozen=True)
class FindFaultyOperator(Request[Optional[FaultyOperator]]):
    """For a run of the plain model: the first operator that makes a NaN, or that is wrong when exported by itself."""

    fault: Literal["nan", "onnx"]
    step: int
    rows: int | None = None
