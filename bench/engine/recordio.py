"""RecordIO files of images, as im2rec writes them."""

import struct
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import mxnet as mx
import numpy as np

from bench.data import pictures
from bench.data.intake import Intake, Part, reading
from bench.errors import UserError

_MAGIC = struct.pack("<I", 0xCED7230A)


def read(intake: Intake, part: Part) -> None:
    with reading(part.path) as stream:
        if stream.read(4) != _MAGIC:
            raise UserError(part.path, "not a RecordIO file")
    pictures.store(intake, part, lambda: _records(part.path), [])


def _records(path: Path) -> Iterator[pictures.Picture]:
    file, width = mx.recordio.MXRecordIO(str(path), "r"), None
    try:
        for number in count():
            place = f"{path}, record {number}"
            try:
                if (record := file.read()) is None:
                    return
                header, content = mx.recordio.unpack(record)
            except (mx.MXNetError, struct.error, ValueError):
                raise UserError(place, "the record is damaged or cut short", "Pack or copy the file again.") from None
            label = np.array(header.label, np.float32).squeeze()
            width = width or label.size
            if label.size != width:
                raise UserError(place, f"it has {label.size} labels, after records with {width}")
            yield pictures.Picture(place, content, label)
    finally:
        file.close()
