"""What the verdict and the notes say of predictions: their latency, their quality, and where their files are."""

from collections.abc import Iterator

from bench.analysis import latency
from bench.analysis.assessment import Assessment
from bench.analysis.workload import VariantResult, WorkloadResult
from bench.diagnosis.predictions import kept, scores
from bench.protocol.prediction import LOADER
from bench.report import exports, formats
from bench.text import listing


def quality(variant: VariantResult) -> str:
    found, least = variant.quality, variant.workload.entry.min_quality or 0
    return f"It keeps {kept(found)}, and must keep {least * 100:g}%: {scores(found)}." if found else ""


def remarks(assessment: Assessment) -> Iterator[str]:
    """On the recommended variant."""
    if not (best := assessment.recommended):
        return
    times = {each: formats.milliseconds(ms, digits=3) for each, ms in best.latencies_ms.items()}
    if times:
        tail = f", and {max(times)}% within {times[max(times)]}" if len(times) > 1 else ""
        yield f"Half of its calls end within {times[50]}{tail}."
    if (limit := best.workload.entry.max_latency_ms) and 99 not in times:
        yield f"There were too few calls to tell whether 99% end within {limit:g} ms."
    elif limit and best.latencies_ms[99] > limit:
        yield f"That is over the limit of {limit:g} ms."
    if best.quality:
        yield f"It keeps {kept(best.quality)}."


def how_to_get(assessment: Assessment) -> str | None:
    folders, best = exports.folders(assessment), assessment.recommended
    if best and best.name in folders:
        return f"Get {best.name} from the result's `{folders[best.name]}`, where `{LOADER}` has the lines that load it."
    return (
        f"The result's `exports` has the files of {listing(folders)}, and the lines that load them."
        if folders
        else None
    )


def notes(workload: WorkloadResult) -> Iterator[str]:
    timed = [each for each in workload.variants if each.timed and workload.entry.predicts]
    if lacking := [each for each in latency.PERCENTILES if any(each not in variant.latencies_ms for variant in timed)]:
        needed = latency.calls_needed(lacking[0])
        yield f"The {lacking[0]}th percentile takes {needed:,} timed calls in all. More steps or seeds would give it."
