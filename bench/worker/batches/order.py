"""Which rows make up each step. A batch depends only on the data, the seed and the step."""

from __future__ import annotations

import bisect
import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from bench.errors import UserError
from bench.protocol.arrays import Array
from bench.protocol.dataset import Dataset, Split
from bench.protocol.prediction import CALIBRATION_ROWS
from bench.protocol.rows import BatchRows, SparseRows
from bench.protocol.workload import DEFAULT_STEPS, MAX_STEPS, WorkloadSpec
from bench.worker.batches import images

# These set the random streams apart from each other and from the shuffle's.
_CROP, _FLIP = 1, 2


class EmptyEpoch(Exception):
    """The data source gave no batches."""


@dataclass(frozen=True)
class Batch:
    inputs: tuple[BatchRows, ...]
    labels: tuple[BatchRows, ...]
    rows: Array
    """The data row at each position. It is empty for a script's batch, whose rows are not known."""

    def shard(self, index: int, count: int) -> Batch:
        size = len(self.rows) // count
        return self.part(slice(index * size, (index + 1) * size))

    def part(self, rows: slice) -> Batch:
        return Batch(tuple(x[rows] for x in self.inputs), tuple(y[rows] for y in self.labels), self.rows[rows])

    def digest(self, previous: str, derived: Sequence[Array] = ()) -> str:
        if not (self.inputs or derived):
            return previous
        digest = hashlib.sha256(previous.encode())
        for rows in (*self.inputs, *self.labels, *derived):
            for array in (rows.values, rows.columns, rows.starts) if isinstance(rows, SparseRows) else (rows,):
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


class Batches:
    """Epochs follow one another without a gap: the rows left over at the end of one are topped up from the next.

    So every row trains and every batch has one shape. The exception is a loader whose batches differ in shape, as
    those of bucketed text do. Its batches are used as it made them.
    """

    def __init__(
        self, dataset: Dataset, workload: WorkloadSpec, seed: int, size: int, image_size: tuple[int, int] | None = None
    ) -> None:
        self.dataset, self.workload, self.seed, self.size = dataset, workload, seed, size
        self.image_size = image_size
        self._batch_starts = dataset.train.batch_starts
        self._order = lru_cache(2)(self._epoch_order)
        self._train = np.arange(len(dataset.train))
        self._held_out = (dataset.test, np.arange(len(dataset.test))) if dataset.test else None
        if workload.validation == 0:
            self._held_out = None
        elif workload.validation:
            self._hold_out(workload.validation)
        elif workload.predict and not self._held_out and dataset.facts.epoch_starts is None and len(self._train) > 3:
            # Nothing trains, so the rows are better spent on judging than on calibration.
            self._hold_out(1 - min(CALIBRATION_ROWS, len(self._train) // 4) / len(self._train))
        self._crop, self._flip = (None, None) if workload.predict else (workload.data.crop, workload.data.flip)
        self._mean, self._std = self._statistic("mean"), self._statistic("std")
        shape = dataset.train.inputs[0].shape[1:]
        if (self._crop or self._flip) and len(shape) != 3:
            fix = "Images are channels x height x width; set data.shape."
            raise UserError(f"{workload.name}, data", f"rows of shape {shape} cannot be cropped or flipped", fix)

    def _statistic(self, key: str) -> Array | None:
        """The mean or standard deviation, shaped to apply along the second axis of a batch."""
        values = getattr(self.workload.data, key) or getattr(self.dataset.facts, key)
        if not values:
            return None
        if isinstance(self.dataset.train.inputs[0], SparseRows):
            raise UserError(f"{self.workload.name}, data.{key}", "sparse rows cannot be normalized", "Use data.scale.")
        shape = self.dataset.train.inputs[0].shape[1:]
        channels = 3 if len(shape) == 3 and shape[0] == 1 and self.workload.data.in_colour else shape[0]
        if len(values) not in (1, channels):
            cause = f"there are {len(values)} values for rows of shape {shape}"
            raise UserError(f"{self.workload.name}, data.{key}", cause, "Give one, or one for each channel or column.")
        return np.array(values, np.float32).reshape(-1, *[1] * (len(shape) - 1))

    def _hold_out(self, fraction: float) -> None:
        place = f"{self.workload.name}, validation"
        if self.dataset.facts.epoch_starts is not None:
            fix = "Return a training and a validation loader from data(), or else arrays or a Dataset."
            raise UserError(place, "rows cannot be held out of an iterator", fix)
        held = round(len(self._train) * fraction)
        if not 0 < held < len(self._train):
            raise UserError(place, f"{fraction} of {len(self._train)} rows leaves one side empty")
        order = np.random.default_rng(0).permutation(self._train)
        self._train, self._held_out = np.sort(order[held:]), (self.dataset.train, np.sort(order[:held]))

    def planned_steps(self) -> int:
        epochs, facts = self.workload.epochs, self.dataset.facts
        if not epochs:
            return self.workload.steps or DEFAULT_STEPS
        in_all = len(self._train) / self.size if self._batch_starts is None else len(self._batch_starts) - 1
        steps = math.ceil(round(epochs * in_all / (len(facts.epoch_starts) if facts.epoch_starts else 1), 6))
        if steps > MAX_STEPS:
            raise UserError(f"{self.workload.name}, epochs", f"{steps:,} steps is more than the limit of {MAX_STEPS:,}")
        return max(steps, 1)

    def epoch(self, step: int) -> int:
        starts = self.dataset.facts.epoch_starts
        position = int(self._positions(step)[0])
        return bisect.bisect_right(starts, position) - 1 if starts else position // len(self._train)

    def _positions(self, step: int) -> Array:
        """Of the step's rows, in the endless series of all epochs."""
        if self._batch_starts is None:
            return np.arange(step * self.size, (step + 1) * self.size)
        laps, number = divmod(step, len(self._batch_starts) - 1)
        positions: Array = laps * len(self._train) + np.arange(*self._batch_starts[number : number + 2])
        return positions

    def _epoch_order(self, epoch: int) -> Array:
        if not self.workload.shuffle:
            return self._train
        return np.random.default_rng([self.seed, epoch]).permutation(self._train)

    def __getitem__(self, step: int) -> Batch:
        positions = self._positions(step)
        total, facts = len(self._train), self.dataset.facts
        if facts.epoch_starts is None:
            epochs = positions // total
            rows = np.concatenate([self._order(e)[positions[epochs == e] % total] for e in np.unique(epochs).tolist()])
            split = self.dataset.redrawn or self.dataset.train
            return self._take(split, (epochs * len(self.dataset.train) + rows) % len(split), rows, step)
        if facts.exhausted and positions[0] >= total:
            raise EmptyEpoch(f"epoch {len(facts.epoch_starts)} gave no batches, after {total:,} rows before it")
        positions %= total
        starts = np.array(facts.epoch_starts)
        rows = positions - starts[np.searchsorted(starts, positions, "right") - 1]
        return self._take(self.dataset.train, positions, rows, step)

    def of_size(self, size: int, seed: int | None = None) -> Batches:
        """The same data in other batches. A loader's batches that differ in shape stay as they are."""
        return Batches(self.dataset, self.workload, self.seed if seed is None else seed, size, self.image_size)

    def first_rows(self, rows: int) -> Iterator[Batch]:
        """The first batches: enough to hold this many rows, or all the rows if there are fewer."""
        return map(self.__getitem__, range(math.ceil(min(rows, len(self._train)) / self.size)))

    def held_out(self, size: int, sample: slice | None = None) -> Iterator[tuple[Batch, int]]:
        """Full batches of the test rows, each with how many of its rows count; the last is padded.

        With `sample`, the rows come in one random order, and only that stretch of the batches is given.
        """
        if not self._held_out:
            return
        split, rows = self._held_out
        shuffled = np.random.default_rng(0).permutation if sample else np.asarray
        if split.batch_starts is None:
            rows = shuffled(rows)
            chosen = [rows[start : start + size] for start in range(0, len(rows), size)]
        else:
            as_made = np.split(rows, split.batch_starts[1:-1])
            chosen = [as_made[number] for number in shuffled(np.arange(len(as_made)))]
        for real in chosen[sample or slice(None)]:
            padded = np.resize(real, size) if split.batch_starts is None else real
            yield self._take(split, padded, padded), len(real)

    @property
    def training_rows(self) -> int:
        return len(self._train)

    @property
    def held_out_rows(self) -> int:
        return len(self._held_out[1]) if self._held_out else 0

    def _take(self, split: Split, positions: Array, rows: Array, step: int | None = None) -> Batch:
        """Only training batches have a `step`."""
        first, *rest = (self._as_float(f"input{i}", array[positions]) for i, array in enumerate(split.inputs))
        labels = tuple(self._as_float(f"label{i}", array[positions]) for i, array in enumerate(split.labels))
        if self.dataset.facts.scale != 1:
            first = first * np.float32(self.dataset.facts.scale)
        if first.ndim == 4:
            if self.image_size:
                first = images.resize(first, self.image_size)
            if step is not None and self._crop:
                first = images.crop(first, self._crop, np.random.default_rng([self.seed, step, _CROP]))
            if step is not None and self._flip:
                first = images.flip(first, np.random.default_rng([self.seed, step, _FLIP]))
            if self.workload.data.in_colour and first.shape[1] == 1:
                first = first.repeat(3, axis=1)
        if self._mean is not None:
            first = first - self._mean
        if self._std is not None:
            first = first / self._std
        return Batch((first, *rest), labels, rows)

    def preparation(self) -> list[str]:
        """What is done to the first input's stored rows before the model gets them, as a sentence, if anything is."""
        scale, size = self.dataset.facts.scale, self.image_size
        steps = [f"multiplied by {scale:.9g}"] * (scale != 1) + [f"resized to {size}"] * bool(size)
        for verb, values in (("reduced by", self._mean), ("divided by", self._std)):
            steps += [] if values is None else [f"{verb} {values.ravel().tolist()} along its second axis"]
        return [f"Prepare the first input as it was checked: {', then '.join(steps)}."] if steps else []

    def _as_float(self, name: str, rows: BatchRows) -> Any:
        """As `mx.nd.array` would have it, unless that would round an integer in any row of the data."""
        if isinstance(rows, SparseRows):
            return rows
        rows = np.asarray(rows)
        kept = rows.dtype == np.float16 or name in self.dataset.facts.large_integers
        return rows if kept else rows.astype(np.float32, copy=False)

    def whole_numbered_inputs(self) -> list[int]:
        """The inputs that could be indices in every batch."""
        facts = self.dataset.facts
        rescaled = facts.scale != 1 or self.image_size or self._mean is not None or self._std is not None
        numbers = range(1 if rescaled else 0, len(self.dataset.train.inputs))
        return [number for number in numbers if f"input{number}" not in facts.fractional]
