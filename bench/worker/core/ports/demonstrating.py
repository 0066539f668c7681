"""Records what a model does, for a port to be compared with."""

from __future__ import annotations

from unittest.mock import patch

import numpy as np

from bench.protocol.arrays import Array
from bench.protocol.ports import Demonstration, ShownUpdate
from bench.protocol.recorded_step import RecordedStep
from bench.protocol.requests import Demonstrate, Probe, ReadBatches, ShowUpdates
from bench.protocol.rows import stored_values
from bench.worker.core.model_runner import ModelRunner
from bench.worker.core.ports import likeness
from bench.worker.core.ports.steering import before_kinks
from bench.worker.core.recording import record

# With fewer rows, the gradient of a BatchNorm over features is little but rounding error.
_FEWEST_ROWS = 4
_MOST_VALUES = 1 << 24


def demonstrate(runner: ModelRunner, request: Demonstrate) -> Demonstration:
    def recorded(rows: int, is_training: bool) -> RecordedStep:
        with patch.object(runner, "most_rows", rows):
            step = runner.unroll(request.step)
        phases = ("forward", "loss") if request.is_full else ("loss",)
        whole = record(step, request.weights, "backward" if is_training else "predict", gradients_in=phases)
        return _cut_down(whole, request.is_full)

    batch = len(runner.batches[request.step].rows)
    rows = batch if request.all_rows else min(batch, _FEWEST_ROWS)
    prediction = recorded(rows, False)
    size = sum(value.moments[0] for value in prediction.values if value.moments)
    if (fitting := min(batch, int(rows * _MOST_VALUES / size))) > rows:
        rows, prediction = fitting, recorded(fitting, False)
    return Demonstration(request.step, rows, request.weights, recorded(rows, True), prediction, request.is_full)


def _cut_down(step: RecordedStep, is_full: bool) -> RecordedStep:
    """Of most values, the moments are enough."""
    layers = [call for call in step.calls_on_batch if step.weights_of(call)]
    results = {number for call in layers for number in call.outputs}
    kept = {*results, *before_kinks(step), *step.outputs, step.loss}
    if is_full:
        kept.update(number for call in layers for number in step.batch_inputs(call))
        kept.update(call.outputs[0] for call in step.calls_on_batch if call.is_a("activation", "pooling"))
    only_for_the_loss = {n for n in step.outputs if all(call.phase == "loss" for call in step.users[n])}
    found = step.without_values().but(gradients=step.gradients)
    for number, (value, whole) in enumerate(zip(found.values, step.values)):
        value.moments = likeness.moments(whole.array) if number in step.from_batch else ()
        value.array = whole.array if number in kept else value.array
        if step.gradients and (number in only_for_the_loss or (is_full and number in results)):
            value.gradient = step.gradient_of(number).astype(np.float32)
    return found


def show_updates(runner: ModelRunner, request: ShowUpdates) -> list[ShownUpdate]:
    weights, found = request.weights, []
    for step in range(request.steps):
        given = request.gradients[step] if request.gradients else None
        tensors = runner.probe(Probe(step, weights, update=True, gradients=given))
        found.append(ShownUpdate({} if given else tensors.gradients, tensors.updated))
        weights = {**weights, **tensors.updated}
    return found


def read_batches(runner: ModelRunner, request: ReadBatches) -> list[tuple[list[Array], list[Array]]]:
    stored, is_as_given = runner.batches.dataset.train, runner.spec.workload.data.from_model_file

    def as_given(rows: Array, source: Array) -> Array:
        dtype = stored_values(source).dtype
        return rows.astype(dtype) if is_as_given and dtype.kind != "f" and (rows.astype(dtype) == rows).all() else rows

    batches = map(runner.batches.__getitem__, range(request.steps))
    return [([*map(as_given, b.inputs, stored.inputs)], [*map(as_given, b.labels, stored.labels)]) for b in batches]  # type: ignore[arg-type]
