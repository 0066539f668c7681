"""Prepares a match: finds the dtypes that the model takes, looks at one step, and keeps the model's first weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import nn

from bench.errors import UserError
from bench.protocol import pytorch_keys
from bench.protocol.arrays import Array
from bench.protocol.model_info import ModelInfo, ModelTrait, OwnChoices, VariantInfo, model_traits
from bench.protocol.node import NodePaths
from bench.protocol.recorded_step import RecordedCall, RecordedStep
from bench.protocol.requests import Prepare
from bench.protocol.rows import SparseRows, stored_values
from bench.protocol.workload import VariantSpec
from bench.worker.batches import checks, shapes, summary
from bench.worker.batches.order import Batches
from bench.worker.core.recording import record
from bench.worker.core.runner import Unsupported
from bench.worker.core.unrolled import TensorTools
from bench.worker.core.variants import first_that_applies
from bench.worker.torch import like_mxnet, traits
from bench.worker.torch.model import Model
from bench.worker.torch.optimizers import Updater
from bench.worker.torch.tensors import TENSORS, tensors_in
from bench.worker.torch.unrolled import TorchStep

_NO_SUCH_MODE = "PyTorch has no {} mode: it has eager, which is also called imperative, and compiled, or hybridized"
_OWN_16_BITS = "the model computes in 16 bits of its own accord, so its rounding cannot be told from a fault"


class _ShapesOnly(TensorTools):
    """Preparing needs no values, and those of a large batch would not fit on the host."""

    def to_numpy(self, tensor: Any) -> Array:
        return np.broadcast_to(
            np.zeros((), np.float32 if tensor.is_floating_point() else np.int64), tuple(tensor.shape)
        )

    def flatten(self, nested: Any) -> list[Any]:
        return tensors_in(nested)


def prepare(request: Prepare, paths: NodePaths) -> ModelInfo:
    workload, original = request.workload, request.original
    model = Model(workload, request.seed, request.device, paths, is_port=bool(original))
    _refuse_what_cannot_run(model, request)
    dataset = model.dataset
    batches = Batches(
        dataset, workload, request.seed, shapes.batch_size(workload, dataset), shapes.image_size(workload, dataset)
    )
    is_tied = bool(original and original.has("gamma_per_group") and like_mxnet.tie_group_norms(model.net))
    first_state = _find_dtypes(model, batches, bool(original and original.data.classes))
    changed = [
        name
        for name, x in model.buffers().items()
        if x.is_floating_point() and name in first_state and not torch.equal(x, first_state[name])
    ]
    buffers = [name for name in first_state if ".running_" in f".{name}" or (name in changed and not original)]
    weights = TENSORS.to_host({**model.parameters(), **{name: first_state[name] for name in buffers}})
    model.freeze()
    own = workload.but(optimizer=workload.optimizer.but(options={})) if model.function("optimizer") else workload
    updater = Updater(model, own, batches.planned_steps())

    step = TorchStep(model, model.to_device(batches[0]), False, nullcontext, nullcontext, {})
    step.tensors = _ShapesOnly()
    recorded = record(step, weights, "loss")
    names = {call.operator.name for call in recorded.calls}
    classes, class_axis = (original.data.classes, original.data.class_axis) if original else _classes(recorded, batches)
    has_quantities = not names.isdisjoint(traits.COMPARING_QUANTITIES)
    data = summary.data_info(batches, classes, class_axis, "int" in model.dtypes[0][0], has_quantities)
    found: dict[ModelTrait, object] = {
        "draws": any(call.has("draws") for call in recorded.calls),
        "edits_weights": model.function("after_step"),
        "may_warm_up": workload.warms_up or updater.scheduler or model.function("after_step"),
    }
    if original:
        notes = [like_mxnet.GROUPS_TIED] * is_tied
    else:
        notes = [*dataset.facts.notes, *_notes(model, request), *summary.notes(batches, classes)]
    statistics = (recorded.values[number].name for call in recorded.calls for number in call.statistics or ())
    return ModelInfo(
        weights,
        batches.planned_steps(),
        batches.size,
        {name: _variant_info(variant) for name, variant in request.variants.items()},
        data,
        model_traits(found),
        OwnChoices(type(updater.optimizer).__name__.lower() if updater.is_own and not original else None),
        learning_rate=updater.rate,
        statistics=tuple(filter(None, dict.fromkeys(statistics))),
        audit_limit=_OWN_16_BITS if any(call.has("in_16_bits") for call in recorded.calls) else None,
        notes=tuple(notes),
        details={"is_port": bool(original), "is_tied": is_tied, "dtypes": model.dtypes, "buffers": buffers},
    )


def _refuse_what_cannot_run(model: Model, request: Prepare) -> None:
    workload, original = request.workload, request.original
    if any(isinstance(rows, SparseRows) for rows in model.dataset.train.inputs):
        raise Unsupported("a PyTorch model cannot be given sparse rows")
    if problem := pytorch_keys.untranslated(workload, bool(model.function("optimizer")), model.loss.is_own):
        raise Unsupported(f"{problem[1]}. {problem[2]}".rstrip("."))
    # A loss that the MXNet model brings with it has no name, and the port would train with cross-entropy.
    if original and not (workload.loss or original.data.classes or model.loss.is_own):
        raise Unsupported("the port needs a loss() of its own, as the Gluon model has one")
    if not (model.dataset.train.labels or workload.loss or model.loss.is_own):
        fix = "Define loss() in the model file. To train the model to rebuild its input, use --loss l2."
        raise UserError(model.place, "the data has no labels, so the default loss cannot be used", fix)


def _ways_to_feed(model: Model, batches: Batches, takes_classes: bool) -> Iterator[tuple[list[str], list[str]]]:
    """The dtypes of the inputs and of the labels that are worth trying, with the likeliest first.

    MXNet takes everything as floats, so that is how the data comes. PyTorch needs integers for classes and indices.
    """
    train, real = model.dataset.train, next((p.dtype for p in model.net.parameters() if p.is_floating_point()), None)
    floats = str(real or torch.float32).rpartition(".")[2]
    whole_labels = [n for n in range(len(train.labels)) if f"label{n}" not in model.dataset.facts.fractional]
    looks_up = any(isinstance(layer, (nn.Embedding, nn.EmbeddingBag)) for layer in model.net.modules())

    def ways(arrays: Sequence[Any], whole: Sequence[int], integers_first: bool) -> list[list[str]]:
        as_floats, as_integers = [floats] * len(arrays), ["int64" if n in whole else floats for n in range(len(arrays))]
        as_given = [
            each.name if each.kind != "f" else floats for each in (stored_values(rows).dtype for rows in arrays)
        ]
        found = [as_integers, as_floats] if integers_first else [as_floats, as_integers]
        is_as_given = batches.workload.data.from_model_file and as_given != as_floats
        return [list(each) for each in dict.fromkeys(map(tuple, [as_given, *found] if is_as_given else found))]

    inputs = ways(train.inputs, batches.whole_numbered_inputs(), looks_up)
    return product(inputs, ways(train.labels, whole_labels, takes_classes or model.loss.takes_classes))


def _find_dtypes(model: Model, batches: Batches, takes_classes: bool) -> dict[str, Any]:
    """Take a step with each way of feeding the model, until one works. Returns the buffers from before that."""
    errors: list[Exception] = []
    first_state: dict[str, Any] = {}
    outputs = None
    for dtypes in _ways_to_feed(model, batches, takes_classes):
        model.dtypes = dtypes
        try:
            model.make_lazy_weights(model.to_device(batches[0]))
            first_state = first_state or {name: buffer.clone() for name, buffer in model.buffers().items()}
            batch = model.to_device(batches[0])
            outputs = model.call(model.net, batch.inputs)
            if model.loss.takes_classes and not model.loss.is_own:
                _refuse_wrong_labels(batches, tensors_in(outputs)[0].shape[-1])
            loss = model.loss_of(outputs, batch.labels)
            if loss.requires_grad:
                loss.sum().backward()
            return first_state
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            errors.append(error)
    # An error about dtypes may only be this search's own doing.
    raise next((error for error in errors if "type" not in str(error).lower()), errors[0])


def _refuse_wrong_labels(batches: Batches, classes: int) -> None:
    if bad := checks.outside_classes(batches[0], 0, classes):
        fix = 'Give the model an output for each class, numbered from 0; or for regression, set loss = "l2".'
        raise UserError(f"{batches.workload.data.name}, row {bad.row}", bad.what, fix)


def _classes(step: RecordedStep, batches: Batches) -> tuple[int | None, int]:
    """How many classes the first output scores and along which axis, if the loss takes every label as one of them."""

    def comes_from(number: int, is_origin: Any) -> bool:
        while not is_origin(number):
            call: RecordedCall | None = step.producer.get(number)
            if not call or len(call.inputs) != 1 or not call.has("rearranges", "ends_a_loss"):
                return False
            if step.values[call.inputs[0]].array.size != step.values[number].array.size:
                return False
            number = call.inputs[0]
        return True

    labels = batches.dataset.train.labels
    for call in (call for call in step.calls if "ignore_index" in call.settings and len(labels) == 1):
        scores, label = (step.values[number].array for number in call.inputs[:2])
        takes_the_label = label.dtype.kind == "i" and comes_from(
            call.inputs[1], lambda n: step.values[n].kind == "label"
        )
        is_never_ignored = not (stored_values(labels[0]) == int(call.settings["ignore_index"])).any()
        if (
            takes_the_label
            and is_never_ignored
            and scores.ndim > 1
            and comes_from(call.inputs[0], step.outputs[0].__eq__)
        ):
            shape, classes = step.values[step.outputs[0]].array.shape, scores.shape[1]
            if call.inputs[0] == step.outputs[0] or shape[-1] == classes:
                return classes, 1 if call.inputs[0] == step.outputs[0] else -1
    return None, -1


def _notes(model: Model, request: Prepare) -> Iterator[str]:
    reasons = {
        "after_step()": model.function("after_step"),
        "clip_gradient": request.workload.optimizer.options.get("clip_gradient"),
    }
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        yield f"Because of {reason}, every variant waits for the device twice a step, which lowers throughput."
    if model.function("metrics"):
        yield "metrics() is for MXNet's metrics, and is not called for a PyTorch model."


def _variant_info(variant: VariantSpec) -> VariantInfo:
    limits = [
        (variant.mode in ("static", "symbolic"), _NO_SUCH_MODE.format(variant.mode)),
        (
            variant.dtype == "float16",
            "a PyTorch model is not cast to float16, since its optimizers would be too; use amp",
        ),
        (variant.workers > 1, "a PyTorch model is run in one process"),
    ]
    return VariantInfo(variant.mode, first_that_applies(limits))
