"""index.html and history.csv."""

import math
import statistics
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

from bench.analysis.changes import Measure
from bench.analysis.history import Event, History, TrendPoint
from bench.analysis.intervals import Estimate
from bench.analysis.tables import spread, table
from bench.report import formats, links
from bench.report.charts import Chart, figures
from bench.report.pages import write_page
from bench.report.spreadsheet import write_csv
from bench.report.styles import styles
from bench.report.words import changes, comparison
from bench.report.words import history as words
from bench.store import ownership, standing

COLUMNS = """result created suite workload variant fingerprint device emulated runs reference speedup speedup_low
    speedup_high throughput final_loss nan_runs failed_runs agreement state began environment_changes compared_with
    outcome""".split()  # noqa: SIM905
_MOST_DOTS = 60
_CHARTED = {"speed-up": Measure.SPEEDUP, "samples/s": Measure.THROUGHPUT}
_EventsAt = dict[tuple[Path, str, str], list[Event]]


def write(history: History) -> None:
    ownership.check_replaceable(history.root, ownership.HISTORY, "Move it, or keep the results in another folder.")
    events: _EventsAt = defaultdict(list)
    for event in history.events:
        for variant in [event.change.variant] if event.change else event.result.workloads[event.workload].variants:
            events[event.result.path, event.workload, variant].append(event)
    _csv(history, events, history.root / "history.csv")
    write_page(
        "history.html",
        history.root / "index.html",
        history=history,
        words=words,
        changes=changes,
        rule=comparison.rule(history.threshold, history.gate_throughput),
        figures=_figures,
        measured=formats.measured,
        charts=_charts(history, events),
        styles=styles(
            name for result in history.results for each in result.manifest.workloads for name in each.variants
        ),
        link=cache(lambda path: links.to_page(path, history.root)),
        standing=standing.of,
        gated=any(standing.of(each.path) or (each.path / "compare.html").is_file() for each in history.results),
    )
    for result in history.results:
        links.refresh_related(result.path)


def _figures(point: TrendPoint) -> dict[str, float | None]:
    variant = point.variant
    return {
        "throughput": math.exp(variant.log_throughput.mean) if variant.log_throughput else None,
        "final_loss": statistics.fmean(variant.final_losses.values()) if variant.final_losses else None,
    }


def _row(history: History, point: TrendPoint, events: list[Event]) -> dict[str, Any]:
    result, workload, variant = point
    differences = dict.fromkeys(changes.difference(each) for event in events for each in event.differences)
    old = history.compared_with.get(result.path)
    return {
        "result": result.path.name,
        "created": result.created.isoformat(timespec="seconds"),
        "suite": result.suite,
        "workload": workload.name,
        "variant": variant.name,
        "fingerprint": workload.entry.fingerprint,
        "device": workload.device,
        "emulated": variant.emulated,
        "runs": variant.seeds,
        "reference": workload.reference,
        **spread("speedup", variant.speedup),
        **_figures(point),
        "nan_runs": variant.non_finite.runs,
        "failed_runs": variant.failures.runs,
        "agreement": variant.agreement,
        "state": words.state(variant),
        "began": "; ".join(map(words.describe, events)),
        "environment_changes": "; ".join(differences),
        "compared_with": old.path.name if old else None,
        "outcome": history.outcomes.get(point.key),
    }


def _csv(history: History, events: _EventsAt, path: Path) -> None:
    points = sorted((p for trend in history.trends.values() for p in trend), key=lambda point: point.result.created)
    write_csv(table([_row(history, point, events.get(point.key, [])) for point in points], COLUMNS), path)


def _charts(history: History, events: _EventsAt) -> dict[str, dict[str, Chart]]:
    """For each workload, a chart of each measure. One result alone is no trend, and gets none."""
    charts: dict[str, dict[str, Chart]] = defaultdict(dict)
    trending = {(suite, workload) for (suite, workload, _), trend in history.trends.items() if len(trend) > 1}
    for (suite, workload, variant), trend in history.trends.items():
        for label, measure in _CHARTED.items() if (suite, workload) in trending else ():
            line: dict[str, Any] = {
                "name": variant,
                **_line(trend, measure, events),
                "points": len(trend) <= _MOST_DOTS,
                "emulated": any(point.variant.emulated for point in trend),
            }
            if any(line["y"]):
                empty = {"xLabel": "UTC", "yLabel": label, "markLabel": "clear change", "time": True, "fromZero": True}
                chart = charts[words.prefix(history, suite) + workload].setdefault(label, {**empty, "lines": []})
                chart["lines"].append(line)
    return charts


def _line(trend: list[TrendPoint], measure: Measure, events: _EventsAt) -> dict[str, list[Any]]:
    values: dict[float, Estimate | float | None] = {}
    marks = []
    for point in trend:
        time, began = round(point.result.created.timestamp(), 3), events.get(point.key, [])
        if values and any(not event.change for event in began):
            values.setdefault((next(reversed(values)) + time) / 2, None)
        if any(event.change and event.change.measure is measure for event in began):
            marks.append(time)
        values[time] = point.variant.speedup if measure is Measure.SPEEDUP else _figures(point)["throughput"]
    show = formats.ratio if measure is Measure.SPEEDUP else formats.throughput
    return {"x": list(values), **figures(list(values.values()), show), "marks": marks}
