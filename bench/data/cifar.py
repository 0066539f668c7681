"""CIFAR's binary files: rows of one label byte (two in CIFAR-100, of which the fine one is last) and 3x32x32 pixels."""

import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from bench.data.intake import CHUNK_BYTES, PIXEL_SCALE, Chunk, Intake, Part, reading
from bench.errors import UserError
from bench.text import count

_PIXELS = 3 * 32 * 32
_NAMES = {"train": r"(data_batch_\d+|train)\.bin(\.gz)?", "test": r"test(_batch)?\.bin(\.gz)?"}


def _members(folder: Path, split: str) -> list[Path]:
    return [file for file in sorted(folder.iterdir()) if re.fullmatch(_NAMES[split], file.name)]


def parts(folder: Path) -> list[Part]:
    for inner in (folder, *sorted(folder.glob("cifar-10*-bin*/"))):
        if inner.is_dir() and _members(inner, "train"):
            return [Part(split, inner) for split in _NAMES if _members(inner, split)]
    return []


def read(intake: Intake, part: Part) -> None:
    """One file, or the split's files in a folder."""
    files = _members(part.path, part.split) if part.path.is_dir() else [part.path]
    _store(intake, part, (chunk for file in files for chunk in _file(file)))


def read_archive(intake: Intake, path: Path, splits: list[str]) -> None:
    """The .tar.gz as it is published, without unpacking it."""
    for split in splits:
        _store(intake, Part(split, path), _archive(path, split))
    if not intake.writer.rows():
        raise UserError(path, "the archive holds no CIFAR binary files", "Unpack it, and give the file or folder.")


def _store(intake: Intake, part: Part, chunks: Iterator[Chunk]) -> None:
    if taken := intake.take(part, chunks):
        intake.facts.scale = PIXEL_SCALE
        intake.note(part, f"{count(taken, 'image')} of 3x32x32")


def _archive(path: Path, split: str) -> Iterator[Chunk]:
    with reading(path) as stream:
        try:
            with tarfile.open(fileobj=stream, mode="r:") as archive:
                # The published archive is out of order, and the rows must be those of the unpacked folder.
                for member in sorted(archive, key=lambda member: member.name):
                    name = Path(member.name).name
                    if member.isfile() and re.fullmatch(_NAMES[split], name) and (file := archive.extractfile(member)):
                        yield from _chunks(file, member.size, f"{path}, {name}")
        except tarfile.TarError as error:
            raise UserError(path, f"cannot read the archive: {error}", "Copy or download it again.") from None


def _file(path: Path) -> Iterator[Chunk]:
    with reading(path) as stream:
        size = stream.seek(0, 2)
        stream.seek(0)
        yield from _chunks(stream, size, path)


def _chunks(stream: IO[bytes], size: int, place: object) -> Iterator[Chunk]:
    width = next((width for width in (_PIXELS + 1, _PIXELS + 2) if size and size % width == 0), None)
    if not width:
        cause = f"not a CIFAR binary file: its {size:,} bytes are not a whole number of {_PIXELS + 1:,}-byte rows"
        raise UserError(place, cause, "If it was cut short, copy or download it again.")
    while raw := stream.read(CHUNK_BYTES // width * width):
        rows = np.frombuffer(raw, np.uint8).reshape(-1, width)
        yield rows[:, -_PIXELS:].reshape(-1, 3, 32, 32), rows[:, -_PIXELS - 1]
