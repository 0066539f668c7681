"""Judges what was seen of the loop around a step. Each rule here must hold of any training.

A pattern that may be meant, such as a gradient that is scaled by the batch size, is reported only if mending it in a
further run helps. Where no mend can be judged, the harm must show by itself.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from bench.causes import Cause
from bench.protocol.arrays import Array
from bench.protocol.health import FEWEST_ROWS
from bench.protocol.learning import LEARNT, Learning, is_lower
from bench.protocol.loop import LoopRecord, Mend, Oddity

STOP_LEARNING = (Cause.BAD_UPDATE, Cause.BAD_SCHEDULE, Cause.BAD_INPUT)
"""A fault of one of these causes explains a model that does not learn, or that diverges."""
# A schedule that ends at a hundredth of its rate is ordinary. One that is there for most of the run is not.
_COLLAPSED = 1 / 50
# A mend must take this much off the loss. Any change of rate or order moves it by less.
_CLEAR_GAIN = 0.25
# An accuracy within this of the commonest class's share is that of a constant guess.
_CHANCE, _PREVAILING = 0.05, 0.6
# Inputs that are this far from the training's are no other sample of the same data.
_BEYOND_DOUBT = 10


def oddities(record: LoopRecord, steps: int) -> list[Oddity]:
    """`steps` are those that were trained before any epoch was cut short."""
    found = [*record.oddities, *_rates(record, steps), *_order(record, steps)]
    kinds = {oddity.kind for oddity in found}
    # Where one explains another, only the root is kept.
    explained = {"repeated_set_up"} if "lost_state" in kinds else set()
    explained |= {"never_updated"} if kinds & {"zero_rate", "cleared_gradient"} else set()
    explained |= {"left_out"} if "never_updated" in kinds else set()
    explained |= {"gradient_scale"} if kinds & {"lost_gradient", "leftover_gradient"} else set()
    return [oddity for oddity in found if oddity.kind not in explained]


def _rates(record: LoopRecord, steps: int) -> Iterator[Oddity]:
    rates, source = record.rates, record.rate_source
    if (step := next((step for step, rate in enumerate(rates) if rate < 0), None)) is not None:
        yield Oddity("negative_rate", source, step if step < steps else None, {"rate": rates[step]})
    elif len(rates) > 1 and not any(rates):
        yield Oddity("zero_rate", source)
    elif rates := rates[:steps]:
        peak = int(np.argmax(rates))
        low = [step for step in range(peak, len(rates)) if rates[step] <= _COLLAPSED * rates[peak]]
        if 2 * len(low) > len(rates) and rates[peak]:
            facts: dict[str, float | str] = {"highest": rates[peak], "rate": rates[low[0]], "last": rates[-1]}
            yield Oddity("collapsed_rate", source, low[0], facts, Mend("keep_rate"))


def _purity(labels: Array) -> float:
    """The chance that two of the labels are equal."""
    counts = np.unique(labels, return_counts=True)[1]
    return float((counts * (counts - 1)).sum() / max(labels.size * (labels.size - 1), 1))


def _order(record: LoopRecord, steps: int) -> Iterator[Oddity]:
    stretches: list[Array] = []
    for labels in record.labels[:steps]:
        if stretches and stretches[-1].size < FEWEST_ROWS:
            labels = np.concatenate([stretches.pop(), labels])
        stretches.append(labels)
    if len(stretches) < 4:
        return
    within, overall = float(np.mean([*map(_purity, stretches)])), _purity(np.concatenate(stretches))
    # An epoch may be so long that the run sees only its first class.
    if within >= (1 + overall) / 2:
        mend = Mend("shuffle") if record.can_shuffle else None
        yield Oddity("sorted_rows", record.loader_source, None, {"within": within, "overall": overall}, mend)


def of_printed_scores(
    scores: Mapping[str, Sequence[float]], learning: Learning | None, labels: Sequence[Array]
) -> Iterator[Oddity]:
    """For scores that a script works out by hand. A small validation set may well give one good score throughout."""
    has_learnt = learning and learning.constant and is_lower(learning.last, learning.constant, 2 * _CLEAR_GAIN)
    for name, values in scores.items():
        if len(values) > 1 and not any(map(math.isfinite, values[1:])):
            yield Oddity("printed_not_finite", facts={"metric": name})
        is_stuck = len(values) > 2 and len(set(values)) == 1 and "acc" in name.lower()
        if has_learnt and is_stuck and _is_a_guess(values[0] / 100 if values[0] > 1 else values[0], labels):
            yield Oddity("printed_stuck", facts={"metric": name, "value": values[0], "times": len(values)})


def is_beyond_doubt(oddity: Oddity, learning: Learning | None, latest_loss: float) -> bool:
    """For a pattern that may be meant, and whose mend could not be judged: whether its harm shows by itself.

    `latest_loss` is that of the last few steps, as they trained.
    """
    if oddity.kind == "inputs_differ":
        ratio = float(oddity.facts["ratio"])
        return max(float(oddity.facts["shift"]), ratio, 1 / ratio) > _BEYOND_DOUBT
    # The model fits the rows that it has just seen, and has forgotten the rest.
    return oddity.kind == "sorted_rows" and bool(learning and is_lower(latest_loss, learning.last, 2 * _CLEAR_GAIN))


def helps(mended: float, unmended: float, first: float) -> bool:
    """Whether one loss or error is clearly lower than another. `first` is its size before any training."""
    matters = not math.isfinite(unmended) or unmended - mended > LEARNT / 2 * abs(first)
    return is_lower(mended, unmended, _CLEAR_GAIN) and matters


def is_still_falling(losses: Sequence[float]) -> bool:
    """Then the training was only too short."""
    _, second, _, last = (float(np.median(quarter)) for quarter in np.array_split(losses, 4))
    return is_lower(last, second, LEARNT)


def guesses_on_held_out_rows(learning: Learning, accuracy: float | None, labels: Sequence[Array]) -> bool:
    """Whether all that the model has gained on a constant guess is a little memory of its own rows."""
    is_little = learning.constant is not None and not is_lower(learning.last, learning.constant, LEARNT)
    return is_little and accuracy is not None and _is_a_guess(accuracy, labels)


def _is_a_guess(accuracy: float, labels: Sequence[Array]) -> bool:
    counts = Counter(np.concatenate(labels).tolist() if labels else [0])
    commonest = max(counts.values()) / counts.total()
    # Where one class prevails, even a good model's accuracy is hardly above that class's share.
    return commonest < _PREVAILING and accuracy < commonest + _CHANCE
