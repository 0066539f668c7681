"""Percentiles of the time that a single prediction takes."""

import math
from collections.abc import Iterable

import numpy as np

from bench.store.records import FAILED, RunRecord

PERCENTILES = (50, 90, 99)
# A percentile that rests on fewer calls above it is mostly the luck of those calls.
_CALLS_ABOVE = 10


def calls_needed(percentile: int) -> int:
    return math.ceil(_CALLS_ABOVE * 100 / (100 - percentile))


def percentiles_ms(runs: Iterable[RunRecord]) -> dict[int, float]:
    """Over the timed calls of all the runs together. A percentile is missing if those are too few for it."""
    timed = [run.prediction for run in runs if run.prediction and run.status not in FAILED and not run.emulated]
    calls = [ms for prediction in timed for ms in prediction.latencies_ms]
    return {each: float(np.percentile(calls, each)) for each in PERCENTILES if len(calls) >= calls_needed(each)}
