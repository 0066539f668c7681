"""Decoded data on disk: written once, in chunks, and memory-mapped by every run.

A data set is a folder with one file of raw values for each array, and an index.json that gives their types and shapes.
"""

from __future__ import annotations

import json
import math
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bench.errors import Unfinished, UserError
from bench.protocol.arrays import Array
from bench.protocol.rows import BatchRows, SparseRows, StoredRows, VaryingRows

INDEX = "index.json"
_RESERVE_BYTES = 64 << 20
_CHUNK_VALUES = 1 << 22
_EXACT_IN_FLOAT32 = 1 << 24


@dataclass
class Facts:
    """What is known about the rows, beside their values."""

    classes: int | None = None
    class_names: list[str] | None = None
    scale: float = 1.0
    """Multiplies the first input, so that pixels can be stored as bytes."""
    mean: list[float] | None = None
    std: list[float] | None = None
    """Of the scaled first input, if the suite asks for them to be measured."""
    notes: list[str] = field(default_factory=list)
    epoch_starts: list[int] | None = None
    """For rows read from an iterator, which are already in training order: where each epoch begins."""
    batch_size: int | None = None
    """The iterator's own."""
    loader_seconds: float | None = None
    """How long the iterator took for a row."""
    loader_prefetches: bool = False
    """Whether it works while the training does."""
    draws_at_random: bool = False
    """A row is another each time it is read, as with a random crop."""
    exhausted: bool = False
    """The iterator's next epoch gave no batches."""
    fractional: list[str] = field(default_factory=list)
    """The arrays, such as `input0`, that hold a value which is no whole number."""
    large_integers: list[str] = field(default_factory=list)
    """The integer arrays that hold a value which float32 would round."""
    input_names: list[str] | None = None
    label_names: list[str] | None = None
    """The names that a model file's data() gave its arrays, if it gave any."""
    signed_labels: bool = False
    """The two classes are written -1 and +1, as is usual in LibSVM files."""


@dataclass(frozen=True)
class Split:
    inputs: tuple[StoredRows, ...]
    labels: tuple[StoredRows, ...]

    def __len__(self) -> int:
        return len(self.inputs[0])

    @property
    def batch_starts(self) -> Array | None:
        """If the rows differ in shape, they can only be used in the batches that they came in. This gives those."""
        varying = (rows for rows in (*self.inputs, *self.labels) if isinstance(rows, VaryingRows))
        return next((rows.batch_starts for rows in varying), None)


@dataclass(frozen=True)
class Dataset:
    train: Split
    test: Split | None
    facts: Facts
    redrawn: Split | None = None
    """If the rows draw at random: all the training rows, read once for each epoch of the run."""

    @classmethod
    def open(cls, folder: Path) -> Dataset:
        index = json.loads((folder / INDEX).read_text())

        def arrays(split: str, role: str) -> tuple[StoredRows, ...]:
            columns = [column for column in index["columns"] if column["file"].startswith(f"{split}-{role}")]
            return tuple(_open_column(folder, column) for column in columns)

        train, test = (Split(arrays(split, "input"), arrays(split, "label")) for split in ("train", "test"))
        return cls(train, test if test.inputs else None, Facts(**index["facts"]))


def _open_column(folder: Path, column: dict[str, Any]) -> StoredRows:
    def mapped(suffix: str, dtype: Any) -> Array:
        file = folder / f"{column['file']}{suffix}"
        return np.memmap(file, dtype, "r") if file.stat().st_size else np.zeros(0, dtype)

    values = mapped("", column["dtype"])
    if "stored_values" in column:
        return SparseRows(values, mapped(".columns", np.int64), mapped(".starts", np.int64), column["shape"][1])
    if "batch_shapes" in column:
        return VaryingRows(values, column["batch_shapes"])
    return values.reshape(column["shape"])


class Writer:
    def __init__(self, folder: Path, place: object) -> None:
        self.folder, self.place = folder, place
        self.facts = Facts()
        self.shapes_may_vary = False
        """Set this if each `append` is a batch, whose rows may have another shape than those of the last."""
        self._columns: dict[str, dict[str, Any]] = {}
        self._batch_shapes: dict[str, list[tuple[int, ...]]] = {}

    def rows(self, split: str = "train") -> int:
        column = self._columns.get(f"{split}-input0")
        return int(column["shape"][0]) if column else 0

    def shapes_vary(self, split: str = "train") -> bool:
        return any("batch_shapes" in column for file, column in self._columns.items() if file.startswith(split))

    def append(self, inputs: Sequence[BatchRows], labels: Sequence[BatchRows], split: str = "train") -> None:
        lengths = [len(array) if array.ndim else 0 for array in (*inputs, *labels)]
        if len(set(lengths)) > 1:
            raise UserError(self.place, f"inputs and labels have unequal numbers of rows: {lengths}")
        if not lengths[0]:
            return
        self.reserve(sum(array.nbytes for array in (*inputs, *labels)))
        for role, arrays in (("input", inputs), ("label", labels)):
            for number, array in enumerate(arrays):
                if isinstance(array, SparseRows):
                    self._append_sparse(split, f"{role}{number}", array)
                else:
                    self._append(split, f"{role}{number}", array)

    def stored(self, split: str, name: str) -> Array:
        column = self._columns[f"{split}-{name}"]
        return np.memmap(self.folder / column["file"], column["dtype"], "r", shape=tuple(column["shape"]))

    def rewrite(self, split: str, name: str, change: Callable[[Array], Array]) -> None:
        """Pass the rows stored so far, if any, through `change`."""
        if self.rows(split):
            old = self.stored(split, name)
            # The mapping outlives the file's name.
            (self.folder / f"{split}-{name}").unlink()
            self._columns[f"{split}-{name}"].update(dtype=change(old[:1]).dtype.str, shape=[0, *old.shape[1:]])
            step = max(1, _CHUNK_VALUES // old[0].size)
            for start in range(0, len(old), step):
                chunk = change(old[start : start + step])
                self.reserve(chunk.nbytes)
                self._append(split, name, chunk)

    def reserve(self, size: int) -> None:
        """Refuse at once what will not fit."""
        free = shutil.disk_usage(self.folder).free
        if size + _RESERVE_BYTES > free:
            raise Unfinished(
                f"The temporary folder is too full to decode {self.place}: that needs "
                f"{math.ceil((size + _RESERVE_BYTES) / 1e6):,} MB, and {tempfile.gettempdir()} has "
                f"{free // 10**6:,} MB free. Point TMPDIR at a larger disk, or use fewer rows."
            )

    def _append(self, split: str, name: str, array: Array) -> None:
        if array.dtype.kind not in "biuf":
            raise UserError(self.place, f"{name} holds {array.dtype} values", "Give rectangular arrays of numbers.")
        if array.dtype == np.float64:
            with np.errstate(over="ignore"):
                array = array.astype(np.float32)
        file = f"{split}-{name}"
        column = self._columns.setdefault(
            file, {"file": file, "dtype": array.dtype.str, "shape": [0, *array.shape[1:]]}
        )
        expected = tuple(self._columns.get(f"train-{name}", column)["shape"][1:])
        may_differ = self.shapes_may_vary and array.ndim - 1 == len(expected)
        if (array.shape[1:] != expected and not may_differ) or 0 in array.shape:
            cause = f"{split} row {column['shape'][0]} of {name} has shape {array.shape[1:]}, after rows of {expected}"
            raise UserError(self.place, cause, "Every row must have the same, non-empty shape.")
        if self.shapes_may_vary:
            self._batch_shapes.setdefault(file, []).append(array.shape)
            if list(array.shape[1:]) != column["shape"][1:]:
                column["batch_shapes"] = self._batch_shapes[file]
        if (widened := _holding_both(np.dtype(column["dtype"]), array.dtype)) != column["dtype"]:
            self._widen(column, widened)
        self._note_values(name, array)
        with (self.folder / file).open("ab") as stream:
            stream.write(np.ascontiguousarray(array, column["dtype"]).data)
        column["shape"][0] += len(array)

    def _widen(self, column: dict[str, Any], dtype: np.dtype[Any]) -> None:
        file = self.folder / column["file"]
        old = np.memmap(file, column["dtype"], "r")
        self.reserve(len(old) * dtype.itemsize)
        file.unlink()  # The mapping outlives the file's name.
        with file.open("wb") as stream:
            for start in range(0, len(old), _CHUNK_VALUES):
                stream.write(old[start : start + _CHUNK_VALUES].astype(dtype).data)
        column["dtype"] = dtype.str

    def _append_sparse(self, split: str, name: str, rows: SparseRows) -> None:
        file = f"{split}-{name}"
        column = self._columns.setdefault(file, {"file": file, "dtype": "<f4", "shape": [0, 0], "stored_values": 0})
        starts = (rows.starts[1:] if column["shape"][0] else rows.starts).astype(np.int64) + column["stored_values"]
        with np.errstate(over="ignore"):
            parts = {"": rows.values.astype(np.float32), ".columns": rows.columns.astype(np.int64), ".starts": starts}
        for suffix, array in parts.items():
            with (self.folder / f"{file}{suffix}").open("ab") as stream:
                stream.write(array.data)
        self._note_values(name, parts[""])
        column["stored_values"] += len(rows.values)
        column["shape"][0] += len(rows)
        # A file may mention its last column only in a late row, or only in the other split.
        in_each_split = [each for other, each in self._columns.items() if other.endswith(f"-{name}")]
        width = max(rows.width, *(each["shape"][1] for each in in_each_split))
        for each in in_each_split:
            each["shape"][1] = width

    def _note_values(self, name: str, array: Array) -> None:
        """So that every batch of an array gets one dtype, whichever rows it holds."""
        facts = self.facts
        if array.dtype.kind == "f" and name not in facts.fractional and (array != np.round(array)).any():
            facts.fractional.append(name)
        large = array.dtype.kind in "iu" and max(int(array.max()), -int(array.min())) > _EXACT_IN_FLOAT32
        if large and name not in facts.large_integers:
            facts.large_integers.append(name)

    def close(self) -> None:
        if not self.rows():
            raise UserError(self.place, "there are no rows to train on")
        index = {"columns": list(self._columns.values()), "facts": asdict(self.facts)}
        (self.folder / INDEX).write_text(json.dumps(index))


def _holding_both(first: np.dtype[Any], second: np.dtype[Any]) -> np.dtype[Any]:
    both = np.promote_types(first, second)
    return np.dtype(np.float32) if both == np.float64 else both


def stored(folder: Path, place: object, fill: Callable[[Writer], None]) -> Dataset:
    """The data set in `folder`, which `fill` writes if it is not there yet. `place` names the data in errors.

    The folder appears whole or not at all. If two processes write it at once, both read the copy that was done first.
    """
    if not (folder / INDEX).exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            writer = Writer(Path(scratch, folder.name), place)
            writer.folder.mkdir()
            fill(writer)
            writer.close()
            try:
                writer.folder.rename(folder)
            except OSError:
                if not (folder / INDEX).exists():
                    raise
    return Dataset.open(folder)


def count_classes(labels: Array) -> int | None:
    """One more than the largest label, if the labels could be class numbers."""
    values = np.unique(labels)
    values = values[np.isfinite(values)]
    if values.size and (values == np.round(values)).all() and 0 <= values.max() < 1 << 24:
        return max(int(values.max()) + 1, 2)
    return None
