"""What a workload's data implies for the size of its model's input and output."""

from __future__ import annotations

import math

import numpy as np

from bench.errors import UserError
from bench.protocol.dataset import Dataset, count_classes
from bench.protocol.workload import DEFAULT_BATCH_SIZE, WorkloadSpec


def image_size(workload: WorkloadSpec, dataset: Dataset) -> tuple[int, int] | None:
    """The size that the suite asks for, if it asks for one. Raises if the model needs images and gets other rows."""
    size = workload.data.size
    shape = dataset.train.inputs[0].shape[1:]
    if len(shape) != 3 and (size or workload.model.in_zoo or workload.model.name == "convnet"):
        fix = "Images are channels x height x width; set data.shape."
        raise UserError(f"{workload.name}, data", f"rows of shape {shape} are not images", fix)
    return (size, size) if size else None


def output_width(workload: WorkloadSpec, dataset: Dataset) -> int:
    """The class count, or for a loss that compares like with like, the width of the label."""
    if not dataset.train.labels:
        if classes := workload.predict and (workload.data.classes or workload.model.options.get("classes")):
            return int(classes)
        fix = "Say how many classes there are, with data.classes." if workload.predict else ""
        raise UserError(workload.name, "the data has no labels", fix or "Sort images into a folder for each class.")
    labels, loss = dataset.train.labels[0], workload.loss
    if loss and (loss.name != "softmax_cross_entropy" or not loss.options.get("sparse_label", True)):
        return math.prod(labels.shape[1:])
    if labels.ndim == 2 and labels.shape[1] > 1:
        fix = 'For one-hot labels, set loss = { name = "softmax_cross_entropy", sparse_label = false }.'
        raise UserError(workload.name, f"each row has {labels.shape[1]} labels, not one class number", fix)
    classes = workload.data.classes or dataset.facts.classes or count_classes(np.asarray(labels))
    if not classes:
        raise UserError(workload.name, "the labels are not class numbers", 'For regression, set loss = "l2".')
    return classes


def batch_size(workload: WorkloadSpec, dataset: Dataset) -> int:
    """Rows a step. If the loader's batches are used as it made them, this is their average."""
    starts = dataset.train.batch_starts
    if starts is None:
        return workload.batch_size or dataset.facts.batch_size or DEFAULT_BATCH_SIZE
    sizes = np.diff(starts)
    if workload.batch_size not in (None, sizes.max()):
        cause = "the loader's batches differ in shape, so their rows cannot be put in batches of another size"
        raise UserError(f"{workload.name}, batch_size", cause, "Set the batch size in data().")
    return round(float(sizes.mean()))
