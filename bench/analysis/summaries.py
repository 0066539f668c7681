"""What is kept of a result in order to compare it. It is small, so that a history can hold one for every result."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from bench.analysis import environment
from bench.analysis.assessment import Assessment, Fault, State
from bench.analysis.checks import Check, CheckResult
from bench.analysis.intervals import Estimate
from bench.analysis.shifts import Sample
from bench.analysis.speed import Speedup
from bench.analysis.workload import VariantResult
from bench.errors import UserError
from bench.store.folder import Folder, Stored
from bench.store.records import FAILED, Manifest, WorkloadEntry


class Count(NamedTuple):
    runs: int
    out_of: int

    @property
    def share(self) -> float:
        return self.runs / self.out_of if self.out_of else 0


class Stop(NamedTuple):
    """How a run ended that did not complete."""

    status: str
    error: str | None


@dataclass(frozen=True, slots=True)
class VariantSummary:
    name: str
    definition: dict[str, Any]
    state: State
    faults: list[Fault]
    checks: dict[Check, CheckResult]
    unknown: list[CheckResult]
    """What is not known of it, if it has no fault."""
    agreement: str
    wrong_finding: str | None
    """The stored message of the first finding that blames this variant for a wrong result."""
    seeds: int
    completed: bool
    failures: Count
    stop: Stop | None
    went_non_finite: dict[int, bool]
    """By seed. A run that failed while it was still finite is left out."""
    final_losses: dict[int, float]
    """By seed."""
    emulated: bool
    timed: bool
    log_throughput: Sample | None
    """Every speed here is that in a slot, which repeats best from one result to the next."""
    log_speedups: dict[str, Sample]
    """Over each other variant, since two results may have to be compared through any of them."""
    speedup: Estimate | None
    """Over its own workload's reference."""
    is_judged_by_quality: bool = False

    @classmethod
    def of(cls, variant: VariantResult, assessment: Assessment) -> "VariantSummary":
        seeds = [match.seed for match in variant.workload.matches]
        runs = dict(zip(seeds, variant.runs, strict=True)) | {match.seed: run for match, run in variant.added_runs}
        stopped = [run for run in runs.values() if run.status in FAILED]
        stopped += [] if variant.completed else variant.runs
        losses = zip(seeds, variant.final_losses, strict=True)
        logs = [math.log(value) for value in variant.in_slot.throughputs.values()]
        others = variant.workload.in_slots.speeds
        speedups = {name: found for name in others if (found := variant.in_slot.against(others[name]))}
        return cls(
            name=variant.name,
            definition=variant.definition,
            state=assessment.state(variant),
            faults=assessment.faults(variant),
            checks=assessment.checks[variant.name],
            unknown=[result for each, result in assessment.unknown if each is variant],
            agreement=variant.agreement,
            wrong_finding=next((each.message for each in variant.findings if each.wrong or variant.is_degraded), None),
            seeds=len(seeds),
            completed=bool(variant.completed),
            failures=Count(variant.failed_runs, len(runs)),
            stop=Stop(stopped[0].status, stopped[0].error) if stopped else None,
            went_non_finite={
                seed: run.first_bad_step is not None
                for seed, run in runs.items()
                if run.status == "ok" or run.first_bad_step is not None
            },
            final_losses={seed: loss for seed, loss in losses if loss is not None and math.isfinite(loss)},
            emulated=variant.emulated,
            timed=variant.timed,
            log_throughput=Sample.of(logs) if logs else None,
            log_speedups={name: _sample(found) for name, found in speedups.items()},
            speedup=variant.in_slot.speedup,
            is_judged_by_quality=variant.is_judged_by_quality,
        )

    @property
    def non_finite(self) -> Count:
        return Count(sum(self.went_non_finite.values()), len(self.went_non_finite))

    def has(self, check: Check, outcome: str) -> bool:
        return check in self.checks and self.checks[check].outcome == outcome


def _sample(speedup: Speedup) -> Sample:
    """With too few turns, no seed counts towards an interval."""
    found = Sample.of(speedup.logs)
    return found if speedup.enough_turns else Sample(found.mean, None, 0)


@dataclass(frozen=True, slots=True)
class WorkloadSummary:
    entry: WorkloadEntry
    variants: dict[str, VariantSummary]
    """It is empty if no match finished."""
    finished_seeds: int = 0
    device: str | None = None
    reference: str | None = None
    busy: float | None = None
    """The share of the cores that other work took, if that is too much to trust the throughputs."""

    @classmethod
    def of(cls, assessment: Assessment) -> "WorkloadSummary":
        workload = assessment.workload
        variants = {variant.name: VariantSummary.of(variant, assessment) for variant in workload.variants}
        reference = workload.reference.name if workload.reference else None
        return cls(workload.entry, variants, workload.finished_seeds, workload.device, reference, assessment.busy)

    @property
    def name(self) -> str:
        return self.entry.name

    def has(self, check: Check, outcome: str) -> bool:
        return any(variant.has(check, outcome) for variant in self.variants.values())


@dataclass(frozen=True, slots=True, eq=False)
class ResultSummary:
    path: Path
    manifest: Manifest
    created: datetime
    environment: dict[str, str]
    workloads: dict[str, WorkloadSummary]
    damaged: list[str]
    missing: int
    """How many of its matches did not finish."""

    @classmethod
    def read(cls, path: Path, numbers: dict[str, int]) -> "ResultSummary":
        """Results that are compared must share `numbers`, by which their masked secrets are told apart."""
        try:
            return cls._of(Folder(path).read().masked(numbers))
        except (ArithmeticError, ValueError, OSError) as error:
            raise UserError(path, f"the result is damaged: {error}") from None

    @classmethod
    def _of(cls, stored: Stored) -> "ResultSummary":
        manifest, missing = stored.manifest, len(stored.missing)
        workloads = {entry.name: WorkloadSummary(entry, {}) for entry in manifest.workloads}
        for assessment in Assessment.all_of(stored):
            workloads[assessment.workload.name] = WorkloadSummary.of(assessment)
            # A workload and its variants refer to each other, which would keep the records until a full collection.
            vars(assessment.workload).clear()
        created = datetime.fromisoformat(manifest.created)
        created = created.astimezone(UTC) if created.tzinfo else created.replace(tzinfo=UTC)
        return cls(stored.path, manifest, created, environment.of(stored), workloads, stored.damaged, missing)

    @property
    def suite(self) -> str:
        return self.manifest.suite

    @property
    def variants(self) -> list[tuple[str, VariantSummary]]:
        """Each variant that has a run, with its workload's name."""
        return [(name, each) for name, workload in self.workloads.items() for each in workload.variants.values()]

    @property
    def unhealthy(self) -> list[str]:
        return [name for name, workload in self.workloads.items() if workload.has(Check.HEALTH, "failed")]

    @property
    def unknown_checks(self) -> dict[tuple[str, str], list[CheckResult]]:
        return {(workload, each.name): each.unknown for workload, each in self.variants if each.unknown}

    @property
    def is_fully_checked(self) -> bool:
        return not self.missing and not self.unknown_checks
