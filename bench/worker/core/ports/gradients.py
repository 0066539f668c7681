"""Compares a port's backward pass with the original's, once its forward pass has been steered."""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection, Iterator, Mapping

from bench.protocol.arrays import Arrays, norm
from bench.protocol.ports import LayerDifference
from bench.protocol.recorded_step import RecordedCall, RecordedStep
from bench.worker.core.ports import likeness
from bench.worker.core.ports.partners import Partners
from bench.worker.core.ports.steering import Steering

ROUNDING = 2e-3
"""A gradient is a sum whose terms mostly cancel, so it is far less exact than a value. Its faults are gross."""
ON_THE_WAY = 0.01
"""The same for the gradient of a layer's result, which may have come through steps that cannot be compared."""
# The true gradient of a bias before BatchNorm is 0, and what is computed is all rounding error. So a weight's gradient
# is measured against at least this share of a typical weight's, and a vector's against this share of the terms that
# were added up for it.
_SHARE_OF_TYPICAL, _SHARE_OF_TERMS = 0.01, 1e-3


def of_weights(own: Arrays, expected: Arrays, plan: RecordedStep, sizes: Mapping[int, float]) -> dict[str, float]:
    """The gap of each weight whose gradient differs. `sizes` are the norms of the gradients of the layers' results."""
    norms = {name: norm(array) for name, array in expected.items()}
    typical = statistics.median([norms[name] / math.sqrt(expected[name].size) for name in norms if norms[name]] or [0])
    floors = {name: _SHARE_OF_TYPICAL * typical * math.sqrt(array.size) for name, array in expected.items()}
    for call in plan.layers:
        for name in (name for name in plan.weights_of(call) if name in expected and expected[name].squeeze().ndim < 2):
            terms = plan.values[call.outputs[0]].moments[0] / expected[name].size
            floors[name] += _SHARE_OF_TERMS * math.sqrt(terms) * sizes.get(call.outputs[0], 0)
    found = {
        name: likeness.gap(own[name] if name in own else 0 * array, array, floors[name])
        for name, array in expected.items()
        if name in own or norms[name]
    }
    return {name: gap for name, gap in found.items() if gap > ROUNDING}


def differences(partners: Partners, steering: Steering, weights: dict[str, float]) -> Iterator[LayerDifference]:
    """Going backward, each place at which a gradient differs although nothing that it came through is known to."""
    plan, original, gaps = partners.plan, partners.original, steering.gradient_gaps
    explained = {plan.calls[place] for place in steering.disturbed if place < len(plan.calls)}
    twins = {each.twin.outputs[0] for each in partners.of.values() if each.twin}
    for place, partner in reversed(list(partners.of.items())):
        call, twin = plan.calls[place], partner.twin or partner.calls[-1]
        result = call.outputs[0]
        after = [] if result in plan.outputs else _reached(plan, call, gaps)
        if result not in plan.outputs and gaps.get(result, 0) > ON_THE_WAY and explained.isdisjoint(after):
            own, theirs = _cutting(after), _cutting(_reached(original, twin, twins))
            yield LayerDifference("backward", *((own, theirs) if own or theirs else (call, twin)), gaps[result])
            explained.update(after)
        way = [call] if result in gaps else [call, *after]
        if (names := [name for name in plan.weights_of(call) if name in weights]) and explained.isdisjoint(way):
            own = _cutting(way[1:])
            name = max(names, key=weights.__getitem__)
            yield LayerDifference("backward", own or call, None if own else twin, weights[name], parameter=name)
            explained.update(way if call.has("paused") else way[1:])


def _reached(step: RecordedStep, call: RecordedCall, ends: Collection[int]) -> list[RecordedCall]:
    """The calls that its result reaches, as far as those whose results are among `ends`."""
    found: dict[RecordedCall, None] = {}
    pending = list(call.outputs)
    while pending:
        for user in (user for user in step.users[pending.pop()] if user not in found):
            found[user] = None
            pending += [number for number in user.outputs if number not in ends]
    return list(found)


def _cutting(calls: list[RecordedCall]) -> RecordedCall | None:
    """The first that may pass another gradient back than its values suggest."""
    return next((call for call in calls if call.has("stops_gradient", "users_own", "paused")), None)
