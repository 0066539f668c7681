"""A series of audited steps. The reference run takes each once, and any number of variants are compared with it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from bench.diagnosis import tolerance
from bench.diagnosis.tolerance import Gap, Precision, Yardstick
from bench.match.processes.ranks import Failed, RunProcesses
from bench.protocol.arrays import Arrays
from bench.protocol.evidence import Failure, Tensors
from bench.protocol.requests import Evaluate, Probe
from bench.protocol.spec import RunSpec
from bench.store.records import AGREED, Agreement


@dataclass(frozen=True)
class StartedRun:
    spec: RunSpec
    processes: RunProcesses


@dataclass(frozen=True)
class Disagreement:
    step: int
    weights: Arrays
    gaps: list[Gap]
    runs: tuple[StartedRun, StartedRun]
    """The reference run, and then the run that was compared with it."""
    tensors: tuple[Tensors, Tensors]


@dataclass(frozen=True)
class StepComparison:
    agreement: Agreement
    disagreement: Disagreement | None = None
    failure: Failure | None = None
    """How the compared run failed, in a step that the reference run could take."""
    limit: str | None = None
    """Why a step could not be compared, through no fault of the run."""

    @property
    def agrees(self) -> bool:
        return self.agreement in AGREED and not self.failure

    def close(self) -> None:
        """End the compared run's process, which is kept open after a disagreement so that it can be queried."""
        if self.disagreement:
            self.disagreement.runs[1].processes.close()

    def then(self, later: "StepComparison") -> "StepComparison":
        """Combine two comparisons: keep the first disagreement, else the first failure, else the weaker agreement."""
        order = ["differs", "close", "identical", "unchecked"]
        return min(self, later, key=lambda each: (not each.disagreement, not each.failure, order.index(each.agreement)))


class ReferenceSteps:
    def __init__(
        self,
        reference: StartedRun,
        states: dict[int, Arrays],
        loss_scale: float | None,
        *,
        update: bool,
        predict: bool,
        steady: bool,
    ) -> None:
        """With `update`, the steps also go through the optimizer, which must then be fresh in every run.

        With `predict`, the last is followed by a prediction pass. `steady` is False if the reference is known to
        compute something else at each call.
        """
        self.reference, self._steady = reference, steady
        self._steps: list[tuple[Probe, Tensors]] = []
        self._rounding = cache(self._measure_rounding)
        with suppress(Failed):
            for step, weights in sorted(states.items()):
                probe = Probe(step, weights, update, predict=predict and step == max(states), loss_scale=loss_scale)
                tensors = reference.processes.ask(probe)
                if not tolerance.is_finite(tensors):
                    break
                self._steps.append((probe, tensors))

    def compare(
        self,
        other: StartedRun,
        loss_scale: float | None,
        before_step: int | None,
        only: tuple[int, str] | None = None,
        as_trained: bool = False,
    ) -> StepComparison:
        """Take the same steps in `other`, up to `before_step`, and compare its tensors with the reference's.

        `only` limits the comparison to one step and one kind of tensor. `as_trained` means that these are the processes
        that trained, which lack the audit's exact arithmetic.
        """
        specs = self.reference.spec, other.spec
        precision = tolerance.coarsest(specs, as_trained)
        # With random operators on, a gap may only mean that the draws differ. The caller then compares again with them
        # off.
        drawing = other.spec.model_info.has("draws") and not other.spec.no_draws
        result = StepComparison("unchecked")
        for index, (probe, expected) in enumerate(self._steps):
            if before_step is not None and probe.step >= before_step:
                break
            given = expected.gradients if probe.update else None
            request = probe.but(gradients=given or None, loss_scale=loss_scale, inputs=expected.inputs)
            try:
                actual = other.processes.ask(request)
            except Failed as failed:
                if failed.failure.status == "unsupported":
                    return replace(result, limit=failed.failure.message)
                return replace(result, failure=failed.failure)
            if specs[0].code != specs[1].code:
                actual.outputs = _squeezed_like(expected.outputs, actual.outputs)
                actual.prediction = _squeezed_like(expected.prediction, actual.prediction)
            if only:
                if probe.step < only[0]:
                    continue
                actual = Tensors(**{only[1]: getattr(actual, only[1])}, prediction_failure=actual.prediction_failure)
            if other.spec.half and not tolerance.is_finite(actual):
                # These weights come from another run, and may overflow half precision. Overflow with the variant's own
                # weights is caught in its timed run.
                break
            if any(spec.variant.dtype == "float16" for spec in specs):
                # The reference's gradients lose too much in a cast to float16 for the updates to be compared.
                actual.updated = {}
            rounding = dict if drawing else partial(self._rounding, index, precision)
            try:
                gaps = tolerance.gaps(expected, actual, probe.weights, precision, rounding)
            except Failed:
                return StepComparison("unchecked")  # With no measure of rounding, a gap proves nothing.
            if gaps:
                found = Disagreement(probe.step, probe.weights, gaps, (self.reference, other), (expected, actual))
                return StepComparison("differs", found)
            result = result.then(StepComparison("identical" if tolerance.identical(expected, actual) else "close"))
            if actual.prediction_failure and not expected.prediction_failure:
                return replace(result, failure=actual.prediction_failure)
            if only:
                break
        return result

    def _measure_rounding(self, index: int, precision: Precision) -> Yardstick:
        probe, tensors = self._steps[index]
        processes, again = self.reference.processes, replace(probe, update=False)
        # Python that changes from call to call would pass for a large rounding error.
        if not self._steady or tolerance.gaps(tensors, processes.ask(again), probe.weights, tolerance.FLOAT32):
            return {}
        nudged = [
            processes.ask(replace(again, weights=weights)) for weights in tolerance.nudged(probe.weights, precision)
        ]
        sizes = tolerance.yardstick(tensors, nudged)
        if precision is tolerance.FLOAT32:
            with suppress(Failed):
                exact = processes.ask(Evaluate(probe.step, probe.weights, "graph"))
                # An error of more than a few percent is a fault for the referee to find. It must not widen the
                # tolerance.
                faults = {(gap.field, gap.name) for gap in tolerance.gaps(exact, tensors, {}, tolerance.FLOAT16)}
                errors = tolerance.yardstick(tensors, [exact])
                sizes |= {key: max(size, sizes.get(key, 0)) for key, size in errors.items() if key not in faults}
        return sizes


def _squeezed_like(expected: Arrays, actual: Arrays) -> Arrays:
    """Other code may return N values where the reference returns Nx1."""
    shapes = {(name, array.squeeze().shape): array.shape for name, array in expected.items()}
    return {name: each.reshape(shapes.get((name, each.squeeze().shape), each.shape)) for name, each in actual.items()}
