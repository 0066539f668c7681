"""apache/mxnet#9912: from the second epoch on, the loss is 0.0 and the accuracy NaN.

A CSVIter gives nothing more until it is reset, so the script summed no losses and divided by no samples.
"""

import tempfile
from pathlib import Path

import mxnet as mx
import numpy as np
from shapes import digits


class NeverRewound(mx.io.DataIter):
    def __init__(self, inner: mx.io.DataIter) -> None:
        super().__init__(inner.batch_size)
        self.inner = inner

    def next(self) -> mx.io.DataBatch:
        return self.inner.next()

    def reset(self) -> None:
        """This is the fault."""


def csv_iterator() -> mx.io.DataIter:
    pixels, labels = digits()
    folder = tempfile.TemporaryDirectory()
    files = {"data_csv": pixels[:1792] / 16, "label_csv": labels[:1792]}
    for name, array in files.items():
        np.savetxt(Path(folder.name, name), array, fmt="%g", delimiter=",")
    iterator = mx.io.CSVIter(**{name: str(Path(folder.name, name)) for name in files}, data_shape=(64,), batch_size=64)
    iterator.folder = folder  # The files last as long as the iterator.
    return iterator


def model() -> mx.gluon.HybridBlock:
    return mx.gluon.nn.Dense(10)


def data() -> mx.io.DataIter:
    return NeverRewound(csv_iterator())


def metrics() -> list[mx.metric.EvalMetric]:
    return [mx.metric.Accuracy()]
