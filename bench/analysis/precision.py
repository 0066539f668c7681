"""`precision`: which contests are still open, and which matches to add for them."""

import math
import statistics
from collections.abc import Sequence

from bench.analysis import intervals
from bench.analysis.assessment import Assessment
from bench.analysis.workload import VariantResult, WorkloadResult

# To stop as soon as the interval is narrow favours seeds whose spread is small by luck, and such intervals miss too
# often. From this many seeds on, that costs about one point of coverage.
FEWEST_SEEDS = 12
MOST_SEEDS = 1000


def seeds_wanted(logs: Sequence[float], precision: float) -> int:
    """How many seeds a contest should have before it is looked at again. `logs` are its log speed-ups so far."""
    number = len(logs)
    if number < FEWEST_SEEDS:
        return FEWEST_SEEDS
    # The spread is known only roughly, so a round at most doubles the seeds.
    wanted = intervals.samples_for(math.log1p(precision), statistics.stdev(logs), range(number, 2 * number))
    return wanted if wanted == number else max(wanted, number + 2)


def contests(workload: WorkloadResult) -> list[VariantResult]:
    """The variants that could be recommended, and whose speed-ups have an interval to narrow."""
    usable = [variant for variant in Assessment(workload).usable if variant.alone or not workload.alone]
    return [variant for variant in usable if variant.paired and variant.paired.enough_turns]


def open_contests(workload: WorkloadResult) -> dict[VariantResult, int]:
    """For each open contest, the seeds to add next."""
    precision, found = workload.entry.precision, {}
    for variant in contests(workload) if precision else ():
        assert precision and variant.paired
        if more := seeds_wanted(variant.paired.logs, precision) - len(variant.paired.logs):
            found[variant] = more
    return found


def next_round(workload: WorkloadResult) -> list[list[str]]:
    """The variants of each match to add. There are none once every contest is closed, or the time is spent."""
    lacking, reference = open_contests(workload), workload.reference
    added = workload.added_for_precision
    left = (workload.entry.precision_seconds or 0) - sum(match.seconds for match in added)
    if not lacking or not reference or left <= 0:
        return []
    seconds = statistics.fmean(match.seconds for match in (added or workload.rounds or workload.matches)[-3:])
    number = min(max(lacking.values()), math.ceil(left / max(seconds, 1e-3)), MOST_SEEDS - len(added))
    return [[reference.name, *(each.name for each in lacking if lacking[each] > index)] for index in range(number)]


def half_width(variant: VariantResult) -> float:
    found = variant.speedup
    if not (found and found.low and found.high):
        return math.inf
    return max(found.high / found.value, found.value / found.low) - 1
