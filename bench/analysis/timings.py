"""The speeds of a workload's variants under one set of conditions: in a slot, or alone on the machine."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from bench.analysis import intervals, speed, timeline
from bench.analysis.intervals import Estimate
from bench.analysis.speed import Speedup
from bench.store.records import FAILED, RunRecord

# Noise makes all the variants of a match uneven alike, so one must be this much less even than another.
_LESS_EVEN = 1.15


class Timings:
    def __init__(self, runs: Mapping[str, dict[int, RunRecord]], faults: Mapping[str, int], drift: float = 0) -> None:
        """`runs` are by variant, and then by seed or round. `faults` says how many runs of each went wrong."""
        self.drift = drift
        self.speeds = {name: Speed(self, name, each) for name, each in runs.items()}
        timed = [each for each in self.speeds.values() if each.timed]
        self.reference = next(iter(timed), None)
        """What speed-ups are against: the first variant that took turns."""
        self.anchor = min(timed, key=lambda each: faults[each.name], default=None)
        """The variant whose own turns set the level of all throughputs. Every other is this one's times a speed-up.

        It is the reference, unless that went wrong more often than another variant, and so took fewer turns.
        """


class Speed:
    def __init__(self, timings: Timings, name: str, runs: dict[int, RunRecord]) -> None:
        self._timings, self.name, self.runs = timings, name, runs
        self.emulated = any(run.emulated for run in runs.values())
        self.timed = not self.emulated and any(map(speed.counts, runs.values()))

    @cached_property
    def _timelines(self) -> dict[int, timeline.Timeline]:
        return {seed: speed.timeline_of(run) for seed, run in self.runs.items() if speed.counts(run)}

    @cached_property
    def stalls(self) -> bool:
        """Whether the same steps are slow in every seed."""
        return bool(self._timelines) and timeline.is_uneven(list(self._timelines.values()))

    @property
    def unevenness(self) -> float:
        """How many times as long as a quick step its average step takes."""
        return statistics.median(each.mean_step / each.quick_step for each in self._timelines.values())

    @cached_property
    def uneven(self) -> bool:
        """Whether its median turn would misstate its speed. Of a pair that needed totals, it is the less even one."""
        reference = self._timings.reference
        rivals = self._timings.speeds.values() if self is reference else [reference] if reference else []
        return self.stalls or any(
            (found := (rival if self is reference else self).paired)
            and found.from_totals
            and self.unevenness > _LESS_EVEN * rival.unevenness
            for rival in rivals
        )

    @cached_property
    def median_steps(self) -> dict[int, float]:
        """By seed: the seconds of a step in the median turn."""
        return {seed: speed.median_step(self.runs[seed]) for seed in self._timelines}

    @cached_property
    def _own_throughputs(self) -> dict[int, float]:
        """By seed: samples a second in the median turn, or over all turns if the steps are uneven."""
        runs, timelines = self.runs, list(self._timelines.values())
        if self.uneven:
            seconds = [each.mean_step for each in (timeline.without_bursts(timelines) if self.stalls else timelines)]
        else:
            seconds = list(self.median_steps.values())
        return {seed: (runs[seed].batch_size or 0) / step for seed, step in zip(self._timelines, seconds, strict=True)}

    @cached_property
    def _over_the_anchor(self) -> Speedup | None:
        anchor = self._timings.anchor
        if not anchor or anchor is self or self.emulated:
            return None
        seeds = [seed for seed in self.runs if seed in anchor.runs]
        found = Speedup.of(((self.runs[seed], anchor.runs[seed]) for seed in seeds), seeds)
        return found and replace(found, drift=self._timings.drift)

    @cached_property
    def throughputs(self) -> dict[int, float]:
        """By seed: samples a second. Any two variants' throughputs have their speed-up as their ratio."""
        anchor, gain = self._timings.anchor, self._over_the_anchor
        if not (gain and anchor and anchor.throughput):
            return self._own_throughputs
        logs = {seed: math.log(anchor.throughputs[seed]) + log for seed, log in gain.by_seed.items()}
        centred = speed.centred(logs, math.log(anchor.throughput.value * gain.estimate.value))
        return {seed: math.exp(log) for seed, log in centred.items()}

    @cached_property
    def throughput(self) -> Estimate | None:
        found = intervals.mean([math.log(value) for value in self.throughputs.values()])
        return found.exp() if found else None

    @property
    def data_wait(self) -> float | None:
        waits = [run.data_wait for run in self.runs.values() if run.data_wait is not None and run.status not in FAILED]
        return statistics.median(waits) if waits else None

    @property
    def waited_throughput(self) -> float | None:
        """With the wait for data. Where no loader was seen, its time is part of the training's."""
        return self.throughput.value * (1 - (self.data_wait or 0)) if self.throughput else None

    def against(self, other: "Speed | None") -> Speedup | None:
        """How many times as fast as the other it trains."""
        if not other or other is self:
            return None
        ours, theirs = self._over_the_anchor, other._over_the_anchor
        if other is self._timings.anchor:
            return ours
        if self is self._timings.anchor:
            return theirs.inverse() if theirs else None
        return ours.over(theirs) if ours and theirs else None

    def against_with_the_loader(self, other: "Speed") -> Speedup | None:
        """How many times as fast as the other it is for the user, who waits for the data too."""
        if not (found := self.against(other)):
            return None

        def factor(ours: float | None, theirs: float | None) -> float:
            return (1 - (ours or 0)) / (1 - (theirs or 0))

        waits = {seed: [each.runs[seed].data_wait for each in (self, other)] for seed in found.by_seed}
        return found.times({seed: factor(*waits[seed]) for seed in waits}, factor(self.data_wait, other.data_wait))

    @cached_property
    def paired(self) -> Speedup | None:
        """Its turns against the reference's."""
        return self.against(self._timings.reference)

    @cached_property
    def speedup(self) -> Estimate | None:
        if self is self._timings.reference:
            return Estimate(1.0)
        return self.paired.estimate if self.paired else None
