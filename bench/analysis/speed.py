"""Throughput and speed-up. A speed-up is formed only within a match, from turns that two runs took side by side."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from bench.analysis import intervals
from bench.analysis.intervals import Estimate
from bench.store.records import FAILED, RunRecord

FEWEST_TURNS = 12
# From the median absolute deviation of normal values to the standard error of their median, times the root of n.
_MEDIAN_ERROR = 1.4826 * math.sqrt(math.pi / 2)


def throughput(run: RunRecord) -> float | None:
    """Samples a second in its median turn."""
    if not run.turns or not run.batch_size or run.status in FAILED:
        return None
    return run.batch_size / statistics.median(turn.seconds / turn.steps for turn in run.turns)


def log_ratios(run: RunRecord, reference: RunRecord) -> list[float]:
    """For each pair of turns, the log of how many times faster `run` was."""
    if any(each.emulated or each.status in FAILED or not each.batch_size for each in (run, reference)):
        return []
    rows = math.log((run.batch_size or 1) / (reference.batch_size or 1))
    theirs = {turn[:3]: turn.seconds for turn in reference.turns}
    return [math.log(theirs[turn[:3]] / turn.seconds) + rows for turn in run.turns if turn[:3] in theirs]


def log_ratios_through(run: RunRecord, other: RunRecord, reference: RunRecord) -> list[float]:
    """Runs that did not fit on the device together are compared by the turns that each took with the reference."""
    if direct := log_ratios(run, other):
        return direct
    ours, theirs = log_ratios(run, reference), log_ratios(other, reference)
    middle = statistics.median(theirs or [0])
    return [ratio - middle for ratio in ours[: len(theirs)]]


@dataclass(frozen=True)
class Speedup:
    matches: list[list[float]]
    """The paired log-ratios of each match that counts."""
    enough_turns: bool

    @classmethod
    def of(cls, pairs: Iterable[tuple[RunRecord, RunRecord]]) -> "Speedup | None":
        return cls.over(log_ratios(run, reference) for run, reference in pairs)

    @classmethod
    def over(cls, ratios_by_match: Iterable[list[float]]) -> "Speedup | None":
        matches = list(filter(None, ratios_by_match))
        long = [ratios for ratios in matches if len(ratios) >= FEWEST_TURNS]
        return cls(long or matches, bool(long)) if matches else None

    @cached_property
    def logs(self) -> tuple[float, ...]:
        return tuple(map(statistics.median, self.matches))

    @property
    def variance_from_turns(self) -> float:
        """The variance that `logs` would have if matches differed only by the luck of their turns."""
        return statistics.fmean(
            (_MEDIAN_ERROR * statistics.median(abs(ratio - middle) for ratio in ratios)) ** 2 / len(ratios)
            for ratios, middle in zip(self.matches, self.logs, strict=True)
        )

    @property
    def estimate(self) -> Estimate:
        """The interval is across matches, never across turns: turns in one process are not independent."""
        found = intervals.mean(self.logs)
        assert found is not None
        return (found if self.enough_turns else Estimate(found.value)).exp()
