"""report.html."""

from collections import ChainMap, defaultdict
from collections.abc import Sequence
from pathlib import Path

from bench.analysis.workload import WorkloadResult
from bench.report import brief_tables, charts, exports, links, page_tables, patches, profile_bars, traces
from bench.report.outline import Outline
from bench.report.pages import write_page
from bench.report.result import Result
from bench.report.styles import styles
from bench.report.words import findings, tuning
from bench.store.records import MatchRecord


def write(outline: Outline, path: Path) -> None:
    result = outline.result
    stored, most_points = result.stored, charts.points_in_a_curve(result.workloads)
    slots = [slot for match in stored.matches for slot in match.slots]
    rows = defaultdict(list)
    for row in result.summary_rows:
        rows[row.workload.name].append(row)
    write_page(
        "report.html",
        path,
        outline=outline,
        result=result,
        manifest=stored.manifest,
        rows=rows,
        variants_of={entry.name: list(entry.variants) for entry in stored.manifest.workloads},
        styles=styles(name for entry in stored.manifest.workloads for name in entry.variants),
        heat_maps=_heat_maps(result),
        devices=sorted({(slot.node, slot.device, slot.driver or "") for slot in slots}),
        timed_with=_timed_with(stored.matches),
        versions=stored.manifest.versions | dict(ChainMap(*(match.versions for match in stored.matches))),
        loss_curves=lambda workload: charts.loss_curves(workload, most_points),
        reproducer_command=lambda group: findings.reproducer_command(result.path, group),
        related=links.related(result.path),
        brief_tables=brief_tables,
        charts=charts,
        exports=exports,
        page_tables=page_tables,
        profile_bars=profile_bars,
        patches=patches,
        traces=traces,
        tuning=tuning,
    )


def _timed_with(matches: Sequence[MatchRecord]) -> dict[str, list[str]]:
    """The variants that trained on a GPU, by their settings. An older result has only those of its slots."""
    variants: dict[str, dict[str, None]] = defaultdict(dict)
    for match in (match for match in matches if match.slots and match.slots[0].gpu_settings):
        for run in (run for run in match.runs if run.steps):
            usual = match.slots[0].gpu_settings
            variants[", ".join(f"{name} {run.settings.get(name, usual[name])}" for name in usual)][run.variant] = None
    return {settings: list(names) for settings, names in variants.items()}


def _heat_maps(result: Result) -> dict[str, list[WorkloadResult]]:
    """The points of each sweep in which some run went non-finite."""
    families = defaultdict(list)
    for workload in result.workloads:
        if workload.entry.point:
            families[workload.entry.family].append(workload)
    return {
        family: members
        for family, members in families.items()
        if any(variant.nan_runs for member in members for variant in member.variants)
    }
