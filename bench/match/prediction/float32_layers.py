"""For an int8 variant that loses too much: finds a few layers that, kept in float32, save its quality.

The layers are ranked by the harm that each does when it alone is quantized. The search takes as many of the worst as
are needed, and then gives back each that can be spared. The held-out rows only judge what it has found.
"""

import bisect
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from bench.diagnosis import predictions, tolerance
from bench.match.experiments.budget import Budget, OutOfTime
from bench.match.prediction import exports
from bench.match.prediction.quality import Scorer
from bench.match.prediction.reference import Reference, RunOnDemand
from bench.match.processes.launcher import Launcher
from bench.protocol.prediction import CALIBRATION_ROWS
from bench.protocol.requests import MakeExport
from bench.protocol.spec import RunSpec
from bench.store.records import Finding

# The ranking needs an export for every layer, and need not be as exact as the rest.
_CALIBRATION_ROWS_FOR_RANKING = 32


class LayerSearch:
    def __init__(self, launcher: Launcher, reference: Reference, scorer: Scorer, spec: RunSpec, budget: Budget) -> None:
        assert spec.export
        self._launcher, self._reference, self._scorer, self._budget = launcher, reference, scorer, budget
        self._spec, self._layers, self._least = spec, spec.export.layers, launcher.plan.workload.min_quality

    def remedied(self, finding: Finding) -> Finding:
        try:
            ranked = sorted(self._layers, key=self._harm, reverse=True)
            # Nothing is left of int8 if every layer is kept, so that is never tried.
            sizes = range(1, len(ranked))
            kept = ranked[: 1 + bisect.bisect_left(sizes, True, key=lambda size: self._is_enough(ranked[:size]))]
            for layer in reversed(kept[:-1]):
                kept = fewer if self._is_enough(fewer := [each for each in kept if each != layer]) else kept
            for more in (each for each in ranked if each not in kept):
                with self._trial(kept) as variant:
                    quality = self._scorer.on_held_out_rows(variant)
                if quality.kept >= self._least:
                    layers = [*(self._spec.variant.fp32_layers or ()), *kept]
                    return predictions.with_float32_layers(finding, layers, quality, quality.low >= self._least)
                kept = [*kept, more]
        except OutOfTime:
            return finding.adding("The search for layers to keep in float32 ran out of time (`replay_seconds`).")
        return finding.adding("It loses too much even with all layers but one in float32.")

    def _harm(self, layer: str) -> float:
        if len(self._layers) == 1:
            return 0
        with self._trial([each for each in self._layers if each != layer], _CALIBRATION_ROWS_FOR_RANKING) as variant:
            pairs = [(self._reference.outputs(step), variant.outputs(step)) for step in self._reference.steps]
        return sum(tolerance.distance(*(next(iter(side.values())) for side in pair)) for pair in pairs)

    def _is_enough(self, kept: Sequence[str]) -> bool:
        with self._trial(kept) as variant:
            return self._scorer.on_other_rows(variant).kept >= self._least

    @contextmanager
    def _trial(self, kept: Sequence[str], calibration_rows: int = CALIBRATION_ROWS) -> Iterator[RunOnDemand]:
        variant = self._spec.variant
        request = MakeExport(
            variant.but(fp32_layers=(*(variant.fp32_layers or ()), *kept)), calibration_rows, is_a_trial=True
        )
        with self._budget.spending():
            spec = exports.exported(self._launcher, self._reference.model.spec, self._spec, request)
            assert spec.export
            try:
                with closing(RunOnDemand(self._launcher, spec)) as asked:
                    yield asked
            finally:
                shutil.rmtree(spec.export.folder, ignore_errors=True)
