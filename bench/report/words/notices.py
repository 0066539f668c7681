"""The warnings about a result, and the notes on each workload."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bench.analysis.assessment import Assessment
from bench.analysis.checks import Check
from bench.analysis.workload import VariantResult, WorkloadResult
from bench.report import formats
from bench.report.words import checks, conditions, prediction, tuning
from bench.store.folder import Stored
from bench.text import count, listing


def warnings(stored: Stored, assessments: Sequence[Assessment]) -> list[str]:
    return list(dict.fromkeys(_warnings(stored, assessments)))


def _warnings(stored: Stored, assessments: Sequence[Assessment]) -> Iterator[str]:
    yield from (f"{damage}." for damage in stored.damaged)
    if missing := len(stored.missing):
        total = sum(len(workload.seeds) for workload in stored.manifest.workloads)
        yield f"Incomplete: {missing} of {count(total, 'match', 'matches')} missing. `matchbench resume` runs the rest."
    if stored.only_timed:
        yield f"The tables include the timings of {len(stored.only_timed):,} of those, which were not audited."
    for slot in (slot for match in (*stored.matches, *stored.alone) for slot in match.slots):
        if slot.gpu_problem:
            yield f"The GPU on {slot.node} was NOT used, and its matches ran on the CPU: {slot.gpu_problem}."
        if slot.shared_cores:
            yield f"A slot on {slot.node} shared its cores with another, which lowers throughput and widens intervals."
        if slot.other_processes:
            yield f"Other processes were on GPU {slot.gpu} of {slot.node}: {listing(slot.other_processes)}."
    if busy := {each.workload.name: each.busy for each in assessments if each.busy}:
        yield (
            f"The machine was too busy to trust the throughputs of {listing(busy, 5)}: other work took up to "
            f"{max(busy.values()):.0%} of their cores. Speed-ups suffer less. Run again when it is idle."
        )
    if noisy := [f"{each.noise:.0%} in {each.workload.name}" for each in assessments if each.noise]:
        yield (
            f"Timing was noisy: a speed-up varied from seed to seed by {listing(noisy, 5)}. No smaller lead was "
            "counted. Use a quieter machine, or more steps and seeds."
        )
    for workload in (each.workload for each in assessments if each.workload.on_other_devices):
        yield (
            f"{workload.name} ran on unlike devices. Its speeds and its verdict are those on {workload.device} "
            "alone; its losses and faults are those of every seed."
        )
    libraries = {"mxnet": "MXNet", "gluoncv": "GluonCV", "torch": "PyTorch", "numpy": "NumPy"}
    builds = {(match.workload, tuple(map(match.versions.get, libraries))) for match in stored.matches}
    if len(builds) > len({match.workload for match in stored.matches}):
        used = (name for key, name in libraries.items() if any(key in match.versions for match in stored.matches))
        yield f"The matches did not all run on the same versions of {listing(used)}."


def variant_note(assessment: Assessment, variant: VariantResult) -> str | None:
    """Why it is unsupported, or was not audited in full; or else a remark on its audit."""
    if unsupported := next((run.error for run in variant.runs if run.status == "unsupported"), None):
        return unsupported
    if remark := next((run.note for run in variant.runs if run.note), None):
        return remark
    agreement = assessment.checks[variant.name].get(Check.AGREEMENT)
    if agreement and (reason := next((run.not_audited for run in variant.runs if run.not_audited), None)):
        return f"It was not audited in full, {checks.because(reason)}."
    return None


def notes(workload: WorkloadResult) -> list[str]:
    """Notes on a workload, such as how its data was read and why some cells of its table are empty."""
    found = [*conditions.explained(workload), *filter(None, [conditions.idle_cores(workload)])]
    found += prediction.notes(workload)
    found += tuning.notes(workload.entry.search) if workload.entry.search else []
    found += [note for match in workload.matches for note in match.notes]
    subjects: dict[str, list[str]] = defaultdict(list)
    for variant in workload.variants:
        for note in dict.fromkeys(_about(variant)):
            subjects[note].append(variant.name)
    found += [f"{listing(names)}: {note}" for note, names in subjects.items()]
    if uneven := [variant for variant in workload.variants if variant.timed and variant.speed.uneven]:
        sizes = listing(f"{variant.speed.unevenness:.1f}x in {variant.name}" for variant in uneven)
        found.append(
            f"Step times are uneven, and the slow steps count. The average step, against a quick one, is {sizes}."
        )
    found += map(_speeds, workload.on_other_devices)
    if workload.baseline and workload.reference and workload.reference is not workload.variants[0]:
        found.append(f"{workload.variants[0].name} was not timed, so speed-ups are against {workload.reference.name}.")
    if repeated := sum(match.attempts > 1 for match in workload.matches):
        found.append(f"{count(repeated, 'match', 'matches')} had to be run again after a node or worker was lost.")
    return list(dict.fromkeys(found))


def _about(variant: VariantResult) -> Iterator[str]:
    """Each follows the variant's name and a colon. What was not checked is in the verdict, and is not repeated."""
    if not variant.applies:
        yield f"unsupported: {variant.runs[0].error}."
    if reason := conditions.why_not_alone(variant):
        yield reason
    if variant.is_weakly_scaled and variant.completed:
        yield "weak scaling trains on larger batches, so its losses are not comparable."
    yield from next(([run.note] for run in variant.runs if run.note), [])
    if (found := variant.paired) and found.with_every_stall:
        yield (
            "step times are uneven, and it is not known whether a few long stalls came from the code or from the "
            f"machine. With them counted, its speed-up is {formats.ratio(found.with_every_stall)}."
        )
    finished = [run for run in variant.runs if run.status == "ok"]
    if skipped := sum(len(run.skipped) for run in finished):
        updates = count(sum(len(run.losses) for run in finished), "update")
        seeds = f" over {len(finished)} seeds" if len(finished) > 1 else ""
        yield f"the loss scaler skipped {skipped:,} of its {updates}{seeds}."
    for run in variant.runs:
        if run.versions:
            yield f"ran with {listing(' '.join(item) for item in run.versions.items())}."


def _speeds(workload: WorkloadResult) -> str:
    """The speeds on a device other than the one that the table shows."""
    figures = [
        f"{variant.name} {formats.throughput(variant.throughput)} samples/s"
        + (f", {formats.times(variant.speedup)}" if variant.speedup else ", emulated" if variant.emulated else "")
        for variant in workload.variants
        if variant.throughput
    ]
    return f"On {workload.device}, in {count(len(workload.matches), 'seed')}: {'; '.join(figures) or 'no turns'}."
