"""Tells what kind of data a path holds, and hands it to that kind's reader."""

from collections.abc import Callable
from pathlib import Path

from bench.data import cifar, idx, npz, published
from bench.data.dataset import Writer
from bench.data.intake import Intake, Part, reading
from bench.errors import UserError
from bench.suite.source import Source

Reader = Callable[[Intake, Part], None]


def fill(writer: Writer, source: Source) -> None:
    intake = Intake(writer, source)
    path = Path(source.path) if source.path else published.locate(source.name or "")
    if path.is_dir():
        for kind in (idx, cifar):
            if parts := kind.parts(path):
                for part in parts:
                    kind.read(intake, part)
                return
        raise UserError(path, "no data here")
    with reading(path) as stream:
        head = stream.read(512)
    if idx.recognizes(head):
        idx.read(intake, Part("train", path))
    else:
        npz.read(writer, source)
