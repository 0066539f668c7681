"""The short tables that the terminal and summary.md share."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from bench.analysis import intervals
from bench.analysis.assessment import Assessment
from bench.analysis.checks import Check
from bench.analysis.sweeps import SweepChoice, SweepPoint
from bench.analysis.workload import VariantResult
from bench.report import formats
from bench.report.formats import NOTHING
from bench.report.words import checks, conditions

SPEEDUP = "speed-up (95%)"
TEXT_HEADINGS = ("variant", SPEEDUP, "measured", "checks", *Check)


class Cell(NamedTuple):
    text: str
    alarming: bool = False


class BriefTable(NamedTuple):
    headings: list[str]
    rows: list[list[Cell]]


def of_workload(assessment: Assessment) -> BriefTable:
    return _without_empty_columns([_row(assessment, variant) for variant in assessment.workload.variants])


def of_checks(assessment: Assessment) -> BriefTable:
    """The verdict and the findings give the reasons."""
    rows = []
    for name, results in assessment.checks.items():
        outcomes = {check.value: results[check].outcome if check in results else NOTHING for check in Check}
        cells = {heading: Cell(outcome, outcome == "failed") for heading, outcome in outcomes.items()}
        rows += [{"checks": Cell(name), **cells}] if results else []
    return _without_empty_columns(rows)


def of_sweep(sweep: SweepChoice) -> BriefTable:
    return _without_empty_columns([_point(sweep, point) for point in sweep.points])


def memory_heading(sweep: SweepChoice) -> str:
    variants = (each for point in sweep.points for each in point.workload.variants if each.name == point.variant)
    return "peak GPU MB" if any(variant.median("peak_device_mb") for variant in variants) else "peak host MB"


def _without_empty_columns(rows: Sequence[dict[str, Cell]]) -> BriefTable:
    headings = [heading for heading in rows[0] if any(row[heading].text != NOTHING for row in rows)]
    return BriefTable(headings, [[row[heading] for heading in headings] for row in rows])


def _row(assessment: Assessment, variant: VariantResult) -> dict[str, Cell]:
    workload, loss, finite = variant.workload, intervals.mean(variant.finite_losses), len(variant.finite_losses)
    compared = any(each.paired for each in workload.variants)
    speedup = formats.times(variant.speedup) if variant.speedup and compared else NOTHING
    counted = f" (n={finite})" if 0 < finite < len(variant.runs) else ""
    # There is room for one figure from the held-out rows. A regression has no accuracy.
    accuracy, val_loss = variant.average("val_accuracy"), variant.average("val_loss")
    other_score = dict([*variant.val_scores.items()][:1]) if accuracy is None and val_loss is None else {}
    nans = f"{variant.nan_runs}/{variant.judged_runs}" if variant.judged_runs else NOTHING
    is_wrong = variant.wrong and not assessment.is_a_harmless_change(variant)
    mark = "DIFFERENT" if assessment.is_only_different(variant) else "WRONG"
    loader_matters = (assessment.counts_the_loader or assessment.is_limited_by_the_loader) and variant.speed.data_wait
    return {
        "variant": Cell(variant.name + (" (emulated)" if variant.emulated else "")),
        "samples/s": Cell(formats.throughput(variant.throughput)),
        SPEEDUP: Cell(f"{speedup} {mark}", True) if is_wrong and speedup != NOTHING else Cell(speedup),
        "measured": Cell(conditions.of(variant) or NOTHING),
        **_latencies(variant.latencies_ms),
        "data wait": Cell(formats.percent(variant.data_wait if workload.reference else None, 1)),
        "samples/s with it": Cell(formats.throughput(variant.end_to_end_throughput if loader_matters else None)),
        "final loss": Cell(formats.measured(loss) + counted),
        "accuracy": Cell(formats.percent(accuracy, 1)),
        "kept": Cell(formats.percent(variant.quality.kept if variant.quality else None, 1), variant.is_degraded),
        "val. loss": Cell(formats.number(val_loss if accuracy is None else None)),
        "validation": Cell(formats.named(other_score, 4) or NOTHING),
        "NaN": Cell(nans, bool(variant.nan_runs)),
        "agreement": _agreement(variant, is_wrong and speedup == NOTHING and mark == "WRONG"),
    }


def _latencies(by_percentile: dict[int, float]) -> dict[str, Cell]:
    return {f"p{each}, ms": Cell(formats.measured(by_percentile.get(each), digits=3)) for each in (50, 99)}


def _agreement(variant: VariantResult, needs_a_mark: bool) -> Cell:
    """A wrong variant is marked here if it has no speed-up to carry the mark."""
    failures = Counter(run.status for run in variant.all_runs if run.status not in ("ok", "nonfinite"))
    words = [checks.agreement(variant)] if variant.completed else []
    words += ["WRONG"] if needs_a_mark else []
    words += [f"{number} {status}" for status, number in failures.items()]
    return Cell(", ".join(words), variant.wrong or variant.agreement == "differs" or bool(variant.failed_runs))


def _point(sweep: SweepChoice, point: SweepPoint) -> dict[str, Cell]:
    return {
        sweep.key: Cell(str(point.value)),
        "variant": Cell("out of memory", True) if point.out_of_memory else Cell(point.variant or "none"),
        "samples/s": Cell(formats.throughput(point.throughput)),
        **_latencies(point.latencies_ms),
        memory_heading(sweep): Cell(formats.STYLES["whole"](point.memory_mb)),
        "final loss": Cell(formats.number(point.final_loss)),
    }
