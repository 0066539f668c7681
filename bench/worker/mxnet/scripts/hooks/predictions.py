"""Keeps some of what a script's networks predict outside its training, for the audit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import mxnet as mx
from mxnet import autograd

from bench.protocol.arrays import Array, by_number, hash_values
from bench.protocol.loop import OwnPrediction
from bench.worker.core.scripts.steps import Place, Step
from bench.worker.mxnet.devices import flatten
from bench.worker.mxnet.scripts import source
from bench.worker.mxnet.scripts.arrays import folded
from bench.worker.mxnet.scripts.weights import Weights


class Predictions:
    """The arrays are only held until the step ends. Reading them sooner would take time, and could hide a race."""

    def __init__(self, weights: Weights) -> None:
        self.kept: list[OwnPrediction] = []
        self._weights = weights
        self._latest: dict[Place, tuple[Sequence[Any], Any]] = {}
        self._steps_with_a_call: Counter[Place] = Counter()

    def note(self, place: Place, arguments: Sequence[Any], outputs: Any) -> None:
        self._latest[place] = arguments, outputs

    def step_ends(self, step: Step) -> None:
        """A line may predict in every step, so it is read only the first, second, fourth time and so on."""
        self._steps_with_a_call.update(self._latest.keys())
        due = {place: call for place, call in self._latest.items() if _is_a_power_of_2(self._steps_with_a_call[place])}
        self._latest = {}
        if not due:
            return
        with autograd.pause():
            weights = _folded(each.array for each in self._weights.ready().values() if not each.is_statistic)
            for place, (arguments, outputs) in due.items():
                with suppress(mx.MXNetError):  # The script may have caught this call's error.
                    inputs_hash = hash_values([*weights, *_folded(flatten(arguments))])
                    values = by_number("output", _folded(flatten(outputs)))
                    self.kept.append(OwnPrediction(step.number, source.shown(*place), inputs_hash, values))


def _is_a_power_of_2(number: int) -> bool:
    return not number & (number - 1)


def _folded(arrays: Iterable[Any]) -> list[Array]:
    """Of a sparse array only the stored values are used, since it may be far too large to be made dense."""
    values = (each if each.stype == "default" else each.data for each in arrays if isinstance(each, mx.nd.NDArray))
    return [folded(each.as_nd_ndarray()) for each in values]
