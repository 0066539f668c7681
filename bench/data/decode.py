"""From a workload's `data` key to a decoded data set."""

import hashlib
import math
from functools import partial
from pathlib import Path

from bench.data import built_in, files, normalization
from bench.data.batches import Batches
from bench.data.dataset import Dataset, Writer, cached, count_classes
from bench.data.intake import Intake
from bench.errors import UserError
from bench.suite.source import PRESENTATION_KEYS, Source
from bench.suite.workload import DEFAULT_BATCH_SIZE, Workload


def cache_key(workload: Workload) -> str:
    """Equal for workloads that can share one decoded copy."""
    data = workload.data
    source = ascii(data.model_dump(exclude=set(PRESENTATION_KEYS)) if data else workload.model.name)
    if data and (data.path or workload.model.task != "classification"):
        source += f"{workload.model.task} {data.size}"  # Image files, boxes and masks are decoded at their final size.
    return hashlib.sha256(source.encode()).hexdigest()[:16]


def needs_engine(workload: Workload) -> bool:
    """Whether only a worker can decode it."""
    return workload.data is None or workload.data.on_nodes or workload.data.is_recordio


def decode(workload: Workload, cache: Path, engine: files.Engine | None = None) -> Dataset:
    source = workload.data
    assert source is not None
    fill = partial(_fill, source=source, task=workload.model.task, engine=engine)
    return cached(cache / cache_key(workload), source.path or source.name, fill)


def _fill(writer: Writer, source: Source, task: str, engine: files.Engine | None) -> None:
    if task != "classification":
        from bench.data import scenes  # It imports Pillow.

        scenes.fill(writer, source, task)
    elif source.name == "digits":
        built_in.digits(writer, source)
    elif source.name == "synthetic":
        built_in.synthetic(writer, source)
    else:
        intake = Intake(writer, source)
        files.fill(intake, engine)
        intake.finish()
    facts = writer.facts
    facts.scale = source.scale or facts.scale
    if source.normalize and writer.rows():
        facts.mean, facts.std = normalization.measure(writer.stored("train", "input0"), facts.scale)


def check(workload: Workload, dataset: Dataset) -> None:
    """Raise now what a worker would raise about how the workload uses its data."""
    image_size(workload, dataset)
    Batches(dataset, workload, 0, workload.batch_size or DEFAULT_BATCH_SIZE).planned_steps()
    if not workload.model.is_file:
        output_width(workload, dataset)


def image_size(workload: Workload, dataset: Dataset) -> tuple[int, int] | None:
    """The size that the suite asks for, if it does."""
    size = workload.data and workload.data.size
    shape = dataset.train.inputs[0].shape[1:]
    if len(shape) != 3 and (size or workload.model.in_zoo or workload.model.name == "convnet"):
        fix = "Images are channels x height x width; set data.shape."
        raise UserError(f"{workload.name}, data", f"rows of shape {shape} are not images", fix)
    return (size, size) if size else None


def output_width(workload: Workload, dataset: Dataset) -> int:
    """The class count, or for a loss that compares like with like, the width of the label."""
    labels, loss = dataset.train.labels[0], workload.loss
    if loss and (loss.name != "softmax_cross_entropy" or not loss.options.get("sparse_label", True)):
        return math.prod(labels.shape[1:])
    if labels.ndim == 2 and labels.shape[1] > 1:
        fix = 'For one-hot labels, set loss = { name = "softmax_cross_entropy", sparse_label = false }.'
        raise UserError(workload.name, f"each row has {labels.shape[1]} labels, not one class number", fix)
    classes = (workload.data and workload.data.classes) or dataset.facts.classes or count_classes(labels)
    if not classes:
        raise UserError(workload.name, "the labels are not class numbers", 'For regression, set loss = "l2".')
    return classes
