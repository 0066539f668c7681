"""The data behind a page's charts. static/plot.js draws them.

A chart is `{xLabel, yLabel, lines}`, with these options:

- `log`, `fromZero`: how the y axis is scaled. A logarithmic axis has a place for 0 below its least power of ten.
- `inOrder`: a line joins its points in the order given, which need not be that of x.
- `time`: x is in seconds since 1970.
- `xTicks`: the x values to label. With `xLog`, they are placed by their logarithms.
- `markLabel`: what a mark means. `firstGroup`: the seed that is shown at first.

A line is `{name, x, y}`, where `y` holds null for a gap, with these options:

- `stride` and `steps`, in place of `x`: each value is the mean of `stride` steps, and there are `steps` in all.
- `group`: the seed. `notes`: words for each point. `points`: draw every point. `emulated`: label the line so.
- `shown`: each value as the page's table gives it.
- `marks`: the x values to flag as bad. `guide`: it is no measurement, and is drawn in grey.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.analysis.intervals import Estimate
from bench.analysis.sweeps import KEYS, Rival, SweepChoice
from bench.analysis.workload import WorkloadResult
from bench.report import formats
from bench.report.brief_tables import memory_heading

Chart = dict[str, Any]
_Figure = Estimate | float | None
_POINTS_ON_A_PAGE = 400_000


def drawable(value: float | None) -> float | None:
    """Rounded to what a chart shows. None, which is a gap, stands for what no axis could hold."""
    return float(f"{value:.4g}") if value is not None and abs(value) < 1e300 else None


def points_in_a_curve(workloads: Sequence[WorkloadResult]) -> int:
    runs = sum(len(workload.matches) * len(workload.variants) for workload in workloads)
    return max(20, min(100, _POINTS_ON_A_PAGE // max(runs, 1)))


def _thinned(curves: Sequence[Sequence[float]], most: int) -> list[dict[str, Any]]:
    """Each curve as at most `most` points, each the mean of its stretch. A stretch with no finite value is a gap."""
    thinned = {}
    for steps in set(map(len, curves)):
        alike = [index for index, curve in enumerate(curves) if len(curve) == steps]
        values, stride = np.array([curves[index] for index in alike], float), math.ceil(steps / most)
        starts, finite = np.arange(0, steps, stride), np.isfinite(values)
        with np.errstate(invalid="ignore", over="ignore"):
            sums = np.add.reduceat(np.where(finite, values, 0), starts, axis=1)
            means = sums / np.add.reduceat(finite.astype(int), starts, axis=1)
        for index, y in zip(alike, _all_drawable(means), strict=True):
            thinned[index] = {"stride": stride, "steps": steps, "y": y}
    return [thinned[index] for index in range(len(curves))]


def _all_drawable(rows: NDArray[np.float64]) -> list[list[float | None]]:
    """As `drawable`, but many times as fast on the usual sizes, whose powers of ten a float holds exactly."""
    sizes = np.abs(rows)
    if not 1e-15 < sizes.min() <= sizes.max() < 1e4:
        return [list(map(drawable, row)) for row in rows.tolist()]
    scales = 10.0 ** (3 - np.floor(np.log10(sizes)))
    return list((np.rint(rows * scales) / scales).tolist())


def suits_log_scale(lines: Sequence[dict[str, Any]]) -> bool:
    values = [value for line in lines for value in line["y"] if value is not None]
    return bool(values) and min(values) >= 0 and max(values) > 30 * min(filter(None, values), default=math.inf)


def loss_curves(workload: WorkloadResult, most_points: int) -> Chart | None:
    runs = [
        (match.seed, run)
        for variant in workload.variants
        for match, run in zip(workload.matches, variant.runs, strict=True)
        if run.losses
    ]
    lines = [
        {
            "name": run.variant,
            "group": f"seed {seed}",
            **curve,
            **({} if run.first_bad_step is None else {"marks": [run.first_bad_step]}),
            **({"emulated": True} if run.emulated else {}),
        }
        for (seed, run), curve in zip(runs, _thinned([run.losses for _, run in runs], most_points), strict=True)
    ]
    labels = {"xLabel": "step", "yLabel": "loss", "markLabel": "first non-finite step"}
    if not lines:
        return None
    first = next((line for line in lines if "marks" in line), lines[0])["group"]
    return {**labels, "firstGroup": first, "log": suits_log_scale(lines), "lines": lines}


def scaling(workload: WorkloadResult) -> Chart | None:
    """A chart of speed-up against the number of workers. Variants that differ only in `workers` share a line."""
    lines: dict[str, dict[str, Any]] = {}
    for variant in sorted(workload.variants, key=lambda variant: variant.workers):
        if (efficiency := variant.scaling_efficiency) and (single := variant.on_one_worker):
            name = f"{single.name}, {variant.definition['scaling']} scaling"
            line = lines.setdefault(name, {"name": name, "x": [1], "y": [1], "notes": [single.name], "points": True})
            line["x"].append(variant.workers)
            line["y"].append(drawable(efficiency.value * variant.workers))
            line["notes"].append(variant.name)
    if not lines:
        return None
    counts = sorted({x for line in lines.values() for x in line["x"]})
    ideal = {"name": "ideal", "x": counts, "y": counts, "guide": True}
    labels = {"xLabel": "workers", "yLabel": "speed-up"}
    return {**labels, "xTicks": counts, "fromZero": True, "lines": [*lines.values(), ideal]}


def figures(values: Sequence[_Figure], show: Callable[[_Figure], str]) -> dict[str, Any]:
    """A line's values, with their texts."""
    heights = [drawable(each.value if isinstance(each, Estimate) else each) for each in values]
    return {"y": heights, "shown": list(map(show, values))}


def of_sweep(sweep: SweepChoice) -> dict[str, Chart]:
    """The charts by their titles. Each has a line for each variant, with a gap wherever it was ruled out."""
    values = [point.value for point in sweep.points]
    names = dict.fromkeys(each.name for point in sweep.points for each in point.workload.variants)
    axes = {"xLabel": KEYS[sweep.key], "xTicks": values, "xLog": True, "fromZero": True, "markLabel": "out of memory"}
    measures: dict[str, tuple[str, Callable[[Rival], _Figure], str]] = {
        "Throughput": ("samples/s", lambda each: each.throughput, "throughput"),
        "Memory": (memory_heading(sweep), lambda each: each.memory_mb, "whole"),
        "Final loss": ("final loss", lambda each: each.final_loss, "number"),
    }
    found = {}
    for title, (label, measure, style) in measures.items():
        lines = []
        for name in names:
            measured = [measure(point.rivals[name]) if name in point.rivals else None for point in sweep.points]
            marks = [point.value for point in sweep.points if name in point.too_large_for]
            if any(measured):
                lines.append({"name": name, "x": values, "marks": marks, "points": True})
                lines[-1] |= figures(measured, formats.STYLES[style])
        if lines:
            found[title] = {**axes, "yLabel": label, "lines": lines}
    curve = _latency_against_throughput(sweep)
    return found | ({"Latency against throughput": curve} if curve else {})


def _latency_against_throughput(sweep: SweepChoice) -> Chart | None:
    """A point for each swept value. It shows the highest percentile that every point has."""
    timed = defaultdict(list)
    for point in sweep.points:
        for name, rival in point.rivals.items():
            timed[name].append((point.value, rival))
    percentile = min((max(each.latencies_ms, default=0) for line in timed.values() for _, each in line), default=0)
    if not percentile:
        return None
    lines = [
        {
            "name": name,
            "x": [float(f"{each.throughput.value:.3g}") if each.throughput else 0 for _, each in line],
            "notes": [f"{name}, {KEYS[sweep.key]} {value}" for value, _ in line],
            "points": True,
            **figures([each.latencies_ms[percentile] for _, each in line], partial(formats.measured, digits=3)),
        }
        for name, line in timed.items()
    ]
    labels = {"xLabel": "samples/s", "yLabel": f"{percentile}th percentile, ms"}
    return {**labels, "inOrder": True, "log": suits_log_scale(lines), "fromZero": True, "lines": lines}
