"""Estimates with 95% intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from scipy.special import ndtri, stdtrit


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None
    high: float | None = None

    def excludes(self, value: float) -> bool:
        return self.low is not None and self.high is not None and not self.low <= value <= self.high

    def exp(self) -> "Estimate":
        return Estimate(*(None if x is None else math.exp(min(x, 700)) for x in (self.value, self.low, self.high)))  # type: ignore[arg-type]

    def scaled(self, factor: float) -> "Estimate":
        return Estimate(*(None if x is None else x * factor for x in (self.value, self.low, self.high)))  # type: ignore[arg-type]


def deviation(values: Sequence[float]) -> float | None:
    """The sample standard deviation."""
    if len(values) < 2:
        return None
    centre = math.fsum(values) / len(values)
    return math.sqrt(math.fsum((value - centre) ** 2 for value in values) / (len(values) - 1))


@lru_cache(maxsize=256)
def t_quantile(degrees: float, probability: float = 0.975) -> float:
    return float(stdtrit(degrees, probability))


def mean(values: Sequence[float]) -> Estimate | None:
    """The mean, with Student's t interval if there are two values or more."""
    if not values:
        return None
    centre, spread = math.fsum(values) / len(values), deviation(values)
    if spread is None:
        return Estimate(centre)
    half = t_quantile(len(values) - 1) * spread / math.sqrt(len(values))
    return Estimate(centre, centre - half, centre + half)


def samples_for(half_width: float, spread: float, tried: range) -> int:
    """The first of these numbers of samples whose mean has so narrow an interval, or else the range's end."""
    return next((n for n in tried if t_quantile(n - 1) * spread / math.sqrt(n) <= half_width), tried.stop)


@cache
def share(hits: int, total: int) -> Estimate | None:
    """A proportion, with Wilson's score interval, which is still valid at 0 of n and at n of n."""
    if not total:
        return None
    # scipy.stats has this too, but importing it takes longer than the rest of a small report.
    z = float(ndtri(0.975))
    centre = (hits + z**2 / 2) / (total + z**2)
    half = z * math.sqrt(hits * (total - hits) / total + z**2 / 4) / (total + z**2)
    return Estimate(hits / total, centre - half if hits else 0.0, centre + half if hits < total else 1.0)
