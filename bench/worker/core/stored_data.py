"""Opens a workload's data. If a model file's data() supplies it, that is first stored as any other data is."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.errors import UserError
from bench.protocol.dataset import Dataset, Split, Writer, stored
from bench.protocol.node import NodePaths
from bench.protocol.workload import DEFAULT_BATCH_SIZE, DEFAULT_STEPS, WorkloadSpec
from bench.worker.batches import folders
from bench.worker.batches.order import EmptyEpoch
from bench.worker.core.returned_data import Example, LoaderClock, ReturnedData

_ROWS_AT_ONCE = 256
# A validation loader may never end.
_MOST_HELD_OUT_BATCHES = 10_000
_LOSSES_OF_CLASS_NUMBERS = ("softmax_cross_entropy", "sigmoid_binary_cross_entropy")
_LOSSES_OF_SIGNS = ("hinge", "squared_hinge", "logistic")


class _IsIterator(Exception):
    pass


def place_of(workload: WorkloadSpec) -> str:
    """How an error names the model file's data()."""
    return f"{Path(workload.model.name).name}, data()"


def obtain(
    workload: WorkloadSpec,
    seed: int,
    paths: NodePaths,
    call_data: Callable[[int], Any],
    reader_type: type[ReturnedData] = ReturnedData,
    apart: Path | None = None,
) -> Dataset:
    """Arrays are stored once per node. An iterator is read once per seed, so that all runs get the same batches.
    So is a Dataset with a random transform, as often as the run has epochs.

    `call_data` seeds every generator and calls data(). With `apart`, it is called afresh, and what it gives is stored
    in that folder.
    """
    folder = apart / "arrays" if apart else folders.for_every_seed(workload, paths)
    if not workload.data.from_model_file:
        return Dataset.open(folder)
    place = place_of(workload)
    reader = reader_type(place)

    def fill(writer: Writer, for_one_seed: bool) -> None:
        sources = reader.splits(call_data(seed if for_one_seed else 0))
        if reader.is_iterator(sources["train"]):
            if not for_one_seed:
                raise _IsIterator
            loader, clock = sources.pop("train"), LoaderClock()
            _store_epochs(writer, reader, loader, workload, clock)
            if reader.is_loader(loader):
                writer.facts.loader_seconds = clock.seconds_for_a_row
                writer.facts.loader_prefetches = reader.prefetches(loader)
        for split, source in sources.items():
            _store_whole(writer, reader, source, split)
        if "train" in sources and not isinstance(sources["train"], Example):
            writer.facts.draws_at_random = _draws_at_random(reader, sources["train"], place)

    def redraw(writer: Writer, epochs: int) -> None:
        source = reader.splits(call_data(seed))["train"]
        for _ in range(epochs):
            _store_whole(writer, reader, source, "train")

    stream = apart / "stream" if apart else folders.for_one_seed(workload, seed, paths)
    if not stream.exists():
        with suppress(_IsIterator):
            dataset = stored(folder, place, lambda writer: fill(writer, for_one_seed=False))
            if not dataset.facts.draws_at_random or (epochs := _epochs_begun(workload, len(dataset.train))) < 2:
                return dataset
            again = stored(stream.with_name(f"{stream.name}-{epochs}-draws"), place, partial(redraw, epochs=epochs))
            return replace(dataset, redrawn=again.train)
    return stored(stream, place, lambda writer: fill(writer, for_one_seed=True))


def _draws_at_random(reader: ReturnedData, dataset: Any, place: object) -> bool:
    rows = range(min(_ROWS_AT_ONCE, len(dataset)))
    if not rows:
        return False
    first, second = (_stacked(reader, dataset, rows, place) for _ in range(2))
    pairs = zip((*first.inputs, *first.labels), (*second.inputs, *second.labels))
    return any(np.asarray(one).tobytes() != np.asarray(other).tobytes() for one, other in pairs)


def _epochs_begun(workload: WorkloadSpec, rows: int) -> int:
    samples = (workload.steps or DEFAULT_STEPS) * (workload.batch_size or DEFAULT_BATCH_SIZE)
    return math.ceil(workload.epochs or samples / (rows * (1 - (workload.validation or 0))))


def with_labels_for_the_loss(dataset: Dataset, workload: WorkloadSpec, has_own_loss: Callable[[], bool]) -> Dataset:
    """Two classes are -1 and +1 for a hinge or logistic loss, and 0 and 1 for cross-entropy."""
    if workload.data.from_model_file or not dataset.train.labels:
        return dataset
    if loss := workload.loss:
        signed = loss.name in _LOSSES_OF_SIGNS and loss.options.get("label_format", "signed") == "signed"
        if not signed and loss.name not in (*_LOSSES_OF_CLASS_NUMBERS, "logistic"):
            return dataset
    elif workload.model.is_file and (not dataset.facts.signed_labels or (not workload.predict and has_own_loss())):
        return dataset  # What the model's own loss wants is not known.
    else:
        signed = False
    given, wanted = (0, -1) if signed else (-1, 0)
    labels = dataset.train.labels[0]
    if math.prod(labels.shape[1:]) != 1 or np.unique(np.asarray(labels)).tolist() != [given, 1]:
        return dataset

    def converted(split: Split) -> Split:
        labels = np.asarray(split.labels[0], np.float32)
        return replace(split, labels=(np.where(labels == given, np.float32(wanted), labels),))

    note = f"The label {given} is taken as {'-1' if signed else 'class 0'}, for this loss."
    facts = replace(dataset.facts, notes=[*dataset.facts.notes, note])
    return Dataset(converted(dataset.train), dataset.test and converted(dataset.test), facts)


def _store(writer: Writer, example: Example, split: str) -> None:
    if split == "train":
        writer.facts.input_names, writer.facts.label_names = example.input_names, example.label_names
    writer.append(example.inputs, example.labels, split)


def _store_whole(writer: Writer, reader: ReturnedData, source: Any, split: str) -> None:
    writer.shapes_may_vary = reader.is_iterator(source)
    if isinstance(source, Example):
        _store(writer, source, split)
    elif reader.is_iterator(source):
        for number, batch in enumerate(reader.batches(source)):
            if number == _MOST_HELD_OUT_BATCHES:
                writer.facts.notes.append(f"Only the first {number:,} batches of the validation loader are used.")
                break
            _store(writer, batch, split)
    else:
        for start in range(0, len(source), _ROWS_AT_ONCE):
            rows = range(start, min(start + _ROWS_AT_ONCE, len(source)))
            _store(writer, _stacked(reader, source, rows, writer.place), split)


def _stacked(reader: ReturnedData, dataset: Any, rows: range, place: object) -> Example:
    items = [reader.example(dataset[row]) for row in rows]
    shapes = [[array.shape for array in (*item.inputs, *item.labels)] for item in items]
    for row, shape in zip(rows, shapes):
        if shape != shapes[0]:
            fix = "Give every row the same shape, or return a DataLoader whose batchify_fn pads each batch."
            raise UserError(place, f"row {row} has shapes {shape}, after rows of {shapes[0]}", fix)

    def stacked(arrays_of_each_row: list[Any]) -> list[Any]:
        return [np.stack(column) for column in zip(*arrays_of_each_row)]

    inputs, labels = stacked([item.inputs for item in items]), stacked([item.labels for item in items])
    return replace(items[0], inputs=inputs, labels=labels)


def _store_epochs(
    writer: Writer, reader: ReturnedData, source: Any, workload: WorkloadSpec, clock: LoaderClock
) -> None:
    """Read the training iterator, epoch after epoch, as far as the run needs."""
    facts, steps, batches = writer.facts, workload.steps or DEFAULT_STEPS, 0
    facts.epoch_starts, writer.shapes_may_vary = [], True
    for _ in range(math.ceil(workload.epochs)) if workload.epochs else itertools.count():
        start = writer.rows()
        for batch in clock.timing(reader.batches(source)):
            if writer.rows() == start:
                facts.epoch_starts.append(start)
            facts.batch_size = facts.batch_size or len(batch.inputs[0])
            _store(writer, batch, "train")
            batches += 1
            enough_rows = writer.rows() >= steps * (workload.batch_size or facts.batch_size)
            if not workload.epochs and (batches >= steps if writer.shapes_vary() else enough_rows):
                return
        if writer.rows() == start:
            if not start:
                raise EmptyEpoch("epoch 0 gave no batches")
            facts.exhausted = True
            return
