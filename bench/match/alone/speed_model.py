"""What the timings of a search say about the speed of every candidate, even of one that has not been timed.

One process may be a tenth faster than the next by luck, so no single timing can be trusted. The log of a run's speed is
taken to be a sum: a level for its wave, an effect for each of its traits, a smaller one for each pair of them, and
luck. So every run tells of all the candidates that share a trait with it. It is a Bayesian linear regression.
"""

import itertools
from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from bench.protocol.arrays import Array

# How large each term is expected to be, before anything is timed.
_LEVEL, _EFFECT, _EFFECT_OF_A_PAIR = 1.0, 0.25, 0.07
# Luck is taken to be whichever of these best explains the timings.
_LUCKS = (0.02, 0.03, 0.045, 0.07)
# Now and then a process is far slower than its like, so luck follows Student's t, with these degrees of freedom.
_DEGREES, _REFITS = 3, 4
_DRAWS = 300


class Trait(NamedTuple):
    name: str
    sway: float = 1
    """It scales the expected effect of each pair that the trait is in. With 0, the trait gains the same anywhere."""


class Timing(NamedTuple):
    wave: int
    candidate: int
    log_speed: float


class Speeds(NamedTuple):
    """The logs of the speed-ups, over a candidate with no traits."""

    likeliest: Array
    """One for each candidate."""
    plausible: Array
    """A table of draws by candidates."""
    variance_of_luck: float

    def doubt_removed_by_a_run(self, other: int) -> Array:
        """For each candidate, the share of the doubt about its lead that one more run beside `other` would remove."""
        doubt = (self.plausible - self.plausible[:, [other]]).var(axis=0)
        return np.asarray(doubt / (doubt + 2 * self.variance_of_luck))


def fit(traits: Sequence[Set[Trait]], timings: Sequence[Timing]) -> Speeds:
    """`traits[n]` are the traits of candidate n."""
    every = sorted(set(itertools.chain(*traits)))
    has = np.array([[trait in each for trait in every] for each in traits], float)
    sways, (first, second) = has * [trait.sway for trait in every], np.triu_indices(len(every), 1)
    terms = np.hstack([_EFFECT * has, _EFFECT_OF_A_PAIR * sways[:, first] * sways[:, second]])
    waves, candidates, speeds = (np.array(column) for column in zip(*timings, strict=True))
    seen = terms[candidates]
    without_luck = seen @ seen.T + _LEVEL**2 * (waves[:, None] == waves)
    luck = _variances_of_luck(without_luck, speeds)
    weights = np.linalg.solve(without_luck + np.diag(luck), seen).T
    effects, doubt = weights @ speeds, np.eye(len(weights)) - weights @ seen
    noise = np.random.default_rng(0).standard_normal((_DRAWS, len(effects)))
    return Speeds(terms @ effects, (effects + noise @ np.linalg.cholesky(doubt).T) @ terms.T, float(np.median(luck)))


def _variances_of_luck(without_luck: Array, speeds: Array) -> Array:
    """One for each timing. A timing that the others contradict gets a larger one, and so counts less."""

    def misfit(luck: float) -> float:
        covariance = without_luck + luck**2 * np.eye(len(speeds))
        return float(np.linalg.slogdet(covariance)[1] + speeds @ np.linalg.solve(covariance, speeds))

    usual = min(_LUCKS, key=misfit) ** 2
    variances = np.full(len(speeds), usual)
    for _ in range(_REFITS):
        inverse = np.linalg.inv(without_luck + np.diag(variances))
        luck, doubt = variances * (inverse @ speeds), variances - variances**2 * np.diag(inverse)
        variances = (_DEGREES * usual + luck**2 + doubt) / (_DEGREES + 1)
    return variances
