"""What every reader shares: opening files, the limits, and the `rows` and `shape` options."""

import gzip
import math
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar, cast

import numpy as np

from bench.errors import UserError
from bench.protocol.arrays import Array
from bench.protocol.dataset import Writer
from bench.suite.source import LabelUse, Source
from bench.text import count

CHUNK_BYTES = 16 << 20
MAX_ROW_VALUES = 1 << 26
MAX_CLASS_NAMES = 100_000
FEWEST_PIXELS = 256
"""Flat rows of bytes that are narrower than this are not taken for images."""
PIXEL_SCALE = 1 / 255
Chunk = tuple[Array, Array]
"""Inputs and labels. Rows that have no labels have an empty array each."""
_Reader = TypeVar("_Reader")


@dataclass(frozen=True)
class Part:
    """The files of one split."""

    split: str
    path: Path
    labels: Path | None = None

    @property
    def labels_key(self) -> str:
        return "data.labels" if self.split == "train" else "data.test_labels"


class DatasetBuilder:
    """Takes the rows that a format's reader has read, and stores them as the `data` key asks."""

    def __init__(
        self, writer: Writer, source: Source, label_use: LabelUse = LabelUse.OTHER, model_is_new: bool = False
    ) -> None:
        self.writer, self.source, self.facts = writer, source, writer.facts
        self.label_use = label_use
        self.model_is_new = model_is_new
        """Whether the model is a built-in one with no saved weights, which expects nothing of its inputs' scale."""
        self.picture_shape: tuple[int, int, int] | None = None
        """The shape of the training images, which the test images must be given too."""
        self._names: dict[str, int] = {}
        self._readers: dict[object, object] = {}

    def for_all_splits(self, make: Callable[["DatasetBuilder"], _Reader]) -> _Reader:
        """The reader that `make` builds. It is made once, so it can check a test file against the training file."""
        if make not in self._readers:
            self._readers[make] = make(self)
        return cast(_Reader, self._readers[make])

    def wanted(self, rows: int) -> int:
        return min(rows, self.source.rows or rows)

    def take(self, part: Part, chunks: Iterable[Chunk], to_the_end: bool = False) -> int:
        """Store chunks of inputs and labels until the split has its `rows`. Returns how many rows that added.

        `to_the_end` is for a reader that keeps to `rows` itself, and has checks to make after its last chunk.
        """
        before, most = self.writer.rows(part.split), self.source.rows
        self.writer.place = part.path
        for inputs, labels in chunks:
            room = most - self.writer.rows(part.split) if most else None
            given = [labels[:room]] if math.prod(labels.shape[1:]) else []
            self.writer.append([self._shaped(inputs[:room], part.path)], given, part.split)
            if self.writer.rows(part.split) == most and not to_the_end:
                break
        return self.writer.rows(part.split) - before

    def _shaped(self, inputs: Array, place: Path) -> Array:
        shape, values = self.source.shape, math.prod(inputs.shape[1:])
        if shape and math.prod(shape) != values:
            cause = f"a row has {values:,} values, but shape = {list(shape)} takes {math.prod(shape):,}"
            raise UserError(place, cause, "Correct data.shape. To resize images, use data.size.")
        return inputs.reshape(len(inputs), *shape) if shape else inputs

    def classes(self, words: list[str], keep_nan: bool = False) -> Array:
        """Numbers for text labels. Classes are numbered in order of appearance, until `finish` sorts them."""
        numbers: dict[str, float] = {}
        for word in dict.fromkeys(words):
            name = unicodedata.normalize("NFC", word.strip())
            is_nan = keep_nan and name.lower() == "nan"
            numbers[word] = math.nan if is_nan else self._names.setdefault(name, len(self._names))
        if len(self._names) > MAX_CLASS_NAMES:
            cause = f"there are more than {MAX_CLASS_NAMES:,} different text labels"
            raise UserError(self.writer.place, cause, "Check data.label, or number the classes.")
        return np.array([numbers[word] for word in words], np.float32)

    def finish(self) -> None:
        if not self._names:
            return
        names = sorted(self._names)
        ranks = np.append(np.argsort([self._names[name] for name in names]), np.nan).astype(np.float32)
        for split in ("train", "test"):
            self.writer.rewrite(split, "label0", lambda labels: ranks[np.nan_to_num(labels, nan=-1).astype(int)])
        self.facts.class_names, self.facts.classes = names, max(len(names), 2)
        self.facts.notes.append(
            f"The text labels are {count(len(names), 'class', 'classes')}, numbered in sorted order."
        )

    def note(self, part: Part, what: str, how: Iterable[str] = ()) -> None:
        """Tell the user how a file was read."""
        role = " for testing" if part.split == "test" else ""
        details = "; ".join(how)
        self.facts.notes.append(f"Read {what}{role} from {part.path.name}{f': {details}' if details else ''}.")


def rows_per_chunk(place: object, shape: Iterable[int], item_bytes: int) -> int:
    values = math.prod(shape)
    if not 0 < values <= MAX_ROW_VALUES:
        raise UserError(place, f"a row has {values:,} values, and must have from 1 to {MAX_ROW_VALUES:,}")
    return max(1, CHUNK_BYTES // (values * item_bytes))


def dimensions(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))


@contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    """The file's bytes, unpacked if it is gzipped."""
    try:
        if not path.is_file():
            raise UserError(path, "not a regular file" if path.exists() else "no such file")
        file = path.open("rb")
    except OSError as error:
        raise UserError(path, f"cannot read it: {error.strerror}") from None
    with file:
        try:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UserError(path, f"the gzip file is damaged: {error}", "Copy or download it again.") from None
