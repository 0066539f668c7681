"""How much of float32's score a variant keeps, from the two sides' scores on the same rows."""

import math

import numpy as np

from bench.protocol.arrays import Array
from bench.protocol.learning import LEARNT, is_lower
from bench.protocol.prediction import Measure, RowScores
from bench.store.records import Quality

FEWEST_ROWS = 30
"""With fewer, the mean of the rows is too far from normal for the interval."""
_NORMAL_QUANTILE = 1.96


def beats_a_constant(measure: Measure, scores: RowScores) -> bool:
    """A model that does not has learnt too little to lose."""
    errors = [1 - each if measure == "accuracy" else each for each in (scores.own, scores.of_the_constant)]
    return is_lower(float(errors[0].mean()), float(errors[1].mean()), by=LEARNT)


def of(measure: Measure, own: Array, float32s: Array) -> Quality:
    """The interval is that of a ratio of two paired means, by the delta method. The longer side is cut to the other."""
    rows = min(len(own), len(float32s))
    own, float32s = np.nan_to_num(own[:rows], nan=math.inf, posinf=math.inf), float32s[:rows]
    facts = {"measure": measure, "rows": rows, "score": float(own.mean()), "of_float32": float(float32s.mean())}
    above, below = (own, float32s) if measure == "accuracy" else (float32s, own)
    if not 0 < below.mean() < math.inf:
        kept = float(not below.any())
        return Quality(**facts, kept=kept, low=kept, high=kept)  # type: ignore[arg-type]
    kept = float(above.mean() / below.mean())
    # A few rows that all agree do not show that every row would. So, as in Bonett and Price's interval for paired
    # proportions, one row is added that only each side gets right.
    added = 2 * (measure == "accuracy" and bool(np.isin(above, (0, 1)).all()))
    half = _NORMAL_QUANTILE * math.sqrt(np.square(above - kept * below).sum() + added) / below.sum()
    return Quality(**facts, kept=kept, low=max(kept - half, 0), high=kept + half)  # type: ignore[arg-type]
