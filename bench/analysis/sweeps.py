"""Which batch size, or how many cores, a sweep recommends."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bench.analysis.assessment import Assessment
from bench.analysis.intervals import Estimate
from bench.analysis.workload import VariantResult, WorkloadResult
from bench.suite import sweep

KEYS = {"batch_size": "batch size", "cores_per_slot": "cores"}
# A smaller value is preferred if its throughput is within this of the best, since it takes less memory or fewer cores.
NEARLY_AS_FAST = 0.95
_MUCH_HIGHER_LOSS = 1.25


class Rival(NamedTuple):
    """The figures of a variant that could be recommended at one value."""

    throughput: Estimate | None
    memory_mb: float | None
    final_loss: float | None
    latencies_ms: dict[int, float]


@dataclass(frozen=True)
class SweepPoint:
    value: int
    workload: WorkloadResult
    variant: str | None
    """The one that is recommended at this value. The figures are its."""
    throughput: Estimate | None = None
    memory_mb: float | None = None
    """On the GPU, if it trained on one."""
    final_loss: float | None = None
    latencies_ms: dict[int, float] = field(default_factory=dict)
    samples: int = 0
    is_sound: bool = False
    """Whether its variant has passed every check."""
    rivals: dict[str, Rival] = field(default_factory=dict)
    """Its own variant is among them."""

    @property
    def too_large_for(self) -> set[str]:
        """The variants that ran out of memory."""
        return {run.variant for each in self.workload.variants for run in each.runs if run.status == "out_of_memory"}

    @property
    def out_of_memory(self) -> bool:
        return not self.variant and bool(self.too_large_for)


@dataclass(frozen=True)
class SweepChoice:
    name: str
    key: str
    points: list[SweepPoint]
    """By rising value."""

    @property
    def timed(self) -> dict[int, Estimate]:
        """Without the points that break the limit on latency."""
        allowed = (point for point in self.points if _is_within_the_latency(point.workload, point.latencies_ms))
        return {point.value: point.throughput for point in allowed if point.throughput}

    @property
    def has_unlike_devices(self) -> bool:
        # A slot's `device` would not do, since the cores are part of it.
        return len({slot.name for point in self.points for slot in point.workload.matches[0].slots[:1]}) > 1

    @property
    def fastest(self) -> int:
        return max(self.timed, key=lambda value: self.timed[value].value)

    @property
    def chosen(self) -> SweepPoint | None:
        if not self.timed or self.has_unlike_devices:
            return None
        enough = NEARLY_AS_FAST * self.timed[self.fastest].value
        least = min(value for value, speed in self.timed.items() if speed.value >= enough)
        return next(point for point in self.points if point.value == least)

    @property
    def recommended(self) -> int | None:
        return self.chosen.value if self.chosen else None

    @property
    def unresolved(self) -> list[int]:
        """The smaller values that it is not shown to beat. Points share no turns, so intervals must be apart."""
        if (chosen := self.recommended) is None:
            return []
        least = self.timed[chosen].low or 0
        return [value for value, speed in self.timed.items() if value < chosen and (speed.high or 1e30) >= least]

    @property
    def learns_more(self) -> SweepPoint | None:
        """A point whose loss ends much lower. A larger batch takes fewer steps over the same samples."""
        known = [point for point in self.points if (point.final_loss or 0) > 0]
        if self.key != "batch_size" or not self.chosen or self.chosen not in known:
            return None
        best = min(known, key=lambda point: point.final_loss or 0)
        return best if (self.chosen.final_loss or 0) > _MUCH_HIGHER_LOSS * (best.final_loss or 0) else None


def of(assessments: Sequence[Assessment]) -> list[SweepChoice]:
    """One for each of those keys that is swept, and for each combination of any other swept keys."""
    groups = defaultdict(list)
    for assessment in assessments:
        entry = assessment.workload.entry
        for key in KEYS.keys() & entry.point.keys():
            name = entry.family + sweep.label({other: value for other, value in entry.point.items() if other != key})
            groups[name, key].append(_point(entry.point[key], assessment))
    return [
        SweepChoice(name, key, sorted(points, key=lambda point: point.value))
        for (name, key), points in groups.items()
        if len(points) > 1
    ]


def _is_within_the_latency(workload: WorkloadResult, latencies_ms: dict[int, float]) -> bool:
    """A 99th percentile that is not known is not within any limit."""
    limit = workload.entry.max_latency_ms
    return not limit or latencies_ms.get(99, math.inf) <= limit


def _point(value: int, assessment: Assessment) -> SweepPoint:
    if not (best := assessment.recommended):
        return SweepPoint(value, assessment.workload, None)
    quick = (each for each in (best, *assessment.ranked) if _is_within_the_latency(each.workload, each.latencies_ms))
    best = next(quick, best)
    rivals, run = {each.name: _rival(each) for each in (best, *assessment.ranked)}, best.completed[0]
    samples, is_sound = run.steps * (run.batch_size or 0), assessment.state(best) == "sound"
    return SweepPoint(value, assessment.workload, best.name, *rivals[best.name], samples, is_sound, rivals)


def _rival(variant: VariantResult) -> Rival:
    memory = variant.median("peak_device_mb") or variant.median("peak_memory_mb")
    loss = statistics.fmean(variant.finite_losses) if variant.finite_losses else None
    return Rival(variant.throughput, memory, loss, variant.latencies_ms)
