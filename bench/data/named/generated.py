"""Data that needs no files."""

import math
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from bench.data.builder import DatasetBuilder, Part
from bench.protocol.dataset import Writer
from bench.suite.source import Source

_CHUNK_VALUES = 1 << 22
_DEFAULT_VALUES = 1 << 26


def digits(writer: Writer, source: Source | None = None) -> None:
    """scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak, UCI), 1x8x8. Every fifth is for testing."""
    # To import scikit-learn for this one file would take over a second.
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.loadtxt(str(file), int, delimiter=",")
    images, labels = (table[:, :-1].reshape(-1, 1, 8, 8) / 8 - 0.6).astype(np.float32), table[:, -1]
    held_out = np.arange(len(images)) % 5 == 4
    builder = DatasetBuilder(writer, source or Source(name="digits"))
    for split, rows in (("train", ~held_out), ("test", held_out)):
        builder.take(Part(split, Path("digits")), [(images[rows], labels[rows])])
    writer.facts.classes = 10


def synthetic(writer: Writer, source: Source) -> None:
    """Gaussian noise around one random centre per class, so that there is something to learn."""
    shape = source.shape or (3, 32, 32)
    classes = source.classes or 10
    values = math.prod(shape)
    rows = source.rows or max(64, min(2048, _DEFAULT_VALUES // values))
    writer.reserve(rows * values * 4)
    rng = np.random.default_rng(0)
    chunk = max(1, _CHUNK_VALUES // values)
    for start in range(0, rows, chunk):
        labels = rng.integers(classes, size=min(chunk, rows - start))
        inputs = rng.standard_normal((len(labels), *shape), np.float32)
        for label in np.unique(labels):
            inputs[labels == label] += 0.5 * np.random.default_rng([1, label]).standard_normal(shape, np.float32)
        writer.append([inputs], [labels])
    writer.facts.classes = classes
