"""What it would take to tell two tied variants apart."""

import math
from dataclasses import dataclass, replace

from bench.analysis.shifts import Shift
from bench.analysis.speed import Speedup

NEGLIGIBLE = 0.01
"""A tie is settled once the interval leaves out 1, or lies within this of it."""
_LENGTHENINGS = (2, 3, 5, 10, 20)
_MOST_SEEDS = 200


@dataclass(frozen=True)
class Effort:
    """Either would do, 95% of the time. None where no sensible number would."""

    seeds: int | None
    steps: int | None


def to_settle(tie: Speedup, steps: int) -> Effort | None:
    """None if it is settled already. `tie` must have an interval."""
    shift, seeds = Shift.paired(tie.logs), len(tie.logs)
    found = shift.estimate
    assert found.low is not None
    assert found.high is not None
    if max(-found.low, found.high) <= math.log1p(NEGLIGIBLE):
        return None
    gap = max(abs(shift.value), NEGLIGIBLE)

    def seeds_for(variance: float) -> int:
        return replace(shift, variance=variance).seeds_to_show(gap, 0.025, 0)

    # Longer runs average away the noise of turns, but not what differs from one process to the next.
    of_turns = min(tie.variance_from_turns, shift.variance)
    enough = (times for times in _LENGTHENINGS if seeds_for(shift.variance - of_turns * (1 - 1 / times)) <= seeds)
    more_seeds = max(seeds_for(shift.variance), seeds + 1)
    return Effort(more_seeds if more_seeds <= _MOST_SEEDS else None, next((steps * times for times in enough), None))
