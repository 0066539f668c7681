"""Takes steps that are predictions. Each call is timed alone, from arrays on the host to arrays on the host."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from time import perf_counter

import numpy as np

from bench.protocol.arrays import Array, Arrays, by_number
from bench.protocol.node import Breadcrumb
from bench.protocol.requests import Predict, PredictionRoute, Train
from bench.protocol.rows import BatchRows, stored_values
from bench.protocol.spec import RunSpec
from bench.worker.batches.order import Batch, Batches
from bench.worker.core.runner import RunnerWithoutWeights, SeeBatch, TakenStep

# Making a batch would cool the caches of the call after it, so this much input is made ready at a time.
_BYTES_AT_ONCE = 64 << 20
# One call of a small model does not refill the caches that the other runs have emptied. Nor have Python and
# the framework's threads settled on their cores by then.
_LEAD_IN_SECONDS = 0.03


class Predictor(RunnerWithoutWeights):
    def __init__(self, spec: RunSpec, breadcrumb: Breadcrumb, batches: Batches) -> None:
        super().__init__(spec, breadcrumb)
        self.batches, self._step = batches, 0

    @abstractmethod
    def call(self, inputs: Sequence[BatchRows]) -> list[Array]:
        """All the outputs, once they are on the host."""

    def call_by(self, route: PredictionRoute, inputs: Sequence[BatchRows]) -> list[Array] | None:
        """None if this runner has no such route."""
        return None

    def take_steps(self, request: Train, see_batch: SeeBatch, one_by_one: bool) -> list[TakenStep]:
        taken: list[TakenStep] = []
        while len(taken) < request.steps:
            batches, timed = self._next_batches(request.steps - len(taken), see_batch), []
            self.breadcrumb.leave(self._step, "predict")
            if request.lead_in and not taken:
                self._lead_in(batches[0].inputs)
            for step, batch in enumerate(batches, self._step):
                self.breadcrumb.leave(step, "predict")
                started = perf_counter()
                outputs = self.call(batch.inputs)
                timed.append((step, perf_counter() - started, outputs))
            # A prediction has no loss. An infinity may be a mask's, so only NaN counts as an incident.
            for step, seconds, outputs in timed:
                taken.append(TakenStep(step, math.nan if any(np.isnan(x).any() for x in outputs) else 0.0, seconds))
            self._step += len(batches)
        return taken

    def _lead_in(self, inputs: Sequence[BatchRows]) -> None:
        """Each call counts as the quickest. Otherwise a stall would end it, and the timed calls would follow stalls."""
        calls, quickest = 0, _LEAD_IN_SECONDS
        while calls * quickest < _LEAD_IN_SECONDS:
            started = perf_counter()
            self.call(inputs)
            calls, quickest = calls + 1, min(quickest, perf_counter() - started)

    def _next_batches(self, most: int, see_batch: SeeBatch) -> list[Batch]:
        batches: list[Batch] = []
        size = 0
        while len(batches) < most and size < _BYTES_AT_ONCE:
            self.breadcrumb.leave(step := self._step + len(batches), "input")
            see_batch(step, batch := self.batches[step], ())
            batches.append(batch)
            size += sum(stored_values(rows).nbytes for rows in batch.inputs)
        return batches

    def inputs_of(self, step: int, rows: int | None) -> Sequence[BatchRows]:
        return (self.batches.of_size(rows)[step].part(slice(rows)) if rows else self.batches[step]).inputs

    def predict(self, request: Predict) -> Arrays | None:
        inputs = self.inputs_of(request.step, request.rows)
        self.breadcrumb.leave(request.step, "predict")
        outputs = self.call(inputs) if request.route == "variant" else self.call_by(request.route, inputs)
        if outputs is None:
            return None
        return by_number("output", [x.astype(np.float32) if x.dtype == np.float16 else x for x in outputs])
