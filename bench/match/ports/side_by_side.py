"""The original and its port, each in a process of its own, to be asked about the same weights and batches."""

from collections.abc import Sequence

from bench.diagnosis import tolerance
from bench.diagnosis.tolerance import Gap
from bench.match.processes.launcher import Launcher
from bench.match.processes.ranks import Failed, RunProcesses
from bench.protocol.arrays import Arrays
from bench.protocol.evidence import Tensors
from bench.protocol.ports import Demonstration, LayerComparison, ShownUpdate
from bench.protocol.recorded_step import RecordedStep
from bench.protocol.requests import CompareLayers, Demonstrate, ShowUpdates, StudyOriginal
from bench.protocol.spec import RunSpec
from bench.protocol.weight_map import WeightMap

SHOWN_UPDATES = 2
"""The second is the first to show a momentum."""


def start(launcher: Launcher, spec: RunSpec) -> RunProcesses:
    """Its code in the plainest way, and with nothing random in it."""
    return launcher.start("audit of the port", spec.plain().but(no_draws=True, no_dropout=True), exact_arithmetic=True)[
        0
    ]


def demonstrate(launcher: Launcher, spec: RunSpec, request: Demonstrate) -> Demonstration:
    try:
        with start(launcher, spec) as processes:
            return processes.ask(request)
    except Failed as failed:
        if request.all_rows or failed.failure.status != "error":
            raise
    return demonstrate(launcher, spec, request.but(all_rows=True))  # The model may take only one batch size.


class SideBySide:
    def __init__(self, launcher: Launcher, original: RunSpec, port: RunSpec) -> None:
        self._launcher, self._original, self._port = launcher, original, port
        self.processes = start(launcher, port)

    def close(self) -> None:
        self.processes.close()

    def study(self, step: int, weights: Arrays) -> None:
        """Have the original demonstrate a step to the port."""
        self._study(Demonstrate(step, weights))

    def _study(self, request: Demonstrate) -> None:
        shown = demonstrate(self._launcher, self._original, request)
        try:
            self.plan: RecordedStep = self.processes.ask(StudyOriginal(shown))
        except Failed as failed:
            if request.all_rows or failed.failure.status != "error" or shown.rows == self._port.batch_size:
                raise
            self.processes = start(self._launcher, self._port)
            self._study(request.but(all_rows=True))
        else:
            self._request, self.is_full, self.step, self.weights = request, shown.is_full, shown.step, shown.weights
            self.original: RecordedStep = shown.training.without_values()

    def study_in_full(self) -> None:
        if not self.is_full:
            self._study(self._request.but(is_full=True))

    def compare(self, weight_map: WeightMap, until_call: int | None = None) -> LayerComparison:
        return self.processes.ask(CompareLayers(weight_map, until_call))

    def every_difference(self, weight_map: WeightMap) -> LayerComparison:
        if (found := self.compare(weight_map)).agrees or self.is_full:
            return found
        self.study_in_full()
        return self.compare(weight_map)

    def first_wrong_update(
        self, weight_map: WeightMap, weights: Arrays, shown: Sequence[ShownUpdate]
    ) -> tuple[int, list[Gap]] | None:
        """The port's optimizer is given the original's gradients, so that only the update itself is judged."""
        before = self._port.model_info.weights | weight_map.weights(weights)
        gradients = [weight_map.gradients(each.gradients, weights) for each in shown]
        taken = self.processes.ask(ShowUpdates(before, len(shown), gradients))
        for step, (theirs, own) in enumerate(zip(shown, taken, strict=True)):
            expected = weight_map.weights(weights := weights | theirs.updated)
            names = [name for name in own.updated if not theirs.updated.keys().isdisjoint(weight_map.sources(name))]
            wanted, got = (Tensors(updated={name: side[name] for name in names}) for side in (expected, own.updated))
            if gaps := tolerance.gaps(wanted, got, before, tolerance.FLOAT32):
                return step, gaps
            before |= own.updated
        return None
