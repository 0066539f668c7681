"""Decoded data on disk: written once, in chunks, and memory-mapped by every run."""

import fcntl
import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.errors import UserError

Array = NDArray[Any]
_RESERVE_BYTES = 64 << 20
_CHUNK_VALUES = 1 << 22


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
    exhausted: bool = False
    """The iterator's next epoch gave no batches."""


@dataclass(frozen=True)
class Split:
    inputs: tuple[Array, ...]
    labels: tuple[Array, ...]

    def __len__(self) -> int:
        return len(self.inputs[0])


@dataclass(frozen=True)
class Dataset:
    train: Split
    test: Split | None
    facts: Facts

    @classmethod
    def open(cls, folder: Path) -> "Dataset":
        index = json.loads((folder / "index.json").read_text())

        def arrays(split: str, role: str) -> tuple[Array, ...]:
            columns = [column for column in index["columns"] if column["file"].startswith(f"{split}-{role}")]
            return tuple(np.memmap(folder / c["file"], c["dtype"], "r", shape=tuple(c["shape"])) for c in columns)

        train, test = (Split(arrays(split, "input"), arrays(split, "label")) for split in ("train", "test"))
        return cls(train, test if test.inputs else None, Facts(**index["facts"]))


class Writer:
    def __init__(self, folder: Path, place: object) -> None:
        self.folder, self.place = folder, place
        self.facts = Facts()
        self._columns: dict[str, dict[str, Any]] = {}

    def rows(self, split: str = "train") -> int:
        column = self._columns.get(f"{split}-input0")
        return int(column["shape"][0]) if column else 0

    def append(self, inputs: Sequence[Array], labels: Sequence[Array], split: str = "train") -> None:
        lengths = [len(array) if array.ndim else 0 for array in (*inputs, *labels)]
        if len(set(lengths)) > 1:
            raise UserError(self.place, f"inputs and labels have unequal numbers of rows: {lengths}")
        if not lengths[0]:
            return
        self.reserve(sum(array.nbytes for array in (*inputs, *labels)))
        for role, arrays in (("input", inputs), ("label", labels)):
            for number, array in enumerate(arrays):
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
            cause = f"decoding needs {size / 1e6:,.0f} MB more, and {self.folder.parent} has {free / 1e6:,.0f} MB free"
            raise UserError(self.place, cause, "Use fewer rows, or point TMPDIR at a larger disk.")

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
        if array.shape[1:] != expected or 0 in expected:
            cause = f"{split} row {column['shape'][0]} of {name} has shape {array.shape[1:]}, after rows of {expected}"
            raise UserError(self.place, cause, "Every row must have the same, non-empty shape.")
        if not np.can_cast(array.dtype, column["dtype"], "same_kind"):
            raise UserError(self.place, f"{name} changes from {np.dtype(column['dtype'])} to {array.dtype}")
        with (self.folder / file).open("ab") as stream:
            stream.write(np.ascontiguousarray(array, column["dtype"]).data)
        column["shape"][0] += len(array)

    def close(self) -> None:
        if not self.rows():
            raise UserError(self.place, "there are no rows to train on")
        index = {"columns": list(self._columns.values()), "facts": asdict(self.facts)}
        (self.folder / "index.json").write_text(json.dumps(index))


def cached(folder: Path, place: object, fill: Callable[[Writer], None]) -> Dataset:
    """The data set in `folder`. The first process to ask fills it while any others wait."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "index.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            writer = Writer(folder, place)
            fill(writer)
            writer.close()
    return Dataset.open(folder)


def count_classes(labels: Array) -> int | None:
    """One more than the largest label, if the labels could be class numbers."""
    values = np.unique(labels)
    values = values[np.isfinite(values)]
    if values.size and (values == np.round(values)).all() and 0 <= values.max() < 1 << 24:
        return max(int(values.max()) + 1, 2)
    return None
