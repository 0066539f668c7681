"""Whether two frameworks' arrays hold the same values, though their axes may be in another order."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from bench.protocol.arrays import Array, norm
from bench.protocol.weight_map import squeezed

ROUNDING = 1e-4
"""The share of its size by which one layer's result may be off, given the same input."""
_ROUNDING_OF_SUMS = 1e-5
# Scores are masked with a number below this, which would drown all the others in a sum or a norm.
_MASK = -9e3
_SAMPLE, _MOST_AXES = 256, 5


def _masked(array: Array) -> Array | None:
    """Where it is masked, if it is. Values that are merely large leave no gap between the lowest and the rest."""
    if not array.min(initial=0) < _MASK:
        return None
    masked: Array = array < _MASK
    return masked if not masked.all() and array[~masked].min() > _MASK / 10 else None


def moments(array: Array) -> tuple[float, ...]:
    """Its size, and the sums of its values, their magnitudes and their squares."""
    values = array.ravel(order="K").astype(np.float32, copy=False)
    if (masked := _masked(values)) is not None:
        values = values[~masked]
    sizes = np.abs(values)
    with np.errstate(all="ignore"):
        return array.size, float(values.sum()), float(sizes.sum()), float(np.square(sizes, out=sizes).sum())


def sum_of_positives(of_an_array: tuple[float, ...]) -> float:
    _, values, magnitudes, _ = of_an_array
    return (values + magnitudes) / 2


def same_moments(a: tuple[float, ...], b: tuple[float, ...]) -> bool:
    if not (a and b and a[0] == b[0]):
        return False
    return all(abs(x - y) <= _ROUNDING_OF_SUMS * scale for x, y, scale in zip(a[1:], b[1:], (a[2], a[2], a[3])))


def gap(own: Array, theirs: Array, floor: float = 0.0) -> float:
    """Their distance as a share of the size of `theirs`, or of `floor` if that is larger."""
    if (masked := _masked(theirs)) is not None and (own[masked] < _MASK).all():
        own, theirs = own[~masked], theirs[~masked]
    with np.errstate(all="ignore"):
        distance, size = norm(np.subtract(own, theirs, dtype=np.float32)), norm(theirs)
        if not math.isfinite(distance):
            is_same = (own == theirs) | (np.isnan(own) & np.isnan(theirs))
            distance, size = norm(np.where(is_same, 0, own - theirs)), norm(theirs[np.isfinite(theirs)])
    if not distance:
        return 0.0
    return distance / max(size, floor) if math.isfinite(distance) and max(size, floor) else math.inf


@dataclass(frozen=True)
class Layout:
    """How to turn the original's array into the port's: by moving its own axes, or those that the port's has."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    target: tuple[int, ...]

    def moved(self, theirs: Array) -> Array:
        return theirs.reshape(self.shape).transpose(self.axes)

    def applied(self, theirs: Array) -> Array:
        return self.moved(theirs).reshape(self.target)


def _layouts(own: tuple[int, ...], theirs: tuple[int, ...]) -> Iterator[Layout]:
    mine, other = squeezed(own), squeezed(theirs)
    if max(len(mine), len(other)) > _MOST_AXES:
        yield Layout(own, tuple(range(len(own))), own)
        return
    has_same_axes = sorted(mine) == sorted(other)
    for axes in permutations(range(len(other))):
        if not has_same_axes or tuple(other[axis] for axis in axes) == mine:
            yield Layout(other, axes, own)
    for axes in permutations(range(len(mine))) if not has_same_axes else ():
        yield Layout(tuple(mine[axis] for axis in np.argsort(axes)), axes, own)


def best_layout(own: Array, theirs: Array) -> Layout:
    """For arrays of one size. Of the layouts that fit their shapes, the first wins unless another is much nearer."""
    first, *others = _layouts(own.shape, theirs.shape)
    if not others:
        return first
    places = np.random.RandomState(0).randint(own.size, size=_SAMPLE)
    sample = own.flat[places]
    gaps = {each: gap(sample, each.moved(theirs).flat[places]) for each in (first, *others)}
    return min(gaps, key=lambda each: gaps[each] * (1 if each is first else 1.25))
