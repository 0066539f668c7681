"""Records an unrolled step, evaluates one, and cuts a recording down to what is to be sent."""

from __future__ import annotations

import numpy as np

from bench.protocol.arrays import Array, Arrays
from bench.protocol.evidence import Tensors
from bench.protocol.recorded_step import ArraySummary, RecordedStep, Value
from bench.protocol.requests import Evaluate, Until
from bench.worker.core.unrolled import Listener, UnrolledStep

_OUTLIER_FACTOR = 1000
_SMALLEST_FLOAT16 = 2.0**-24
_SAMPLE = 256


def record(
    step: UnrolledStep,
    weights: Arrays,
    until: Until,
    each_calls_gradients: bool = True,
    seed: int | None = None,
    scale: float | None = None,
    listener: Listener | None = None,
    gradients_in: tuple[str, ...] = ("forward", "loss"),
) -> RecordedStep:
    """With a `scale`, the backward pass has that loss scale, and is left out if the loss is not finite."""
    with step.holding(weights) as held:
        if seed is not None:
            step.seed(seed)
        recorder = step.recorder(held, each_calls_gradients and until == "backward")
        values, recorder.listener, recorder.gradients_in = recorder.values, listener, gradients_in
        if listener:
            listener.recorder = recorder
        for name, tensor in held.items():
            value = values[recorder.number(tensor)]
            value.kind, value.name, value.is_trained = "parameter", name, step.is_trained(tensor)
            if name in weights and (weights[name].dtype, weights[name].shape) == (value.array.dtype, value.array.shape):
                value.array = weights[name]  # A second copy would add to the peak memory.
            value.path, value.role = step.path_and_role(name)
        for tensor in step.inputs:
            values[recorder.number(tensor)].kind = "input"
        for tensor in step.labels:
            values[recorder.number(tensor)].kind = "label"
        with recorder.listening():
            outputs, loss = [], None
            if until == "predicted_loss":
                loss = step.loss_in_prediction()
            else:
                outputs = step.predict() if until == "predict" else step.forward()
            if listener:
                listener.returned([*map(recorder.number, step.tensors.flatten(outputs))])
            if until in ("loss", "backward"):
                recorder.phase = "loss"
                loss = step.loss(outputs)
        returned = tuple(map(recorder.number, step.tensors.flatten(outputs)))
        recorded = RecordedStep(recorder.calls, values, returned, None, step.rows, step.batch_size)
        recorded.loss = None if loss is None else recorder.number(loss)
        goes_backward = until == "backward" and (scale is None or np.isfinite(step.tensors.to_numpy(loss)).all())
        if goes_backward:
            trained = {name: tensor for name, tensor in held.items() if step.is_trained(tensor)}
            recorded.gradients = step.backward(loss, trained, scale or 1)
        recorder.complete(recorded, bool(goes_backward))
    return recorded


def evaluate(step: UnrolledStep, request: Evaluate) -> Tensors:
    """Given a step that is unrolled in float64, this is the referee between variants that disagree."""
    tensors = step.tensors
    with step.holding(request.weights) as held:
        if request.predict:
            return Tensors(prediction=tensors.numbered("prediction", step.predict()))
        outputs = step.forward()
        loss = step.loss(outputs)
        found = Tensors(tensors.numbered("output", outputs), tensors.numbered("loss", loss))
        if request.backward:
            trained = {name: tensor for name, tensor in held.items() if step.is_trained(tensor)}
            found.gradients = step.backward(loss, trained)
            found.statistics = tensors.to_host({name: held[name] for name in held if name not in trained})
        return found


def to_send(step: RecordedStep, detail: str) -> RecordedStep:
    rows = step.batch_size

    def reduced(value: Value, number: int) -> Value:
        """`value` is the value of that number, or a gradient for it."""
        if detail == "arrays":
            return value
        brief = value.but(array=Value().array)
        if detail == "summaries":
            brief.summary = summarise(value.array, None if step.values[number].name else rows)
        elif number in step.from_batch:
            brief.summary = ArraySummary(value.array.size)
            brief.quantiles = _spaced(np.sort(value.array.astype(np.float64), axis=None))
        return brief

    calls = [
        call.but(alone=None, gradients=[each and reduced(each, n) for n, each in zip(call.inputs, call.gradients)])
        for call in step.calls
    ]
    values = [reduced(value, number) for number, value in enumerate(step.values)]
    samples = [_spaced(step.values[number].array.ravel()) for number in step.outputs if detail == "quantiles"]
    return step.but(calls=calls, values=values, gradients={}, output_samples=samples)


def _spaced(values: Array) -> Array:
    sample: Array = values[np.linspace(0, values.size - 1, min(values.size, _SAMPLE)).astype(int)]
    return sample


def summarise(array: Array, rows: int | None) -> ArraySummary:
    dtype = array.dtype
    array = array.astype(np.float64)
    finite = np.isfinite(array)
    sound = array[finite]
    low, high = (float(sound.min()), float(sound.max())) if sound.size else (None, None)
    tiny = np.sqrt(np.finfo(np.float32).tiny) if dtype != np.float16 else _SMALLEST_FLOAT16
    bad_rows: tuple[int, ...] = ()
    outlier = None
    if array.size and array.ndim and len(array) == rows:
        bad_rows = tuple(np.flatnonzero(~finite.reshape(rows, -1).all(axis=1)).tolist())
        peaks = np.where(finite, np.abs(array), 0).reshape(rows, -1).max(axis=1)
        if rows > 2 and peaks.max() > _OUTLIER_FACTOR * np.median(peaks) > 0:
            outlier = int(peaks.argmax())
    nans, infs, vanished = (int(mask.sum()) for mask in (np.isnan(array), np.isinf(array), np.abs(sound) < tiny))
    return ArraySummary(array.size, dtype.name, low, high, nans, infs, vanished, bad_rows, outlier)
