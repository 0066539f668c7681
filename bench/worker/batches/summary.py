"""Describes a workload's data, for the user and for the match."""

from __future__ import annotations

from collections.abc import Iterator

from bench.protocol.model_info import DataInfo
from bench.protocol.rows import SparseRows, StoredRows, VaryingRows
from bench.text import count, listing
from bench.worker.batches import scale
from bench.worker.batches.order import Batches


def data_info(batches: Batches, classes: int | None, class_axis: int, looks_up: bool, has_quantities: bool) -> DataInfo:
    """Indices and classes have no size worth judging. `has_quantities` says that the labels are known to be neither."""
    batch, facts, sizes = batches[0], batches.dataset.facts, {}
    if not (looks_up and 0 in batches.whole_numbered_inputs()):
        sizes["inputs"] = scale.size(batch.inputs[0])
    if batch.labels and has_quantities:
        sizes["labels"] = scale.size(batch.labels[0])
    shapes_vary = batches.dataset.train.batch_starts is not None
    loader = facts.loader_seconds, facts.loader_prefetches
    return DataInfo(describe(batches), batches.image_size, classes, class_axis, shapes_vary, sizes, *loader)


def notes(batches: Batches, classes: int | None) -> Iterator[str]:
    if batches.dataset.train.batch_starts is not None:
        yield (
            "The loader's batches differ in shape, so they are used as it made them. "
            f"Throughput counts {count(batches.size, 'row')} a step, which is their average, rounded."
        )
    nothing_held_out = batches.workload.validation is None and not batches.dataset.test
    if classes and nothing_held_out and not batches.held_out_rows and batches.dataset.facts.epoch_starts is None:
        yield "There is no accuracy, since no rows are held out: `validation` sets a share of them aside."


def describe(batches: Batches) -> str:
    """Such as 'digits, 1,438 rows of 1x8x8, and 359 held out'."""
    dataset = batches.dataset
    # A loader is read only as far as the run needs, so the size of its data set is not known.
    rows = "rows" if dataset.facts.epoch_starts else count(batches.training_rows, "row")
    text = f"{batches.workload.data.name}, {rows} of {listing(map(row_shape, dataset.train.inputs))}"
    if batches.image_size:
        text += f" resized to {batches.image_size[0]}x{batches.image_size[1]}"
    if not dataset.train.labels:
        text += " with no labels"
    text += " for timing and calibration" if batches.workload.predict and batches.held_out_rows else ""
    return f"{text}, and {batches.held_out_rows:,} held out" if batches.held_out_rows else text


def row_shape(rows: StoredRows) -> str:
    """Such as '3x32x32' or '64 values'. A length that varies from batch to batch is written '?'."""
    shapes = rows.batch_shapes if isinstance(rows, VaryingRows) else [rows.shape]
    lengths = [str(along[0]) if len(set(along)) == 1 else "?" for along in list(zip(*shapes))[1:]]
    if len(lengths) > 1:
        return "x".join(lengths)
    if lengths == ["?"]:
        return "varying length"
    return count(int(lengths[0]) if lengths else 1, "sparse value" if isinstance(rows, SparseRows) else "value")
