"""A result as pandas tables. A missing value means not measured; a failure is never written as NaN or 0."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.analysis import findings, intervals, notices, verdict
from bench.analysis.intervals import Estimate
from bench.analysis.workload import VariantResult, WorkloadResult, device_of, final_loss
from bench.store.folder import Stored

SUMMARY_COLUMNS = """workload variant device workers emulated runs throughput speedup speedup_low speedup_high
    final_loss final_loss_std loss_delta loss_delta_low loss_delta_high val_accuracy nan_runs nan_rate nan_rate_low
    nan_rate_high failed_runs agreement wrong recommended baseline reference finite_runs throughput_low throughput_high
    speedup_over_float32 speedup_over_float32_low speedup_over_float32_high scaling_efficiency scaling_efficiency_low
    scaling_efficiency_high setup_seconds payback_steps peak_memory_mb peak_device_mb
    note""".split()  # noqa: SIM905
RUNS_COLUMNS = """workload variant seed status agreement steps throughput final_loss val_accuracy first_bad_step
    skipped_steps setup_seconds peak_memory_mb weights_hash batches_hash device emulated node gpu turns recovered
    peak_device_mb attempts interference signal error metrics""".split()  # noqa: SIM905
FINDINGS_COLUMNS = """workload variant seed cause step onset_step phase operator layer row message remedy remedy_tested
    first_inf_step first_nan_step parameter source rank recovered command""".split()  # noqa: SIM905
_WHOLE = """step onset_step row rank first_inf_step first_nan_step first_bad_step payback_steps
    skipped_steps""".split()  # noqa: SIM905


def table(rows: list[dict[str, Any]], columns: list[str]) -> pd.DataFrame:
    """Whole numbers stay whole where some are missing, and a column with no values at all is still numeric."""
    frame = pd.DataFrame(rows, columns=columns)
    whole = {name: "Int64" for name in columns if name in _WHOLE}
    empty = {name: "float64" for name in columns if len(frame) and frame[name].isna().all()}
    return frame.astype(empty | whole)


def spread(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high} if estimate else {}


class Result:
    """What one execution of a suite found."""

    def __init__(self, stored: Stored) -> None:
        self.stored = stored
        self.workloads = WorkloadResult.all_of(stored)

    def __repr__(self) -> str:
        return f"<Result {self.path}: {len(self.stored.matches)} matches>"

    @property
    def path(self) -> Path:
        return self.stored.path

    @property
    def complete(self) -> bool:
        return not self.stored.missing

    @cached_property
    def verdicts(self) -> dict[str, verdict.Verdict]:
        """For each workload, the `recommended` variant, if any, and the `sentence` that says why."""
        return {workload.name: verdict.decide(workload) for workload in self.workloads}

    @cached_property
    def warnings(self) -> list[str]:
        return notices.warnings(self.stored, self.workloads)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row for each workload and variant."""
        return table([self._summary_row(v) for workload in self.workloads for v in workload.variants], SUMMARY_COLUMNS)

    def _summary_row(self, variant: VariantResult) -> dict[str, Any]:
        workload, losses = variant.workload, variant.finite_losses
        mean_loss = intervals.mean(losses)
        return {
            "workload": workload.name,
            "variant": variant.name,
            "device": workload.device,
            "workers": variant.workers,
            "emulated": variant.emulated,
            "runs": len(variant.runs),
            **spread("throughput", variant.throughput),
            **spread("speedup", variant.speedup),
            "final_loss": mean_loss and mean_loss.value,
            "final_loss_std": intervals.deviation(losses),
            "finite_runs": len(losses),
            **spread("loss_delta", variant.loss_delta),
            "val_accuracy": variant.average("val_accuracy"),
            "nan_runs": variant.nan_runs,
            **spread("nan_rate", variant.nan_rate),
            "failed_runs": variant.failed_runs,
            "agreement": variant.agreement,
            "wrong": variant.wrong,
            "recommended": self.verdicts[workload.name].recommended == variant.name,
            "baseline": workload.baseline and workload.baseline.name,
            "reference": workload.reference and workload.reference.name,
            **spread("speedup_over_float32", variant.speedup_over_float32),
            **spread("scaling_efficiency", variant.scaling_efficiency),
            **{field: variant.median(field) for field in ("setup_seconds", "peak_memory_mb", "peak_device_mb")},
            "payback_steps": variant.payback_steps,
            "note": variant.note,
        }

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row for each workload, variant and seed."""
        throughputs = {workload.name: workload.throughputs for workload in self.workloads}
        rows = [
            {
                **run.model_dump(include=set(RUNS_COLUMNS) - {"turns", "metrics"}),
                "workload": match.workload,
                "seed": match.seed,
                "steps": len(run.losses),
                "throughput": throughputs[match.workload].get((run.variant, match.seed)),
                "final_loss": final_loss(run),
                "skipped_steps": len(run.skipped) if run.losses else None,
                "device": device_of(match),
                "node": match.slots[0].node if match.slots else None,
                "gpu": match.slots[0].gpu if match.slots and match.slots[0].kind == "gpu" else None,
                "turns": len(run.turns),
                "attempts": match.attempts,
                "interference": match.interference,
                "metrics": "; ".join(f"{name}={value:.6g}" for name, value in run.metrics.items()) or None,
            }
            for match in self.stored.matches
            for run in match.runs
        ]
        return table(rows, RUNS_COLUMNS)

    @cached_property
    def findings(self) -> pd.DataFrame:
        """One row for each fault of each run."""
        rows = [
            {
                **finding.model_dump(include=set(FINDINGS_COLUMNS)),
                "workload": match.workload,
                "seed": match.seed,
                "remedy": findings.remedy(finding),
                "remedy_tested": bool(finding.tested),
                "command": findings.command(self.path, match, finding),
            }
            for match in self.stored.matches
            for finding in match.findings
        ]
        return table(rows, FINDINGS_COLUMNS)

    @cached_property
    def steps(self) -> pd.DataFrame:
        """One row for each step of each run: its loss as it was, NaN included, and whether AMP skipped its update."""
        runs = [(match, run) for match in self.stored.matches for run in match.runs]
        lengths = [len(run.losses) for _, run in runs]
        keys = pd.DataFrame(
            [(m.workload, run.variant, m.seed) for m, run in runs], columns=["workload", "variant", "seed"]
        )
        frame = keys.loc[keys.index.repeat(lengths)].reset_index(drop=True)
        frame["step"] = np.concatenate([np.arange(0), *map(np.arange, lengths)])
        frame["loss"] = np.concatenate([np.zeros(0), *(run.losses for _, run in runs)])
        skipped = (np.isin(np.arange(len(run.losses)), run.skipped) for _, run in runs)
        frame["skipped"] = np.concatenate([np.zeros(0, bool), *skipped])
        return frame
