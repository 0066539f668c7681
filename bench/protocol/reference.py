"""A reference: what an MXNet model does, in a file that is read with NumPy alone.

It is a ZIP archive, so every member has a checksum. None is a pickle.

    about.json       {"format": 1, "model": ..., "versions": {...}, "keys": {...}}; `keys` are those of a suite
    contents.json    a `Reference`, written as `wire` writes a message
    arrays/N.npy     the arrays that it refers to
"""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from bench.errors import UserError
from bench.protocol import wire
from bench.protocol.arrays import Array, Arrays
from bench.protocol.message import Message
from bench.protocol.model_info import ModelTrait
from bench.protocol.ports import Demonstration, ShownUpdate

SUFFIX = ".reference"
FORMAT = 1
"""The messages in a reference may gain fields that have defaults. Any other change needs a new format."""
_ABOUT, _CONTENTS = "about.json", "contents.json"


@dataclass(frozen=True)
class Reference(Message):
    weights: Arrays
    batches: list[tuple[list[Array], list[Array]]]
    """The inputs and the labels of each step."""
    losses: list[float]
    demonstrations: list[Demonstration]
    """One from the first weights, and one from those that the last step began with."""
    updates: list[ShownUpdate]
    classes: int | None
    class_axis: int
    traits: frozenset[ModelTrait]


def write(reference: Reference, about: dict[str, Any], file: IO[bytes]) -> None:
    arrays: list[Array] = []
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_ABOUT, json.dumps({"format": FORMAT, **about}, indent=1))
        archive.writestr(_CONTENTS, json.dumps(wire.to_json(reference, arrays)), zipfile.ZIP_DEFLATED)
        for number, array in enumerate(arrays):
            with archive.open(f"arrays/{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (
        zipfile.BadZipFile,
        zlib.error,
        wire.ProtocolError,
        EOFError,
        LookupError,
        NotImplementedError,
        OSError,
        TypeError,
        ValueError,
    ) as error:
        cause = f"not a reference, or a damaged one ({str(error).rstrip('.')})"
        raise UserError(path, cause, "Copy it again, or make it again with `matchbench record`.") from None


def about(path: Path) -> dict[str, Any]:
    """This also checks every member against its checksum."""
    with _opened(path) as archive:
        found: dict[str, Any] = json.loads(archive.read(_ABOUT))
        if found["format"] != FORMAT:
            cause = f"it is a reference of format {found['format']}, and this matchbench reads format {FORMAT}"
            raise UserError(path, cause, "Upgrade matchbench.")
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} does not match its checksum")
        return {key: found[key] for key in ("model", "versions", "keys")}


def read(path: Path) -> Reference:
    with _opened(path) as archive:
        names = [f"arrays/{number}.npy" for number in range(len(archive.namelist()) - 2)]
        arrays = [np.load(archive.open(name), allow_pickle=False) for name in names]
        if not isinstance(found := wire.from_json(json.loads(archive.read(_CONTENTS)), arrays), Reference):
            raise TypeError(f"{_CONTENTS} holds something else")
        return found
