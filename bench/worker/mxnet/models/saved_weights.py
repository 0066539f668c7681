"""Weights from a .params file."""

from __future__ import annotations

import glob
import re
from typing import Any

import mxnet as mx

from bench.errors import UserError
from bench.protocol.arrays import Arrays
from bench.protocol.node import NodePaths
from bench.protocol.workload import WorkloadSpec
from bench.text import count, listing

GIVE_THE_DATA = "Give the data that the model was made for, with --data."


def _read(file: str, paths: NodePaths) -> dict[str, Any]:
    try:
        stored = mx.nd.load_frombuffer(paths.local(file).read_bytes())
    except mx.MXNetError:
        raise UserError(file, "not a .params file, or a damaged one") from None
    if not isinstance(stored, dict):
        raise UserError(file, "its arrays have no names")
    return {re.sub("^(arg|aux):", "", key): array for key, array in stored.items()}


def refuse_data_of_another_shape(workload: WorkloadSpec, shapes: dict[str, Any], data: str, paths: NodePaths) -> None:
    """An exported graph takes its input sizes from the data, so only its saved weights show what it was made for.

    `shapes` are those that the data gives the weights. If no data was chosen, the weights beside the graph are asked.
    """
    graph = paths.local(workload.model.name)
    beside = graph.parent.glob(f"{glob.escape(re.sub('-symbol$', '', graph.stem))}-[0-9][0-9][0-9][0-9].params")
    file = workload.params or (max(map(str, beside), default=None) if workload.data.name == "digits" else None)
    for name, array in _read(file, paths).items() if file else ():
        # Another number of outputs is a layer replaced for fine-tuning. Another number of inputs comes from the data.
        if name in shapes and array.shape != shapes[name] and array.shape[0] == shapes[name][0]:
            saved, needed = ("x".join(map(str, shape)) for shape in (array.shape, shapes[name]))
            cause = f"its weights do not fit the data ({data}): {name} was saved as {saved}, and would be {needed}"
            raise UserError(graph.name, cause, GIVE_THE_DATA)


def load_into(weights: Arrays, net: Any, file: str, paths: NodePaths) -> tuple[str, list[str]]:
    """Take what the file has. Returns a note on it, and the parameters that it lacks, as it may for fine-tuning."""
    stored = _read(file, paths)
    # save_parameters() names by position, export() and checkpoints by full name, save_params() without the prefix.
    spellings = [
        {key: parameter.name for key, parameter in net._collect_params_with_prefix().items()},
        {name: name for name in weights},
        {re.sub(f"^{re.escape(net.prefix)}", "", name): name for name in weights},
    ]
    names = max(spellings, key=lambda spelling: len(spelling.keys() & stored.keys()))
    fitting = {key for key in stored if names.get(key) in weights and stored[key].shape == weights[names[key]].shape}
    if not fitting:
        fix = f"It holds {listing(stored, 5)}; the model has {listing(weights, 5)}."
        raise UserError(file, "no array in it has the name and shape of one of the model's parameters", fix)
    for key in fitting:
        weights[names[key]] = stored[key].asnumpy().astype(weights[names[key]].dtype)
    note = f"Loaded {len(fitting)} of {count(len(weights), 'parameter')} from {paths.local(file).name}."
    if drawn := sorted(weights.keys() - {names[key] for key in fitting}):
        note += f" Not in it, or of another shape, so initialized afresh: {listing(drawn, 5)}."
    if unused := sorted(stored.keys() - fitting):
        note += f" Unused: {listing(unused, 5)}."
    return note, drawn
