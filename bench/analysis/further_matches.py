"""What is to be run once a workload's planned matches are done: the rounds alone, and what `precision` adds."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from bench.analysis import precision
from bench.analysis.assessment import Assessment
from bench.analysis.workload import VariantResult, WorkloadResult
from bench.store.folder import Stored
from bench.suite.plan import Alone


class FurtherMatch(NamedTuple):
    workload: str
    seed: int
    variants: list[str]
    alone: Alone | None = None


def of(stored: Stored) -> list[FurtherMatch]:
    """What to run next: any rounds alone that are due, or else any matches in slots, seed by seed."""
    found = [each for workload in WorkloadResult.all_of(stored) for each in _of_workload(workload)]
    return [each for each in found if each.alone] or sorted(found, key=lambda each: each.seed)


def to_run_alone(workload: WorkloadResult) -> list[VariantResult]:
    """The reference, and each variant that passed. A script's variant must have a patch that was seen to work."""
    if not (workload.entry.confirm and workload.is_complete):
        return []
    passed = [each for each in Assessment(workload).passed if not (each.why_no_patch or each.failure_alone)]
    reference = workload.reference
    if not (passed and reference) or reference.why_no_patch or reference.failure_alone:
        return []
    return list(dict.fromkeys([reference, *passed]))


def missing_rounds(workload: WorkloadResult) -> list[int]:
    done = {each.seed for each in workload.rounds}
    missing = [number for number in range(workload.rounds_due) if number not in done]
    return missing if missing and to_run_alone(workload) else []


def _of_workload(workload: WorkloadResult) -> Iterator[FurtherMatch]:
    if missing := missing_rounds(workload):
        variants = to_run_alone(workload)
        # Further rounds are for the variants that may be the fastest. But latencies are not paired, and so can be set
        # side by side only if they are from the same rounds.
        if missing[0] >= len(workload.entry.seeds) and not workload.entry.predicts:
            assessment, (reference, *others) = Assessment(workload), variants
            best = assessment.ranked[0]
            variants = [reference, *(each for each in others if not assessment.is_measurably_faster(best, each))]
        names = [each.name for each in variants]
        yield from (_round(workload, number, names) for number in missing)
        return
    earlier = workload.rounds if workload.alone else [*workload.matches, *workload.added]
    taken = {*(each.seed for each in earlier), *(() if workload.alone else workload.entry.seeds)}
    numbers = (number for number in itertools.count() if number not in taken)
    for number, names in zip(numbers, precision.next_round(workload), strict=False):
        yield _round(workload, number, names) if workload.alone else FurtherMatch(workload.name, number, names)


def _round(workload: WorkloadResult, number: int, variants: list[str]) -> FurtherMatch:
    first, matches = workload.matches[0], zip(workload.matches, workload.devices, strict=True)
    nodes = Counter(match.slots[0].node_id for match, device in matches if match.slots and device == workload.device)
    runs = [run for run in first.runs if run.variant in variants]
    breaks = sorted({step for run in runs for step in run.breaks})
    steps = min((run.steps for run in runs if run.losses), default=None)
    alone = Alone(number, max(nodes, key=nodes.__getitem__, default=""), tuple(breaks), steps)
    return FurtherMatch(workload.name, first.seed, variants, alone)
