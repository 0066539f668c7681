"""How far a mean has shifted, and whether noise could explain that.

There are two sources of noise, whose margins add in quadrature. That of the seeds is measured in each result, and takes
Student's quantile with Welch's degrees of freedom. The machine's state also moves all of a result's seeds at once, and
more seeds do not reduce that. It averages out over results, so a series is also cut into an earlier and a later part,
whose means go into the same test.
"""

import bisect
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scipy.special import ndtri, stdtr

from bench.analysis.intervals import Estimate, deviation, t_quantile

_LEAST_VARIANCE = 1e-12
_POWER = 0.95
_BISECTIONS = 20
MOST_SEEDS = 1000


class Sample(NamedTuple):
    """One figure of one result, across its seeds."""

    mean: float
    variance: float | None
    """The variance from seed to seed. It is None if that is not known."""
    seeds: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Sample":
        spread = deviation(values)
        return cls(statistics.fmean(values), None if spread is None else spread**2, len(values))


@dataclass(frozen=True)
class Shift:
    """A difference of means. With no `degrees` of freedom, nothing is known of its noise."""

    value: float
    variance: float = 0
    """The variance of one seed's observation."""
    degrees: float = 0
    weight: float = 1
    """The variance that the seeds give `value`, divided by `variance`."""
    samples: int = 2
    """1 if the observations are paired differences."""
    unseen_variance: float = 0
    """The variance that `value` has from whatever moves all the seeds of a result at once."""

    @classmethod
    def between(cls, old: Sequence[Sample], new: Sequence[Sample], result_variance: float) -> "Shift":
        """From the mean of some results to the mean of others. Each result's own mean varies by `result_variance`."""
        value = math.fsum(each.mean for each in new) / len(new) - math.fsum(each.mean for each in old) / len(old)
        unseen = result_variance * (1 / len(old) + 1 / len(new))
        samples = [*old, *new]
        if any(each.variance is None for each in samples):
            return cls(value, unseen_variance=unseen)
        variances = [max(each.variance or 0, _LEAST_VARIANCE) for each in samples]
        sizes = [len(side) for side in (old, new) for _ in side]
        parts = [v / each.seeds / size**2 for v, each, size in zip(variances, samples, sizes, strict=True)]
        welch = sum(parts) ** 2 / sum(part**2 / (each.seeds - 1) for part, each in zip(parts, samples, strict=True))
        # A few seeds can agree by luck, and Welch's formula would then credit them with the other side's degrees.
        fewer, more = sorted(sum(each.seeds - 1 for each in side) for side in (old, new))
        degrees = min(welch, fewer * (1 + fewer / more))
        variance = sum(variances) / len(variances)
        return cls(value, variance, degrees, sum(parts) / variance, unseen_variance=unseen)

    @classmethod
    def paired(cls, differences: Sequence[float]) -> "Shift":
        mean, variance, seeds = Sample.of(differences)
        return cls(mean, variance or 0, seeds - 1, 1 / seeds, 1)

    @property
    def _seed_variance(self) -> float:
        return max(self.variance, _LEAST_VARIANCE) * self.weight

    def _reach(self, probability: float, degrees: float, seed_variance: float) -> float:
        """The shift that noise stays under with this probability.

        The seeds' noise is estimated, so it takes Student's quantile. The rest is stated, so it takes the normal one.
        """
        unseen = float(ndtri(probability)) * math.sqrt(self.unseen_variance)
        return math.hypot(t_quantile(degrees, probability) * math.sqrt(seed_variance), unseen)

    @property
    def estimate(self) -> Estimate:
        if not self.degrees:
            return Estimate(self.value)
        half = self._reach(0.975, self.degrees, self._seed_variance)
        return Estimate(self.value, self.value - half, self.value + half)

    def p_value(self, direction: int) -> float:
        """One-sided, for a rise (+1) or a fall (-1). It is the tail at which `_reach` equals the shift."""
        if not self.degrees:
            return 1.0
        square, seeds, unseen = self.value**2, self._seed_variance, self.unseen_variance
        low, high = math.sqrt(square / (seeds + unseen)), math.sqrt(square / seeds)
        for _ in range(_BISECTIONS if unseen else 0):
            t = math.sqrt(low * high)
            falls_short = t**2 * seeds + ndtri(stdtr(self.degrees, -t)) ** 2 * unseen < square
            low, high = (t, high) if falls_short else (low, t)
        return float(stdtr(self.degrees, -math.copysign(low, direction * self.value)))

    def seeds_to_show(self, effect: float, level: float, assumed_deviation: float) -> int:
        """How many seeds in each result would make a true `effect` clear 95% of the time. At most MOST_SEEDS."""
        variance = self.variance if self.degrees else assumed_deviation**2

        def suffice(seeds: int) -> bool:
            # Where one side is much the noisier, only its degrees of freedom count.
            noise = max(seeds - 1, self.degrees), variance * self.samples / seeds
            return self._reach(1 - level, *noise) + self._reach(_POWER, *noise) <= abs(effect)

        return bisect.bisect_left(range(MOST_SEEDS), True, lo=2, key=suffice)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values. Testing each at a level keeps the chance of any false alarm within that level."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted
