"""Faults that can be seen in a batch before it is trained on."""

import numpy as np

from bench.data.batches import Batch
from bench.protocol.evidence import BadInput


def non_finite(batch: Batch, step: int) -> BadInput | None:
    for role, arrays in (("input", batch.inputs), ("label", batch.labels)):
        for number, array in enumerate(arrays):
            if not np.isfinite(array).all():
                where = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
                name = f"{role} {number}" if len(arrays) > 1 else f"the {role}"
                index = f" at index {list(where[1:])}" if where[1:] else ""
                value = "NaN" if np.isnan(array[where]) else str(array[where])
                return BadInput(step, int(batch.rows[where[0]]), f"{name} holds {value}{index}")
    return None


def outside_classes(batch: Batch, step: int, classes: int) -> BadInput | None:
    labels = batch.labels[0]
    wrong = np.isfinite(labels) & ((labels < 0) | (labels >= classes) | (labels != np.round(labels)))
    if not wrong.any():
        return None
    where = tuple(np.argwhere(wrong)[0].tolist())
    what = f"the label is {labels[where]:g}, but the model's {classes} outputs stand for classes 0 to {classes - 1}"
    return BadInput(step, int(batch.rows[where[0]]), what, is_class=True)
