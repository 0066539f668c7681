"""Steers a port's forward pass along the original's, so that each layer is judged on the same input.

A result that is the original's but for rounding is replaced by the original's, so rounding never builds up. In a strict
pass a result that differs is replaced too, once it has been noted, so one fault does not hide the next.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from bench.protocol.arrays import Array, norm
from bench.protocol.ports import LayerDifference
from bench.protocol.recorded_step import RecordedCall, RecordedStep
from bench.worker.core.ports import likeness, settings
from bench.worker.core.ports.likeness import ROUNDING, Layout
from bench.worker.core.ports.partners import Partner, Partners
from bench.worker.core.unrolled import Listener

# The gradient of a loss that is nearly 0 is mostly rounding error, so it is measured against at least this.
_LEAST_LOSS_GRADIENT = 1e-2


class FarEnough(BaseException):
    """The pass has reached the call at which it was to stop."""


@dataclass(frozen=True)
class _Fit:
    number: int
    """That of the original's value."""
    layout: Layout
    gap: float

    @property
    def is_close(self) -> bool:
        return self.gap <= ROUNDING


class Steering(Listener):
    def __init__(
        self, partners: Partners, phase: str, strict: Collection[int] = (), until_call: int | None = None
    ) -> None:
        """`strict` has the indices of the calls at which a result that differs is a fault."""
        self._partners, self._plan, self._original = partners, partners.plan, partners.original
        self._phase, self._strict, self._until_call = phase, strict, until_call
        self._unsound: set[int] = set()
        """The port's values that follow from a difference which has been noted, and that could not be replaced."""
        self._their_moments = _by_size(value.moments for value in self._original.values)
        self._kinks = before_kinks(self._original)
        self.moments: dict[int, tuple[float, ...]] = {}
        self.differences: dict[int, LayerDifference] = {}
        """By the index of the port's call that is blamed."""
        self.agreeing: set[int] = set()
        self.disturbed: set[int] = set()
        """The calls whose results agreed, and those whose gradients cannot be expected to."""
        self.gradient_gaps: dict[int, float] = {}
        """For each of the port's values whose gradient was replaced by the original's: how far off it was."""
        self.gradient_sizes: dict[int, float] = {}
        """For each layer's result: the norm of its gradient."""
        self.outputs_agree, self.largest_gap, self.is_lost = False, 0.0, False

    def heard(self, call: RecordedCall, again: Callable[[], list[Array]]) -> None:
        place, plan = len(self.recorder.calls) - 1, self._plan
        planned = plan.calls[place] if place < len(plan.calls) else None
        # With other values, Python may take another branch. The calls are then no longer those of the plan.
        self.is_lost = (
            self.is_lost or not planned or (planned.operator, planned.outputs) != (call.operator, call.outputs)
        )
        if self._until_call is not None and place > self._until_call:
            raise FarEnough
        if self.is_lost or not planned or not plan.batch_inputs(planned):
            return
        for number in (*plan.batch_inputs(planned), *call.outputs):
            self.moments[number] = self.moments.get(number) or likeness.moments(self._array(number))
        if not self._unsound.isdisjoint(call.inputs) or self._partners.lacks_a_partner(planned, is_own=True):
            self._unsound.update(call.outputs)
            self.disturbed.add(place)
        if partner := self._partners.of.get(place):
            self._at_a_layer(planned, partner, again)
            if self._phase == "forward" and self._until_call is None:
                self.recorder.replace_gradient(call.outputs[0], partial(self._note_size, call.outputs[0]))
        elif place in self._strict and planned.is_a("activation", "pooling") and place not in self.disturbed:
            self._between_layers(planned)
        if place not in self.agreeing:
            self._before_a_kink(planned)

    def returned(self, outputs: Sequence[int]) -> None:
        original, place = self._original, len(self.recorder.calls)
        theirs = [number for number in original.outputs if number in original.learned] or original.outputs
        outputs = (
            [number for number in outputs if number in self._plan.learned] if len(outputs) > len(theirs) else outputs
        )
        self.outputs_agree = len(outputs) == len(theirs)
        if self._strict and not self.outputs_agree:
            counts = {"number of outputs": (len(outputs), len(theirs))}
            self.differences[place] = LayerDifference(self._phase, None, None, settings=counts)
        for own, their in zip(outputs, theirs):
            fit = self._fit(own, [their])
            self.outputs_agree &= bool(fit and fit.is_close)
            if not (fit and fit.is_close) and self._strict and not self.is_lost:
                self._blame(own, their, fit.gap if fit else math.inf, place - 1)
            if fit and (fit.is_close or self._strict):
                self._replace(own, fit)
                self._replace_gradient(own, fit, _LEAST_LOSS_GRADIENT)

    def _array(self, number: int) -> Array:
        return self.recorder.values[number].array

    def _fit(self, own: int, candidates: Iterable[int]) -> _Fit | None:
        """The nearest of these values of the original's, if any has the size of the port's."""
        array, fits = self._array(own), []
        for number in candidates:
            if (theirs := self._original.values[number].array).size == array.size > 0:
                layout = likeness.best_layout(array, theirs)
                fits.append(_Fit(number, layout, likeness.gap(array, layout.applied(theirs))))
        return min(fits, key=lambda fit: fit.gap, default=None)

    def _replace(self, own: int, fit: _Fit) -> None:
        theirs = self._original.values[fit.number]
        self.recorder.overwrite(own, fit.layout.applied(theirs.array))
        self.moments[own] = theirs.moments
        self._unsound.discard(own)
        self.largest_gap = max(self.largest_gap, fit.gap if fit.is_close else 0)

    def _replace_gradient(self, own: int, fit: _Fit, floor: float = 0.0) -> None:
        def change(theirs: Array, gradient: Array) -> Array:
            self.gradient_gaps.setdefault(own, likeness.gap(gradient, theirs, floor))
            return theirs

        if (gradient := self._original.values[fit.number].gradient) is not None and self._until_call is None:
            self.recorder.replace_gradient(own, partial(change, fit.layout.applied(gradient)))

    def _before_a_kink(self, call: RecordedCall) -> None:
        """Rounding can tip a value over the edge of a ReLU or a maximum, and so change its gradient altogether."""
        for own in call.outputs:
            if any(user.is_a("activation", "pooling") for user in self._plan.users[own]):
                values, moments = self._original.values, self.moments[own]
                same = (number for number in self._kinks if likeness.same_moments(moments, values[number].moments))
                if (fit := self._fit(own, same)) and fit.is_close:
                    self._replace(own, fit)

    def _note_size(self, own: int, gradient: Array) -> None:
        self.gradient_sizes[own] = norm(gradient)

    def _at_a_layer(self, call: RecordedCall, partner: Partner, again: Callable[[], list[Array]]) -> None:
        place, twin, result = self._partners.places[call], partner.twin, call.outputs[0]
        candidates = [each.outputs[0] for each in ([twin] if twin else partner.calls)]
        fit = self._fit(result, candidates)
        if place in self._strict and not (fit and fit.is_close):
            has_same_input = self._settle_input(call, partner, again)
            fit = self._fit(result, candidates)
            if twin and not (fit and fit.is_close):
                self._judge(call, twin, fit.gap if fit else math.inf, has_same_input)
        # A small gap that later layers undo is no fault, but it would still disturb the gradients.
        is_forced = twin and fit and self._strict and (place in self._strict or fit.gap < 100 * ROUNDING)
        if not (fit and (fit.is_close or is_forced)):
            return
        self.agreeing.update([place] if fit.is_close else [])
        self._replace(result, fit)
        if twin and self._strict and result not in self._plan.outputs:
            self._replace_gradient(result, fit)
        for own, theirs in zip(call.outputs[1:], twin.outputs[1:]) if twin else ():
            if (state := self._fit(own, [theirs])) and (state.is_close or not fit.is_close):
                self._replace(own, state)

    def _settle_input(self, call: RecordedCall, partner: Partner, again: Callable[[], list[Array]]) -> bool:
        """Returns whether the call's results are now those for the original's input."""
        own, place = self._plan.batch_inputs(call)[0], self._partners.places[call]
        if not (fit := self._fit(own, partner.inputs)):
            return False
        if not fit.is_close:
            self._blame(own, fit.number, fit.gap, place)
            self._replace(own, fit)
            self.disturbed.add(place)
            for number, array in zip(call.outputs, again()):
                self.recorder.overwrite(number, array)
                self.moments[number] = likeness.moments(array)
        if self._unsound.isdisjoint(call.inputs):
            self._unsound.difference_update(call.outputs)
        return True

    def _judge(self, call: RecordedCall, twin: RecordedCall, gap: float, has_same_input: bool) -> None:
        """The layer's result is not the original's."""
        place, differing = self._partners.places[call], settings.differing(call, twin)
        if call.outputs[0] in self._unsound:
            if differing:
                self._note(place, LayerDifference(self._phase, call, twin, settings=differing))
        elif has_same_input:
            self._note(place, LayerDifference(self._phase, call, twin, gap, differing, place))
        else:
            self._blame(call.outputs[0], twin.outputs[0], gap, place)
        self._unsound.update(call.outputs)
        self.disturbed.add(place)

    def _between_layers(self, call: RecordedCall) -> None:
        """An activation or a pooling is paired with one of the original's that was given the same values."""
        original, place, result = self._original, self._partners.places[call], call.outputs[0]
        if _is_among(self.moments[result], self._their_moments) or not _stands_alone(call, self._plan):
            return
        given = self.moments[self._plan.batch_inputs(call)[0]]
        twins = [
            each
            for each in original.calls_on_batch
            if call.kind and each.is_a(call.kind.name) and _stands_alone(each, original)
            if likeness.same_moments(given, original.values[original.batch_inputs(each)[0]].moments)
        ]
        fit = self._fit(result, [each.outputs[0] for each in twins])
        if not twins or (fit and fit.is_close):
            return
        twin = original.producer[fit.number] if fit else twins[0]
        gap = fit.gap if fit else math.inf
        self._note(place, LayerDifference(self._phase, call, twin, gap, settings.differing(call, twin), place))
        self._unsound.add(result)
        if fit:
            self._replace(result, fit)

    def _note(self, place: int, difference: LayerDifference) -> None:
        self.differences.setdefault(place, difference)
        self.disturbed.add(place)

    def _blame(self, own: int, theirs: int, gap: float, place: int) -> None:
        """Two values differ. On each side, name the first call on the way whose result the other never computes."""
        if own in self._unsound:
            return
        plan, original, own_moments = self._plan, self._original, _by_size(self.moments.values())
        mine = _unmatched(plan, own, lambda n: _is_among(self.moments.get(n, ()), self._their_moments))
        others = _unmatched(original, theirs, lambda n: _is_among(original.values[n].moments, own_moments))
        self.disturbed.update(self._partners.places[call] for call in mine)
        if any(self._partners.lacks_a_partner(call, is_own=False) for call in others):
            self.disturbed.add(place)
            return
        blamed, twin = (
            _first(calls, step, self._partners.packed) for calls, step in ((mine, plan), (others, original))
        )
        if not (blamed or twin):  # Both have the same values, in another order.
            blamed, twin = plan.producer.get(own), original.producer.get(theirs)
        differing = settings.differing(blamed, twin) if blamed and twin else {}
        at = self._partners.places.get(blamed or plan.producer.get(own) or plan.calls[place], place)
        # Where the port only lacks something, a key that no call has keeps this apart from a fault of the call before.
        self._note(at if blamed else -at - 1, LayerDifference(self._phase, blamed, twin, gap, differing, place))
        self.disturbed.add(place)


def before_kinks(step: RecordedStep) -> set[int]:
    """The values that go into an activation or a pooling."""
    return {n for call in step.calls_on_batch if call.is_a("activation", "pooling") for n in step.batch_inputs(call)}


def _by_size(moments: Iterable[tuple[float, ...]]) -> dict[float, list[tuple[float, ...]]]:
    found = defaultdict(list)
    for each in filter(None, moments):
        found[each[0]].append(each)
    return found


def _is_among(moments: tuple[float, ...], others: dict[float, list[tuple[float, ...]]]) -> bool:
    return bool(moments) and any(likeness.same_moments(moments, each) for each in others.get(moments[0], ()))


def _stands_alone(call: RecordedCall, step: RecordedStep) -> bool:
    """Whether it is a layer by itself, and not one term of a formula that the other side may write in another way."""
    users = [user for user in step.users[call.outputs[0]] if user.phase == "forward"]
    goes_on = any(user.has("rearranges") or (user.kind and not user.is_a("activation")) for user in users)
    return call.is_a("pooling") or goes_on or not users


def _unmatched(step: RecordedStep, number: int, is_matched: Callable[[int], bool]) -> list[RecordedCall]:
    """The calls that lead to a value from the last values that both sides have, in their order."""
    found: set[RecordedCall] = set()
    pending = [number]
    while pending:
        if (call := step.producer.get(latest := pending.pop())) and call not in found and not is_matched(latest):
            found.add(call)
            pending += step.batch_inputs(call)
    return [call for call in step.calls if call in found]


def _first(calls: Sequence[RecordedCall], step: RecordedStep, packed: Collection[RecordedCall]) -> RecordedCall | None:
    """A mask or a reshaping has no counterpart in most right ports, and nor has a packed projection."""
    ranks = {call: (call.has("rearranges"), call.outputs[0] not in step.learned, call in packed) for call in calls}
    return min(calls, key=ranks.__getitem__, default=None)
