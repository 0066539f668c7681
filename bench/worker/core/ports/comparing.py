"""Compares a port with a demonstration, in the port's process.

The first pass replaces only what agrees, so it is the port's own computation, without the rounding. Only if that does
not end as the original does is there a second, strict pass, which lists the places.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np

from bench.protocol.ports import Demonstration, LayerComparison, LayerDifference
from bench.protocol.recorded_step import RecordedCall, RecordedStep
from bench.protocol.requests import CompareLayers, Until
from bench.protocol.weight_map import WeightMap
from bench.worker.core.model_runner import ModelRunner
from bench.worker.core.ports import gradients, likeness
from bench.worker.core.ports.partners import Partners
from bench.worker.core.ports.settings import Settings
from bench.worker.core.ports.steering import FarEnough, Steering
from bench.worker.core.recording import record
from bench.worker.core.unrolled import Listener

# A loss near 0 is mostly rounding error, so it is measured against at least this.
_LEAST_LOSS = 0.1


class _Silent(Listener):
    def heard(self, *_: Any) -> None:
        pass

    def returned(self, *_: Any) -> None:
        pass


@dataclass
class _Pass:
    steering: Steering
    loss_gap: float = 0.0
    weight_gaps: dict[str, float] | None = None

    @property
    def agrees(self) -> bool:
        gaps = self.steering.gradient_gaps.values()
        has_same_loss = self.loss_gap <= likeness.ROUNDING and all(gap <= gradients.ROUNDING for gap in gaps)
        return self.steering.outputs_agree and has_same_loss and not self.weight_gaps

    @property
    def agrees_in_the_main(self) -> bool:
        gaps = self.steering.gradient_gaps.values()
        return (
            self.loss_gap <= likeness.ROUNDING and not self.weight_gaps and max(gaps, default=0) <= gradients.ON_THE_WAY
        )


class Comparison:
    def __init__(self, runner: ModelRunner, shown: Demonstration) -> None:
        self._runner, self._shown = runner, shown
        self._plans: dict[Until, RecordedStep] = {}

    def _record(self, weights: Any, until: Until, listener: Listener) -> RecordedStep:
        with patch.object(self._runner, "most_rows", self._shown.rows):
            step = self._runner.unroll(self._shown.step)
        first = self._runner.spec.model_info.weights
        return record(step, {**first, **weights}, until, each_calls_gradients=False, listener=listener)

    def plan(self, until: Until) -> RecordedStep:
        """The calls that the port makes in training, or in prediction."""
        if until not in self._plans:
            self._plans[until] = self._record({}, "loss" if until == "backward" else until, _Silent()).without_values()
        return self._plans[until]

    def compare(self, request: CompareLayers) -> LayerComparison:
        weight_map = request.weight_map
        if request.until_call is not None:
            partners = self._partners(weight_map, "backward")
            steering = Steering(partners, "forward", range(len(partners.plan.calls)), request.until_call)
            with suppress(FarEnough):
                self._record(weight_map.weights(self._shown.weights), "forward", steering)
            return LayerComparison(not steering.differences, list(steering.differences.values()))
        training = self._compared(weight_map, "backward")
        if not (training.agrees or self._shown.is_full):
            return training
        prediction = self._compared(weight_map, "predict")
        known = {_place_of(each) for each in training.differences if each.phase in ("forward", "state")}
        return LayerComparison(
            training.agrees and prediction.agrees,
            training.differences + [each for each in prediction.differences if _place_of(each) not in known],
            max(training.largest_gap, prediction.largest_gap),
        )

    def _partners(self, weight_map: WeightMap, until: Until) -> Partners:
        original = self._shown.training if until == "backward" else self._shown.prediction
        return Partners(self.plan(until), _without_folded_biases(original, self._shown, weight_map), weight_map)

    def _compared(self, weight_map: WeightMap, until: Until) -> LayerComparison:
        partners, phase = self._partners(weight_map, until), "forward" if until == "backward" else "predict"
        latest = first = self._pass(partners, weight_map, until, ())
        found: list[LayerDifference] = []
        if not first.agrees and self._shown.is_full:
            # What leads to a result that agrees is right, however it is written.
            trusted = _leading_to(partners, first.steering.agreeing)
            latest = self._pass(partners, weight_map, until, {*range(len(partners.plan.calls) + 1)} - trusted)
            found = [*latest.steering.differences.values(), *self._in_the_loss(partners, latest)]
            found += gradients.differences(partners, latest.steering, latest.weight_gaps or {})
        # If no place is found, a gradient that is a little off has come from a value that rounding tipped over a kink.
        agrees = first.agrees or (
            first.steering.outputs_agree and latest is not first and latest.agrees_in_the_main and not found
        )
        by_value = {(each.own, each.theirs) for each in found if each.phase == phase}
        in_settings = Settings(partners, latest.steering.moments, phase).differences(first.steering.outputs_agree)
        found += [each for each in in_settings if (each.own, each.theirs) not in by_value]
        return LayerComparison(agrees, found, first.steering.largest_gap)

    def _pass(self, partners: Partners, weight_map: WeightMap, until: Until, strict: Collection[int]) -> _Pass:
        shown, original = self._shown, partners.original
        steering = Steering(partners, "forward" if until == "backward" else "predict", strict)
        step = self._record(weight_map.weights(shown.weights), until, steering)
        del steering.recorder
        if step.loss is None or original.loss is None:
            return _Pass(steering)
        own, theirs = step.values[step.loss].array, original.values[original.loss].array
        # One side may give only the mean of the rows.
        own, theirs = [each.ravel() if own.size == theirs.size else each.mean().reshape(1) for each in (own, theirs)]
        loss_gap = likeness.gap(own, theirs, _LEAST_LOSS)
        expected = weight_map.gradients(original.gradients, shown.weights)
        return _Pass(
            steering, loss_gap, gradients.of_weights(step.gradients, expected, partners.plan, steering.gradient_sizes)
        )

    def _in_the_loss(self, partners: Partners, done: _Pass) -> list[LayerDifference]:
        gaps, outputs = done.steering.gradient_gaps, partners.plan.outputs
        slope = max((gaps[number] for number in outputs if number in gaps), default=0.0)
        has_same_outputs = done.steering.outputs_agree or any(number in gaps for number in outputs)
        if not has_same_outputs or (done.loss_gap <= likeness.ROUNDING and slope <= gradients.ROUNDING):
            return []
        own, theirs = (
            next((call for call in step.calls_on_batch if call.phase == "loss" and not call.has("rearranges")), None)
            for step in (partners.plan, partners.original)
        )
        is_in_value = done.loss_gap > likeness.ROUNDING
        return [
            LayerDifference("loss" if is_in_value else "backward", own, theirs, done.loss_gap if is_in_value else slope)
        ]


def _leading_to(partners: Partners, places: Collection[int]) -> set[int]:
    found = {partners.plan.calls[place] for place in places}
    for call in reversed(partners.plan.calls):
        found.update(partners.plan.sources(call) if call in found else ())
    return {partners.places[call] for call in found}


def _place_of(difference: LayerDifference) -> tuple[object, ...]:
    calls: tuple[RecordedCall | None, ...] = difference.own, difference.theirs
    return tuple(call and call.operator for call in calls)


def _without_folded_biases(original: RecordedStep, shown: Demonstration, weight_map: WeightMap) -> RecordedStep:
    """Where the port has no bias before a BatchNorm, its layer is to give the original's result without that bias."""
    folded = {
        name
        for own in weight_map.expressions
        for name in set(weight_map.mentioned(own)).difference(weight_map.sources(own))
    }
    values = list(original.values)
    for call in original.layers if folded else ():
        for name in folded.intersection(original.weights_of(call)):
            number, bias = call.outputs[0], shown.weights[name]
            axis = next((each.setting("channel_axis") for each in original.users[number]), None) or 1
            array = np.moveaxis(np.moveaxis(values[number].array, axis, -1) - bias, -1, axis)
            values[number] = values[number].but(array=array, moments=likeness.moments(array))
    return original.but(values=values) if folded else original
