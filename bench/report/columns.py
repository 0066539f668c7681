"""Every column of a result's CSV files, with its meaning and its place on the page.

The CSV files, the DataFrames, the page's tables and the docs are all made from these lists. Add a new column at the
end of its list, since programs may count on the released order.
"""

from pathlib import Path
from typing import NamedTuple

from bench.analysis import intervals, latency
from bench.analysis.assessment import Assessment
from bench.analysis.checks import CheckResult
from bench.analysis.intervals import Estimate
from bench.analysis.profiles import Profile
from bench.analysis.tables import Column, OnPage, bounds
from bench.analysis.workload import VariantResult, WorkloadResult, device_of, final_loss
from bench.protocol.node import PHASES
from bench.report import exports, formats
from bench.report.words import checks, conditions, findings, notices
from bench.store import records
from bench.store.records import Finding, MatchRecord, Pair, RunRecord, Slot

_MOST_ROOM_BEYOND_A_BAR = 1.5


class SummaryRow(NamedTuple):
    assessment: Assessment
    variant: VariantResult

    @property
    def workload(self) -> WorkloadResult:
        return self.assessment.workload

    @property
    def recommended(self) -> bool:
        return self.assessment.recommended is self.variant


class CheckRow(NamedTuple):
    workload: str
    variant: str
    result: CheckResult
    reason: str


class RunRow(NamedTuple):
    match: MatchRecord
    run: RunRecord
    throughput: float | None

    @property
    def slot(self) -> Slot | None:
        return self.match.slots[0] if self.match.slots else None


class FindingRow(NamedTuple):
    result: Path
    match: MatchRecord
    finding: Finding


class ProfileRow(NamedTuple):
    variant: VariantResult
    profile: Profile
    row: records.ProfileRow


def _fastest(row: SummaryRow) -> float:
    """A bar has room for every interval, unless one is so wide that it would dwarf the bars."""
    speedups = [each.speedup for each in row.workload.variants if each.speedup]
    fastest = max((each.value for each in speedups), default=0)
    return min(max((each.high or each.value for each in speedups), default=0), _MOST_ROOM_BEYOND_A_BAR * fastest)


def _earliest_bad_step(row: SummaryRow) -> int | None:
    return min((run.first_bad_step for run in row.variant.runs if run.first_bad_step is not None), default=None)


def _latency(percentile: int) -> Column[SummaryRow]:
    return Column(
        f"latency_p{percentile}_ms",
        f"For prediction: the time within which {percentile}% of the calls end, under `conditions`. It takes "
        f"{latency.calls_needed(percentile):,} timed calls",
        lambda r: r.variant.latencies_ms.get(percentile),
        page=OnPage("latency", f"{percentile}% within, ms", "throughput"),
    )


def _quality(row: SummaryRow) -> Estimate | None:
    found = row.variant.quality
    return Estimate(found.kept, found.low, found.high) if found else None


SUMMARY: list[Column[SummaryRow]] = [
    Column("workload", "The workload's name, with its values of any swept keys", lambda r: r.workload.name),
    Column("variant", "The variant's name", lambda r: r.variant.name),
    Column("device", "The model of processor or GPU that most of the matches ran on", lambda r: r.workload.device),
    Column("workers", "The number of Horovod ranks", lambda r: r.variant.workers, page=OnPage("scaling", "workers")),
    Column(None, "", lambda r: r.variant.definition["scaling"], page=OnPage("scaling", "scaling", "text")),
    Column(
        "emulated",
        "It ran in float16 on a CPU. Its losses count, but it has no speed-up or rank",
        lambda r: r.variant.emulated,
    ),
    Column("runs", "How many of its seeds have a record", lambda r: len(r.variant.runs)),
    Column(
        "throughput",
        "Samples a second on `device`, under `conditions`. Only a script that was run alone counts its loader",
        lambda r: r.variant.throughput,
        page=OnPage("speed", "samples/s", "throughput", interval=True),
    ),
    Column(
        "speedup",
        "How many times as fast as `reference` it trains, under `conditions`",
        lambda r: r.variant.speedup,
        page=OnPage(
            "speed",
            "speed-up",
            "ratio",
            interval=True,
            bar_up_to=_fastest,
            needed=lambda r: r.variant.paired,
            leads=True,
        ),
    ),
    *bounds("speedup", lambda r: r.variant.speedup),
    Column(
        "final_loss",
        "The mean loss over the last tenth of the steps, averaged over the runs that stayed finite",
        lambda r: intervals.mean(r.variant.finite_losses),
        page=OnPage("loss", "final loss", "measured"),
    ),
    Column(
        "final_loss_std",
        "The standard deviation of those runs' final losses",
        lambda r: intervals.deviation(r.variant.finite_losses),
        page=OnPage("loss", "std. dev.", "rough", soft=True),
    ),
    Column(
        None,
        "",
        lambda r: len(r.variant.finite_losses),
        page=OnPage(
            "loss",
            "finite runs",
            out_of=lambda r: len(r.variant.runs),
            needed=lambda r: 0 < len(r.variant.finite_losses) < len(r.variant.runs),
        ),
    ),
    Column(
        "loss_delta",
        "Its final loss minus the baseline's, paired by seed",
        lambda r: r.variant.loss_delta,
        page=OnPage(
            "loss",
            "difference",
            "signed",
            interval=True,
            alarming=lambda r: r.variant.loss_delta and r.variant.loss_delta.excludes(0),
        ),
    ),
    *bounds("loss_delta", lambda r: r.variant.loss_delta),
    Column(
        "val_accuracy",
        "Accuracy on the test split or the `validation` rows, if the labels are classes; or what a script validated",
        lambda r: r.variant.average("val_accuracy"),
        page=OnPage("loss", "test accuracy", "fine_percent"),
    ),
    Column(
        "nan_runs",
        "How many runs went non-finite",
        lambda r: r.variant.nan_runs,
        page=OnPage(
            "agreement", "non-finite", out_of=lambda r: r.variant.judged_runs, alarming=lambda r: r.variant.nan_runs
        ),
    ),
    Column(
        "nan_rate",
        "`nan_runs` as a share of the runs that either finished or went non-finite",
        lambda r: r.variant.nan_rate,
        page=OnPage("agreement", "rate", "percent", interval=True),
    ),
    *bounds("nan_rate", lambda r: r.variant.nan_rate),
    Column(None, "", _earliest_bad_step, page=OnPage("agreement", "first bad step")),
    Column(
        "failed_runs",
        "How many runs raised, crashed, hung or ran out of memory",
        lambda r: r.variant.failed_runs,
        page=OnPage(
            "agreement",
            "failed",
            out_of=lambda r: len(r.variant.all_runs),
            alarming=lambda r: r.variant.failed_runs,
            needed=lambda r: r.variant.failed_runs,
        ),
    ),
    Column("agreement", "The worst `agreement` over the seeds that were audited", lambda r: r.variant.agreement),
    Column(
        None,
        "",
        lambda r: checks.agreement(r.variant) if r.variant.completed else r.variant.runs[0].status,
        page=OnPage("agreement", "agreement", "text", alarming=lambda r: r.variant.agreement == "differs", leads=True),
    ),
    Column(
        "wrong",
        "The audit found against it. The baseline can be the wrong one. If two variants differ and nothing shows which "
        "is right, the one that is not the baseline is marked",
        lambda r: r.variant.wrong,
    ),
    Column(
        "recommended",
        "It is the first variant that passed, or the fastest of those that are measurably faster than that. Read it "
        "with `state`",
        lambda r: r.recommended,
    ),
    Column(
        "baseline",
        "The variant that most matches compared the others with",
        lambda r: r.workload.baseline and r.workload.baseline.name,
    ),
    Column(
        "reference",
        "The first variant that was timed. Speed-ups are against it",
        lambda r: r.workload.reference and r.workload.reference.name,
    ),
    Column("finite_runs", "How many runs finished and stayed finite", lambda r: len(r.variant.finite_losses)),
    *bounds("throughput", lambda r: r.variant.throughput),
    Column(
        "speedup_over_float32",
        "For half precision that is not emulated: its speed-up over the same mode in float32",
        lambda r: r.variant.speedup_over_float32,
        page=OnPage("speed", "over float32", "ratio", interval=True),
    ),
    *bounds("speedup_over_float32", lambda r: r.variant.speedup_over_float32),
    Column(
        "scaling_efficiency",
        "Its speed-up over the same variant on one worker, divided by `workers`",
        lambda r: r.variant.scaling_efficiency,
        page=OnPage("scaling", "efficiency", "percent", interval=True),
    ),
    *bounds("scaling_efficiency", lambda r: r.variant.scaling_efficiency),
    Column(
        "setup_seconds",
        "The median time of tracing or binding, with the first step",
        lambda r: r.variant.median("setup_seconds"),
        page=OnPage("speed", "setup, s", "rough", needed=lambda r: not r.workload.entry.predicts),
    ),
    Column(
        "payback_steps",
        "After how many steps its speed has made up for a slower setup than the reference's",
        lambda r: r.variant.payback_steps,
        whole=True,
        page=OnPage("speed", "payback, steps"),
    ),
    Column(
        "peak_memory_mb",
        "The median of its processes' peak resident sizes",
        lambda r: r.variant.median("peak_memory_mb"),
        page=OnPage("speed", "peak host MB", "whole"),
    ),
    Column(
        "peak_device_mb",
        "The median of what its runs added to the GPU's memory in use",
        lambda r: r.variant.median("peak_device_mb"),
        page=OnPage("speed", "peak GPU MB", "whole"),
    ),
    Column(
        "note",
        "Why it is unsupported, or was not audited in full",
        lambda r: notices.variant_note(r.assessment, r.variant),
    ),
    Column(
        "val_loss",
        "The mean loss on the held-out rows, in prediction mode",
        lambda r: r.variant.average("val_loss"),
        page=OnPage("loss", "validation loss"),
    ),
    Column(
        "data_wait",
        "The share of a step's wall time spent waiting for data, where a script or a model file has its own loader",
        lambda r: r.variant.data_wait,
        page=OnPage("speed", "data wait", "percent"),
    ),
    Column(
        "end_to_end_throughput",
        "Samples a second with that wait included",
        lambda r: r.variant.end_to_end_throughput,
        page=OnPage("speed", "samples/s, end to end", "throughput"),
    ),
    Column("state", "[What its checks come to](results.md#gates)", lambda r: r.assessment.state(r.variant)),
    Column(
        "val_scores",
        "Every validation score that a script worked out for itself, as a mean over the seeds",
        lambda r: formats.named(r.variant.val_scores),
        page=OnPage("loss", "the script's validation", "text"),
    ),
    Column(
        "conditions",
        "[Where](speed.md#alone-and-in-a-slot) `throughput` and `speedup` were measured: `alone` or `in a slot`",
        lambda r: conditions.of(r.variant),
        page=OnPage("speed", "measured", "text", leads=True),
    ),
    Column(
        "slot_throughput",
        "Samples a second in a slot, without data loading. `compare` and `history` use this",
        lambda r: r.variant.in_slot.throughput,
    ),
    Column("slot_speedup", "The speed-up in a slot, which they use too", lambda r: r.variant.in_slot.speedup),
    *map(_latency, latency.PERCENTILES),
    Column(
        "load_seconds",
        "For prediction: the median time to build or load the model, after its framework has been imported",
        lambda r: r.variant.median("load_seconds"),
        page=OnPage("latency", "loading, s", "rough"),
    ),
    Column(
        "first_call_seconds",
        "For prediction: the median time of the first call, with any tracing or binding",
        lambda r: r.variant.median("first_call_seconds"),
        page=OnPage("latency", "first call, s", "rough"),
    ),
    Column(
        "quality",
        "For prediction in int8 or half precision: the share of float32's score that it keeps, on the held-out rows",
        _quality,
        page=OnPage("loss", "quality kept", "fine_percent", interval=True, alarming=lambda r: r.variant.is_degraded),
    ),
    *bounds("quality", _quality),
    Column(
        "export",
        "The folder, within the result, of its exported model, if that passed",
        lambda r: exports.folders(r.assessment).get(r.variant.name),
    ),
]

CHECKS: list[Column[CheckRow]] = [
    Column("workload", "The workload's name", lambda r: r.workload),
    Column("variant", "The variant's name", lambda r: r.variant),
    Column("check", "One of the [checks](results.md#gates)", lambda r: r.result.check.value),
    Column("outcome", "`passed`, `failed` or `unknown`", lambda r: r.result.outcome),
    Column("reason", "What the outcome rests on, in words", lambda r: r.reason),
]

RUNS: list[Column[RunRow]] = [
    Column("workload", "The workload's name", lambda r: r.match.workload),
    Column("variant", "The variant's name", lambda r: r.run.variant),
    Column("seed", "The seed of its match", lambda r: r.match.seed),
    Column(
        "status",
        "`ok`, `nonfinite`, `error`, `crashed`, `timeout`, `out_of_memory` or `unsupported`",
        lambda r: r.run.status,
    ),
    Column(
        "agreement",
        "`baseline`, [`identical`, `close`, `differs`](method.md#the-audit) or `unchecked`",
        lambda r: r.run.agreement,
    ),
    Column("steps", "How many steps it took", lambda r: r.run.steps),
    Column("throughput", "Training samples a second in its slot, without data loading", lambda r: r.throughput),
    Column(
        "final_loss", "The mean loss over the last tenth of the steps, if it stayed finite", lambda r: final_loss(r.run)
    ),
    Column("val_accuracy", "Accuracy on the held-out rows", lambda r: r.run.val_accuracy),
    Column(
        "first_bad_step", "The first step at which something was non-finite", lambda r: r.run.first_bad_step, whole=True
    ),
    Column(
        "skipped_steps",
        "How many updates AMP's loss scaler skipped",
        lambda r: len(r.run.skipped) if r.run.losses else None,
        whole=True,
    ),
    Column("setup_seconds", "The time of tracing or binding, with the first step", lambda r: r.run.setup_seconds),
    Column("peak_memory_mb", "The peak resident size of its largest process", lambda r: r.run.peak_memory_mb),
    Column("weights_hash", "A digest of the weights that it started from", lambda r: r.run.weights_hash),
    Column("batches_hash", "A digest of all the batches that it trained on", lambda r: r.run.batches_hash),
    Column("device", "The model of processor or GPU", lambda r: device_of(r.match)),
    Column("emulated", "Its 16-bit kernels were imitated on a CPU", lambda r: r.run.emulated),
    Column("node", "The host name of its first slot", lambda r: r.slot and r.slot.node),
    Column("gpu", "The GPU's number on that node", lambda r: r.slot.gpu if r.slot and r.slot.kind == "gpu" else None),
    Column("turns", "How many timed turns it took", lambda r: len(r.run.turns)),
    Column("recovered", "Whether a run that went non-finite was finite again at its end", lambda r: r.run.recovered),
    Column("peak_device_mb", "What it added to the GPU's memory in use", lambda r: r.run.peak_device_mb),
    Column(
        "attempts", "How often its match was started, counting restarts after a lost node", lambda r: r.match.attempts
    ),
    Column("interference", "The share of its pinned cores that other work took", lambda r: r.match.interference),
    Column("signal", "The signal that ended its process", lambda r: r.run.signal),
    Column("error", "Why it failed or is unsupported", lambda r: r.run.error),
    Column(
        "metrics",
        "The last values of the model file's `metrics()`",
        lambda r: formats.named(r.run.metrics),
    ),
    Column("val_loss", "The mean loss on the held-out rows", lambda r: r.run.val_loss),
    Column("data_wait", "The share of its steps' wall time spent waiting for data", lambda r: r.run.data_wait),
    Column("batch_size", "Rows a step, over all workers", lambda r: r.run.batch_size, whole=True),
    Column("computed_on", "Where its weights really were: `cpu` or `gpu`", lambda r: r.run.device),
    Column(
        "settings",
        "What it really trained with: TF32 and the like on a GPU, and how many graphs PyTorch compiled",
        lambda r: ", ".join(map(" ".join, r.run.settings.items())) or None,
    ),
    Column("val_scores", "The script's own last validation scores", lambda r: formats.named(r.run.val_scores)),
]

FINDINGS: list[Column[FindingRow]] = [
    Column("workload", "The workload's name", lambda r: r.match.workload),
    Column("variant", "The variant's name", lambda r: r.finding.variant),
    Column("seed", "The seed of the run", lambda r: r.match.seed),
    Column("cause", "One of the [causes](#causes)", lambda r: r.finding.cause.value),
    Column("step", "The step at which the fault first did harm", lambda r: r.finding.step, whole=True),
    Column(
        "onset_step",
        "The step at which the loss or the weights began to grow",
        lambda r: r.finding.onset_step,
        whole=True,
    ),
    Column("phase", f"The part of the step: {', '.join(f'`{phase}`' for phase in PHASES)}", lambda r: r.finding.phase),
    Column(
        "operator",
        "The operator, optimizer or metric that made the fault, if that is known",
        lambda r: r.finding.operator,
    ),
    Column(
        "layer",
        "That operator's layer. For divergence, the layer whose weights grew first. For a disagreement from tracing, "
        "the layer where it first shows",
        lambda r: r.finding.layer,
    ),
    Column(
        "row",
        "The data row, where only a few rows are to blame. It counts from 0, below any header. For divergence, an "
        "outlier with which it began. For an iterator, the row's place in its epoch",
        lambda r: r.finding.row,
        whole=True,
    ),
    Column("message", "What happened, in words", lambda r: r.finding.message),
    Column("remedy", "What to do about it", lambda r: findings.remedy(r.finding)),
    Column(
        "remedy_tested",
        "Whether replays confirmed the remedy: the fault recurred without it, and with it the run learnt, or "
        "computed what a sound variant does",
        lambda r: bool(r.finding.tested),
    ),
    Column("first_inf_step", "The first step whose loss was infinite", lambda r: r.finding.first_inf_step, whole=True),
    Column("first_nan_step", "The first step whose loss was NaN", lambda r: r.finding.first_nan_step, whole=True),
    Column("parameter", "The parameter that was harmed", lambda r: r.finding.parameter),
    Column(
        "source",
        "The file and line that called the operator, that raised, or that has the fault in the loop",
        lambda r: r.finding.source,
    ),
    Column("rank", "The Horovod rank", lambda r: r.finding.rank, whole=True),
    Column("recovered", "Whether the run was finite again at its end", lambda r: r.finding.recovered),
    Column(
        "command",
        "Runs this variant and seed alone, from any folder. It writes to a temporary folder, unless `--out` is added",
        lambda r: findings.command(r.result, r.match, r.finding),
    ),
    Column(
        "reproducer",
        "The path, within the result, of a [script that shows the fault](findings.md#reproducers)",
        lambda r: findings.reproducer_path(r.finding),
    ),
]

PROFILE: list[Column[ProfileRow]] = [
    Column("workload", "The workload's name", lambda r: r.variant.workload.name),
    Column("variant", "The variant's name", lambda r: r.variant.name),
    Column(
        "operator",
        "The operator. `Python and dispatch` is the rest of an ordinary step. Uneven steps add `Occasional slow steps`",
        lambda r: r.row.operator,
    ),
    Column("layer", "The layer that called it, if that is known", lambda r: r.row.layer),
    Column("phase", "`forward`, `loss`, `backward` or `update`", lambda r: r.row.phase or None),
    Column("ms_per_step", "Milliseconds in a step, over all its calls", lambda r: r.row.ms_per_step),
    Column("share", "As a share of the step", lambda r: r.row.ms_per_step / r.profile.step_ms),
]


class PairRow(NamedTuple):
    workload: str
    variant: str
    pair: Pair


PAIRS: list[Column[PairRow]] = [
    Column("workload", "The workload's name", lambda r: r.workload),
    Column("variant", "The variant's name", lambda r: r.variant),
    Column("parameter", "One of the variant's. Empty if nothing is made from `source`", lambda r: r.pair.parameter),
    Column("source", "The workload's parameters that it is made from, with spaces between", lambda r: r.pair.source),
    Column("transform", "How, as `pairs` takes it. Empty for a plain copy", lambda r: r.pair.transform),
]
