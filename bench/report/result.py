"""A result as pandas tables. A missing value means not measured; a failure is never written as NaN or 0."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bench.analysis import sweeps
from bench.analysis.assessment import Assessment
from bench.analysis.checks import Check, CheckResult
from bench.analysis.tables import table_of
from bench.report import columns
from bench.report.words import checks, findings, notices, verdict
from bench.report.words.sweeps import Sweep
from bench.store.folder import Stored
from bench.store.reasons import Reason, Why


class Result:
    """What one execution of a suite found. Its secrets are masked."""

    def __init__(self, stored: Stored) -> None:
        self.stored = stored.masked()
        self.assessments = Assessment.all_of(self.stored)
        self.workloads = [each.workload for each in self.assessments]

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
        """For each workload: its `standing`, the `recommended` variant, if any, and the `sentence` that says why."""
        return {each.workload.name: verdict.of(each) for each in self.assessments}

    @cached_property
    def warnings(self) -> list[str]:
        return notices.warnings(self.stored, self.assessments)

    @cached_property
    def finding_groups(self) -> list[findings.FindingGroup]:
        return findings.grouped(self.stored)

    @cached_property
    def summary_rows(self) -> list[columns.SummaryRow]:
        return [columns.SummaryRow(each, variant) for each in self.assessments for variant in each.workload.variants]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row for each workload and variant."""
        return table_of(columns.SUMMARY, self.summary_rows)

    @cached_property
    def check_rows(self) -> list[columns.CheckRow]:
        rows = [
            columns.CheckRow(row.workload.name, row.variant.name, result, checks.reason(row.variant, result))
            for row in self.summary_rows
            for result in row.assessment.checks[row.variant.name].values()
        ]
        missing = Reason(why=Why.SEEDS_MISSING)
        unknown, ran = CheckResult(Check.COMPLETION, "unknown", missing), {each.name for each in self.workloads}
        return rows + [
            columns.CheckRow(entry.name, variant, unknown, checks.not_known(missing))
            for entry in self.stored.manifest.workloads
            if entry.name not in ran
            for variant in entry.variants
        ]

    @cached_property
    def checks(self) -> pd.DataFrame:
        """One row for each check of each variant: whether it passed, failed or is unknown, and why."""
        return table_of(columns.CHECKS, self.check_rows)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row for each workload, variant and seed."""
        throughputs = {workload.name: workload.throughputs for workload in self.workloads}
        rows = (
            columns.RunRow(match, run, throughputs[match.workload].get((run.variant, match.seed)))
            for match in self.stored.all_matches
            for run in match.runs
        )
        return table_of(columns.RUNS, rows)

    @cached_property
    def findings(self) -> pd.DataFrame:
        """One row for each fault of each run."""
        rows = (
            columns.FindingRow(self.path, match, found) for match in self.stored.all_matches for found in match.findings
        )
        return table_of(columns.FINDINGS, rows)

    @cached_property
    def profile(self) -> pd.DataFrame:
        """Where each variant's step spends its time: a row for each operator, layer and phase."""
        rows = (
            columns.ProfileRow(variant, variant.profile, row)
            for workload in self.workloads
            for variant in workload.variants
            if variant.profile
            for row in variant.profile.rows
        )
        return table_of(columns.PROFILE, rows)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """For each variant that runs other code: how each of its parameters is made from the workload's."""
        runs = [(match.workload, run) for match in self.stored.matches for run in match.runs]
        rows = (columns.PairRow(workload, run.variant, pair) for workload, run in runs for pair in run.pairs or ())
        return table_of(columns.PAIRS, rows)

    @cached_property
    def sweeps(self) -> list[Sweep]:
        """Each sweep over the batch size or the cores of a slot, with its `recommended` value and a `sentence`."""
        return [Sweep(each.name, each.key, each.points) for each in sweeps.of(self.assessments)]

    @cached_property
    def steps(self) -> pd.DataFrame:
        """One row for each step of each run: its loss as it was, NaN included, and whether AMP skipped its update."""
        runs = [(match, run) for match in self.stored.all_matches for run in match.runs]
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
