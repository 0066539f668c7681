"""Whether two variants' tensors agree.

A gap is the Euclidean norm of the difference between two tensors. They agree if the gap is under a floor, which has a
relative and an absolute part and is set by the coarser of the two dtypes. They also agree if the gap is under a
multiple of the baseline's rounding error. That error is measured only when a gap is over the floor.

It is measured by moving the baseline's weights slightly each way, since rounding can tip a unit over a ReLU's edge,
which float64 alone may not show.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bench.diagnosis.wording import layer_of
from bench.protocol.arrays import Array, Arrays, norm
from bench.protocol.evidence import Tensors
from bench.protocol.spec import RunSpec

PHASES = {
    "outputs": "forward",
    "loss": "loss",
    "gradients": "backward",
    "statistics": "state",
    "updated": "update",
    "prediction": "predict",
}
Yardstick = dict[tuple[str, str], float]
"""How far rounding alone can move each tensor, by its field and its name."""


@dataclass(frozen=True)
class Precision:
    relative: float
    absolute: float
    """A share of the typical value across all the tensors of one kind, such as all the gradients."""
    unit: float
    """One unit in the last place."""
    nudge: float
    """How far weights are moved, relatively, to see what rounding can do."""


FLOAT32 = Precision(relative=1e-4, absolute=1e-5, unit=2.0**-23, nudge=2.0**-17)
FLOAT16 = Precision(relative=2e-2, absolute=5e-3, unit=2.0**-10, nudge=2.0**-9)
# TF32 rounds the operands of a product as float16 does, but adds them up and stores them in float32.
TF32 = Precision(relative=5e-3, absolute=1e-3, unit=2.0**-10, nudge=2.0**-10)
BFLOAT16 = Precision(relative=5e-2, absolute=2e-2, unit=2.0**-7, nudge=2.0**-7)
ROUNDING_MARGIN = 4


def coarsest(specs: Sequence[RunSpec], as_trained: bool) -> Precision:
    """The coarsest precision among the runs.

    `as_trained` means that they have the settings of the timed runs, which allow TF32, and not those of the audit.
    """
    if any(spec.variant.bfloat16 for spec in specs):
        return BFLOAT16
    if any(spec.half for spec in specs):
        return FLOAT16
    return TF32 if as_trained and any(spec.may_use_tf32 for spec in specs) else FLOAT32


@dataclass(frozen=True)
class Gap:
    field: str
    name: str
    size: float
    relative: float

    @property
    def phase(self) -> str:
        return PHASES[self.field]


def distance(a: Array, b: Array) -> float:
    """Equal infinities and NaNs, such as those of a mask, are no distance apart."""
    if a.shape != b.shape:
        return float("inf")
    with np.errstate(invalid="ignore", over="ignore"):
        difference = np.asarray(np.subtract(a, b, dtype=np.float64))
        if not np.isfinite(size := norm(difference)):
            size = norm(np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, difference))
    return size if np.isfinite(size) else float("inf")


def magnitude(array: Array) -> float:
    return whole if np.isfinite(whole := norm(array)) else norm(array[np.isfinite(array)])


def is_finite(tensors: Tensors) -> bool:
    kinds = (tensors.loss, tensors.gradients, tensors.statistics, tensors.updated)
    return all(np.isfinite(array).all() for arrays in kinds for array in arrays.values())


def _pairs(reference: Tensors, other: Tensors, field: str) -> Iterator[tuple[str, Array, Array]]:
    expected: Arrays = getattr(reference, field)
    actual: Arrays = getattr(other, field)
    if not expected or not actual:
        return
    for name in dict.fromkeys([*expected, *actual]):
        if name in expected and name in actual:
            pair = expected[name], actual[name]
            if field == "loss" and min(loss.ndim for loss in pair) == 0:  # One side gives only the batch's mean.
                pair = np.atleast_1d(pair[0].mean()), np.atleast_1d(pair[1].mean())
            yield name, *pair
        elif field in ("outputs", "prediction", "gradients"):
            # A graph has no gradient at all for a parameter that it does not use.
            present = expected.get(name, actual.get(name))
            assert present is not None
            yield name, expected.get(name, np.zeros_like(present)), actual.get(name, np.zeros_like(present))


def identical(reference: Tensors, other: Tensors) -> bool:
    pairs = (pair for field in PHASES for pair in _pairs(reference, other, field))
    # Allowing for NaN copies both arrays, so that is tried second.
    return all(np.array_equal(a, b) or np.array_equal(a, b, equal_nan=True) for _, a, b in pairs)


def gaps(
    reference: Tensors,
    other: Tensors,
    before: Arrays,
    precision: Precision,
    rounding: Callable[[], Yardstick] = dict,
) -> list[Gap]:
    """The tensors that disagree in the first phase in which any does, the worst first."""
    for field in PHASES:
        pairs = list(_pairs(reference, other, field))
        if all(np.array_equal(a, b) for _, a, b in pairs):
            continue
        # An update is judged by how far it moves the weight, or a wrong one would hide behind the weight's size.
        scales = [distance(a, before[name]) if field == "updated" else magnitude(a) for name, a, _ in pairs]
        typical = np.linalg.norm(scales) / np.sqrt(sum(a.size for _, a, _ in pairs))
        # If a later layer undoes a BatchNorm's scale, the gradient of gamma is a sum whose terms cancel, and only their
        # rounding error is left. The gradient of beta sums terms of the same size, so the two are judged on one scale.
        scale_groups = defaultdict(list)
        for (name, a, _), scale in zip(pairs, scales, strict=True):
            scale_groups[_scale_group(field, name, a)].append((name, scale))
        found = []
        for (name, a, b), scale in zip(pairs, scales, strict=True):
            size, alike = distance(a, b), scale_groups[_scale_group(field, name, a)]
            if precision is not FLOAT32 and np.isinf(size) and (np.isnan(a) | np.isposinf(a)).any():
                # The reference overflows too, as an untrained detector's boxes do. 16 bits only overflow sooner.
                continue
            floor = precision.relative * max(each for _, each in alike) + precision.absolute * typical * np.sqrt(a.size)
            if field == "gradients" and scale < precision.absolute * (usual := typical * np.sqrt(a.size)):
                # The true gradient of a bias before BatchNorm is 0. What is computed is all rounding error, which is
                # larger in a coarser dtype.
                floor = max(floor, min(usual, scale * precision.unit / FLOAT32.unit))
            if field == "updated":
                floor += 2 * precision.unit * magnitude(a)
            if size > floor and size > ROUNDING_MARGIN * max(rounding().get((field, each), 0) for each, _ in alike):
                found.append(Gap(field, name, size, size / scale if scale else float("inf")))
        if found:
            return sorted(found, key=lambda gap: -gap.relative)
    return []


def _scale_group(field: str, name: str, array: Array) -> object:
    """Tensors with the same key are judged on one scale. Only the gradients of a gamma and its beta share a key."""
    return (layer_of(name), array.shape) if field == "gradients" and name.endswith(("gamma", "beta")) else name


def nudged(weights: Arrays, precision: Precision) -> list[Arrays]:
    """The weights moved a little each way along one random direction.

    A unit that rounding could tip over a ReLU's or a max's edge tips in one of the two, so its effect is measured.
    """
    rng = np.random.default_rng(0)
    moves = {name: precision.nudge * rng.choice([-1, 1], array.shape) * array for name, array in weights.items()}
    return [{name: (w + sign * moves[name]).astype(w.dtype) for name, w in weights.items()} for sign in (1, -1)]


def yardstick(reference: Tensors, alternatives: Sequence[Tensors]) -> Yardstick:
    """For each tensor, the farthest that any equally valid evaluation lies from the reference.

    The distance is infinite for a tensor that is about to overflow, so no gap in that tensor counts.
    """
    farthest: Yardstick = {}
    for other in alternatives:
        for field in PHASES:
            for name, a, b in _pairs(reference, other, field):
                farthest[field, name] = max(distance(a, b), farthest.get((field, name), 0))
    return farthest
