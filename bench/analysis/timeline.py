"""Where a run's time went, turn by turn, and how much of that was the variant's own doing.

A cost that returns at the same steps in the other seeds belongs to the variant. A neighbour's burst does not return.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]

_SEEDS_CONSULTED = 4
# A turn holds a burst if it took this many times as long as the other seeds lead one to expect.
_BURST = 1.5
_FEWEST_STEPS = 12
# A neighbour on the same core doubles a turn. A long stall adds twice the turn's own time, or more.
_LONG_STALL = 2
_SHARE_THAT_MATTERS = 0.05


@dataclass(frozen=True)
class Timeline:
    """A run's turns and lead-ins, in the order of their steps."""

    first_steps: Values
    steps: Values
    seconds: Values
    quick_step: float
    """The seconds of a step that neither stalled nor was held up: the lower quartile."""

    @classmethod
    def of(cls, turns: Values, lead_ins: Values, refill: float = 0) -> "Timeline":
        """From rows that have the fields of a `Turn`.

        `refill` is taken off each step of a lead-in, since a run with the machine to itself would keep its caches full.
        """
        _, first_steps, steps, seconds = np.concatenate([turns, lead_ins]).T
        quick = _quick_step(turns)
        if len(lead_ins):
            quick_lead_in = _quick_step(lead_ins)
            refill = min(refill, quick_lead_in / 2)
            quick = min(quick, quick_lead_in - refill)
            own = slice(len(turns), None)
            seconds[own] = np.maximum(seconds[own] - refill * steps[own], quick / 2 * steps[own])
        order = first_steps.argsort(kind="stable")
        return cls(first_steps[order], steps[order], seconds[order], quick)

    @cached_property
    def end_steps(self) -> Values:
        ends: Values = self.first_steps + self.steps
        return ends

    @cached_property
    def middle_steps(self) -> Values:
        middles: Values = self.first_steps + self.steps / 2
        return middles

    @cached_property
    def excess(self) -> Values:
        """The seconds that each turn took beyond those of as many quick steps."""
        seconds: Values = np.maximum(self.seconds - self.steps * self.quick_step, 0)
        return seconds

    @cached_property
    def mean_step(self) -> float:
        """The seconds of an average step.

        Three stalls that are 50 steps apart stand for 150 steps, even if the timed stretch happens to be 190 long.
        """
        steps, stalled = self.steps.sum(), self.excess > 0.4 * self.excess.max()
        mean = self.seconds.sum() / steps
        if period := self._period(self.middle_steps[stalled]):
            mean += self.excess[stalled].mean() / period - self.excess[stalled].sum() / steps
        return float(mean)

    def _period(self, stalls: Values) -> float | None:
        """The steps from one stall to the next, if they are evenly spaced throughout and several turns apart."""
        if len(stalls) < 2:
            return None
        period, turn = (stalls[-1] - stalls[0]) / (len(stalls) - 1), self.steps.max()
        if period <= 2 * turn or np.abs(stalls[1:] - stalls[:-1] - period).max() > turn:
            return None
        throughout = max(stalls[0] - self.first_steps[0], self.end_steps[-1] - stalls[-1]) <= period + turn / 2
        return float(period) if throughout else None

    @cached_property
    def has_slow_turn(self) -> bool:
        """Whether any turn is slow enough to hold a burst."""
        return bool((self.seconds > _BURST * (self.steps * self.quick_step)).any())

    @cached_property
    def _running_excess(self) -> Values:
        return np.concatenate([[0], self.excess.cumsum()])

    def excess_during(self, other: "Timeline") -> Values:
        """For each of the other's turns, the excess of all the turns here that share a step with it."""
        first = self.end_steps.searchsorted(other.first_steps, "right")
        last = self.first_steps.searchsorted(other.end_steps, "left")
        seconds: Values = self._running_excess[last] - self._running_excess[first]
        return seconds


def _quick_step(turns: Values) -> float:
    return float(np.sort(turns[:, 3] / turns[:, 2])[len(turns) // 4])


def refill_seconds(turns: Values, lead_ins: Values) -> float:
    """What a lead-in's step spends on refilling the caches. It is 0 if every turn holds a stall, and so hides that."""
    return max(_quick_step(lead_ins) - _quick_step(turns), 0) if len(lead_ins) else 0


def without_bursts(timelines: Sequence[Timeline]) -> list[Timeline]:
    """One variant's timelines, a seed each, with what no other seed shows at the same steps taken out.

    A timeline that has no burst is returned itself, with all that has been worked out about it.
    """
    if len(timelines) < 2:
        return list(timelines)
    cleaned = []
    for index, timeline in enumerate(timelines):
        if not timeline.has_slow_turn:
            cleaned.append(timeline)
            continue
        others = [*timelines[index + 1 :], *timelines[:index]][:_SEEDS_CONSULTED]
        # A stall may or may not be longer where the whole run was slower, so the longer of the two is allowed.
        excesses = [other.excess_during(timeline) * max(1, timeline.quick_step / other.quick_step) for other in others]
        expected = timeline.steps * timeline.quick_step + np.sort(excesses, axis=0)[len(others) // 2]
        burst = timeline.seconds > _BURST * expected
        cleaned.append(
            replace(timeline, seconds=np.where(burst, expected, timeline.seconds)) if burst.any() else timeline
        )
    return cleaned


def is_uneven(timelines: Sequence[Timeline]) -> bool:
    """Whether, in every seed, the same steps are slower than the quick ones by enough to matter."""
    timelines = timelines[: _SEEDS_CONSULTED + 1]
    return _often_slow(timelines) or _long_stalls(timelines)


def _long_stalls(timelines: Sequence[Timeline]) -> bool:
    """Turns begin at other steps in each seed, so a stall at one step is looked for in all the turns around it."""
    one, *others = timelines
    if not others or not one.has_slow_turn:
        return False
    shared = np.min([one.excess, *(other.excess_during(one) for other in others)], axis=0)
    long = shared > _LONG_STALL * one.steps * one.quick_step
    return bool(shared[long].sum() > _SHARE_THAT_MATTERS * one.seconds.sum())


def _often_slow(timelines: Sequence[Timeline]) -> bool:
    first, end = max(each.first_steps[0] for each in timelines), min(each.end_steps[-1] for each in timelines)
    if end - first < _FEWEST_STEPS:
        return False
    steps = np.arange(first, end)
    slowness = [
        (each.seconds / each.steps / each.quick_step)[each.first_steps.searchsorted(steps, "right") - 1]
        for each in timelines
    ]
    # The fewer the seeds, the more often noise slows the same step in all of them.
    return bool(np.min(slowness, axis=0).mean() > 1 + 0.7 / len(timelines))
