"""What every variant's predictions are held against: those of the model's Python, in float32 and in a fresh process."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from bench.diagnosis import tolerance
from bench.diagnosis.tolerance import Gap, Yardstick
from bench.match.processes.launcher import Launcher
from bench.match.processes.ranks import RunProcesses
from bench.protocol.arrays import Arrays
from bench.protocol.evidence import Tensors
from bench.protocol.requests import Predict, PredictionRoute, Reply, Request
from bench.protocol.spec import RunSpec

_AUDITED_ROWS, _FEWEST_BATCHES, _MOST_BATCHES = 32, 2, 16
# If rounding alone could move the outputs this far, a fault could hide behind it.
_MOST_ROUNDING = 0.01


@dataclass(frozen=True)
class Compared:
    step: int = 0
    gap: Gap | None = None
    is_identical: bool = False
    is_inconclusive: bool = False
    """Whether the outputs are far off, and rounding alone moves the reference's as far."""


class RunOnDemand:
    """A run's processes, which are started when they are first needed, and again if a failure has ended them."""

    def __init__(self, launcher: Launcher, spec: RunSpec, processes: RunProcesses | None = None) -> None:
        self._launcher, self.spec, self._processes = launcher, spec, processes

    def ask(self, request: Request[Reply]) -> Reply:
        if not (self._processes and self._processes.alive):
            self._processes = self._launcher.start("audit", self.spec, exact_arithmetic=True)[0]
        return self._processes.ask(request)

    def outputs(self, step: int, rows: int | None = None, route: PredictionRoute = "variant") -> Arrays:
        return self.ask(Predict(step, route, rows)) or {}

    def close(self) -> None:
        if self._processes:
            self._processes.close()


class Reference:
    def __init__(self, launcher: Launcher, spec: RunSpec) -> None:
        self._launcher, self.model = launcher, RunOnDemand(launcher, spec)
        batches = min(max(math.ceil(_AUDITED_ROWS / spec.batch_size), _FEWEST_BATCHES), _MOST_BATCHES)
        self.steps = list(range(min(batches, spec.model_info.steps)))
        self._route: PredictionRoute = "variant"
        self._outputs = cache(self.model.outputs)
        self._nudged: list[RunOnDemand] = []
        self._rounding = cache(self._measure_rounding)

    def outputs(self, step: int, rows: int | None = None) -> Arrays:
        return self._outputs(step, rows, self._route)

    def draws_at_random(self) -> bool:
        return not tolerance.identical(*(Tensors(prediction=each) for each in (self.outputs(0), self.model.outputs(0))))

    def defer_to_float64(self, step: int) -> None:
        """If the float32 Python is itself wrong at this step, let float64 stand for it from now on."""
        exact = self._outputs(step, None, "float64")
        if exact and self.judge_one(step, exact).gap:
            self._route = "float64"

    def judge(self, outputs_of: Callable[[int], Arrays], more_steps: tuple[int, ...] = ()) -> Compared:
        found = []
        for step in dict.fromkeys([*self.steps, *more_steps]):
            found.append(self.judge_one(step, outputs_of(step)))
            if found[-1].gap:
                return found[-1]
        return Compared(0, None, all(each.is_identical for each in found), any(each.is_inconclusive for each in found))

    def judge_one(
        self, step: int, outputs: Arrays, rows: int | None = None, rounding: Yardstick | None = None
    ) -> Compared:
        """`rounding` is for a variant whose own rounding is coarser than float32's."""
        expected, given = Tensors(prediction=self.outputs(step, rows)), Tensors(prediction=outputs)
        precision = tolerance.coarsest([self.model.spec], as_trained=True)
        if not (apparent := tolerance.gaps(expected, given, {}, precision)):
            return Compared(step, None, tolerance.identical(expected, given))
        real = tolerance.gaps(expected, given, {}, precision, lambda: rounding or self._rounding(step, rows))
        return Compared(step, next(iter(real), None), False, not rounding and apparent[0].relative > _MOST_ROUNDING)

    def _measure_rounding(self, step: int, rows: int | None) -> Yardstick:
        spec = self.model.spec
        self._nudged = self._nudged or [
            RunOnDemand(self._launcher, spec.but(model_info=spec.model_info.but(weights=weights)))
            for weights in tolerance.nudged(spec.model_info.weights, tolerance.coarsest([spec], as_trained=True))
        ]
        usual, *moved = (Tensors(prediction=each.outputs(step, rows)) for each in (self.model, *self._nudged))
        return tolerance.yardstick(usual, moved)
