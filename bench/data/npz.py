"""NumPy archives, and pairs of .npy files. Arrays are read in chunks, and never unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

import numpy as np

from bench.data.dataset import Array
from bench.data.intake import FEWEST_PIXELS, PIXEL_SCALE, Intake, Part, dimensions, reading, rows_per_chunk
from bench.errors import UserError
from bench.suite.source import labels_beside
from bench.text import count, listing

_INPUTS = ("x", "data", "images", "features", "inputs")
_LABELS = ("y", "labels", "label", "targets", "target")
_FORMS = {
    "train": ("{}_train", "train_{}", "{}train", "{}"),
    "test": ("{}_test", "test_{}", "{}test", "{}_val", "val_{}", "{}_valid", "valid_{}"),
}
_CHANNELS = (1, 3, 4)
_FAULTS = (ValueError, zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError)


class _Stored:
    """An array in .npy form."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        npy = np.lib.format
        version = npy.read_magic(stream)  # type: ignore[no-untyped-call]
        header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        self.shape, self._by_column, self.dtype = header(stream)  # type: ignore[no-untyped-call]
        self.name, self._stream = name, stream
        if self.dtype.kind not in "biufUS" or not self.shape:
            raise ValueError(f"{name} is not a rectangular array of numbers")

    def chunks(self, step: int) -> Iterator[Array]:
        rows, *shape = self.shape
        whole = self._values(math.prod(self.shape)).reshape(self.shape, order="F") if self._by_column else None
        for start in range(0, rows, step):
            size = min(step, rows - start)
            yield self._values(size * math.prod(shape)).reshape(size, *shape) if whole is None else whole[start:][:size]

    def _values(self, number: int) -> Array:
        values = np.frombuffer(self._stream.read(number * self.dtype.itemsize), self.dtype, number)
        return values.astype(self.dtype.newbyteorder("="), copy=False)


def read(intake: Intake, part: Part) -> None:
    try:
        with zipfile.ZipFile(part.path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            pairs = _pairs(names, part)
            if part.split == "test":
                pairs = {"test": pairs.get("test") or pairs["train"]}
            elif intake.source.test:
                pairs.pop("test", None)
            unread = [name for name in names if all(name not in pair for pair in pairs.values())]
            for split, pair in pairs.items():
                with ExitStack() as stack:
                    inputs, labels = (_Stored(stack.enter_context(archive.open(f"{n}.npy")), n) for n in pair)
                    how = [f"{listing(unread)} left out"] if unread and split == part.split else []
                    _store(intake, Part(split, part.path), inputs, labels, how)
    except (*_FAULTS, EOFError) as error:
        raise UserError(part.path, f"cannot read the archive: {error}") from None


def read_npy(intake: Intake, part: Part) -> None:
    if not (path := part.labels or labels_beside(part.path)):
        raise UserError(
            part.path, "one array cannot hold inputs and labels", f"Name the labels with {part.labels_key}."
        )
    with reading(part.path) as inputs, reading(path) as labels:
        try:
            _store(intake, part, _Stored(inputs, part.path.name), _Stored(labels, path.name), [])
        except ValueError as error:
            raise UserError(part.path, f"cannot read it with {path.name}: {error}") from None


def _pairs(names: list[str], part: Part) -> dict[str, tuple[str, str]]:
    """The names of each split's inputs and labels."""
    if not names:
        raise UserError(part.path, "a zip file with no NumPy arrays", "Unpack it; or if it is a workbook, save as CSV.")
    if sorted(names) == ["arr_0", "arr_1"]:
        return {"train": ("arr_0", "arr_1")}
    spelt, pairs = {name.lower(): name for name in names}, {}
    for split, forms in _FORMS.items():
        for form in forms:
            inputs, labels = ([spelt[k] for w in side if (k := form.format(w)) in spelt] for side in (_INPUTS, _LABELS))
            if len(inputs) == len(labels) == 1:
                pairs[split] = inputs[0], labels[0]
                break
    if "train" not in pairs and part.split not in pairs:
        fix = "Name them X and y, or x_train, y_train, x_test and y_test."
        raise UserError(part.path, f"there is no telling the inputs and labels among {listing(names[:12])}", fix)
    return pairs


def _store(intake: Intake, part: Part, inputs: _Stored, labels: _Stored, how: list[str]) -> None:
    rows, *shape = inputs.shape
    if rows != labels.shape[0]:
        raise UserError(part.path, f"{inputs.name} has {count(rows, 'row')}, but {labels.name} has {labels.shape[0]:,}")
    step = min(rows_per_chunk(part.path, each.shape[1:], each.dtype.itemsize or 1) for each in (inputs, labels))
    intake.writer.reserve(intake.wanted(rows) * math.prod(shape) * min(inputs.dtype.itemsize, 4))
    asked = intake.source.shape
    pixels = inputs.dtype == np.uint8 and (len(asked or shape) > 1 or math.prod(shape) >= FEWEST_PIXELS)
    channels_last = len(shape) == 3 and shape[2] in _CHANNELS and shape[0] not in _CHANNELS and asked != tuple(shape)

    def arranged(chunk: Array) -> Array:
        if channels_last:
            return chunk.transpose(0, 3, 1, 2)
        return chunk[:, None] if chunk.ndim == 1 or (pixels and chunk.ndim == 3) else chunk

    def numbered(chunk: Array) -> Array:
        if chunk.shape[1:] == (1,) and chunk.dtype.kind != "f":
            chunk = chunk[:, 0]
        return intake.classes(chunk.astype(str).tolist()) if chunk.dtype.kind in "US" and chunk.ndim == 1 else chunk

    taken = intake.take(part, zip(map(arranged, inputs.chunks(step)), map(numbered, labels.chunks(step)), strict=True))
    how = [f"inputs are {inputs.name} and labels are {labels.name}", *how]
    if channels_last:
        how.append("channels moved first")
    if part.split == "train" and pixels:
        intake.facts.scale = PIXEL_SCALE
        how += [] if intake.source.scale else ["bytes divided by 255"]
    elif part.split == "test" and pixels != (intake.facts.scale == PIXEL_SCALE):
        raise UserError(part.path, "one split's inputs are bytes and the other's are not", "Save both in one type.")
    intake.note(part, f"{count(taken, 'row')} of {dimensions(shape or [1])}", how)
