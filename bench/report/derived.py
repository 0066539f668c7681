"""Writes all that is derived from a result's records."""

from collections.abc import Collection
from pathlib import Path

from bench.analysis.checks import ON_REQUEST
from bench.report import exports, patches, result_page, summary, traces
from bench.report.outline import Outline
from bench.report.result import Result
from bench.report.spreadsheet import write_csv
from bench.report.words import findings
from bench.store import ownership
from bench.store.files import write_atomically
from bench.store.folder import Folder


def rebuild(path: Path, asked: Collection[str] = (), threshold: float | None = None) -> Result:
    """`asked` are the checks that a gate asks about. The result remembers those that are made only on request."""
    if requested := [check.value for check in ON_REQUEST if check in asked]:
        Folder(path).request_checks(requested, threshold)
    result = Result(Folder(path).read())
    has_pairs = not result.pairs.empty
    ownership.check_replaceable(result.path, [ownership.CHECKS, *[ownership.PAIRS] * has_pairs], "Move it.")
    for name in ("summary", "checks", "runs", "findings", "profile", *["pairs"] * has_pairs):
        write_csv(getattr(result, name), result.path / f"{name}.csv")
    found = (finding for match in result.stored.all_matches for finding in match.findings)
    for file, script in {findings.reproducer_path(each): each.reproducer for each in found}.items():
        if file and script:
            write_atomically(result.path / file, script)
    for workload in result.workloads:
        traces.write(workload, result.path)
    patches.write(result.assessments, result.path)
    exports.withdraw(result.assessments, result.path)
    outline = Outline(result)
    result_page.write(outline, result.path / "report.html")
    summary.write(outline, result.path / "summary.md")
    return result
