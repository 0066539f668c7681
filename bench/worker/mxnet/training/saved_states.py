"""Reads what `Trainer.save_states` wrote, and lets a run go on from it."""

from __future__ import annotations

import copy
import pickle
from typing import Any

import mxnet as mx

from bench.errors import UserError
from bench.protocol.node import NodePaths
from bench.protocol.ports import OptimizerState
from bench.protocol.workload import Choice
from bench.worker.mxnet.graphs.operators import as_list

_OPTIONS = {"sgd": ("momentum",), "nag": ("momentum",), "adam": ("beta1", "beta2", "epsilon")}


def load(runner: Any, file: str, paths: NodePaths) -> OptimizerState:
    states, optimizer = _read(file, paths)
    kind = type(optimizer).__name__.lower()
    if kind not in _OPTIONS:
        cause = f"it holds the states of {type(optimizer).__name__}, and only those of SGD, NAG and Adam are converted"
        raise UserError(file, cause, "Leave --states out, to convert the weights alone.")
    moments = {index: [] if state is None else as_list(state) for index, state in states.items()}
    names = _names(runner, moments, file)
    places = {index: runner.trained.index(names[index]) for index in states}

    updates, schedule = optimizer.num_update, copy.deepcopy(optimizer.lr_scheduler)
    options = {key: float(getattr(optimizer, key)) for key in ("wd", *_OPTIONS[kind])}
    options["learning_rate"] = float(schedule(updates + 1) if schedule else optimizer.lr)
    if (optimizer.clip_gradient or 0) > 0:
        options["clip_gradient"] = float(optimizer.clip_gradient)

    optimizer.param_dict = runner.updater.optimizer.param_dict
    optimizer._all_index_update_counts = {runner.context.device_id: dict.fromkeys(places.values(), updates)}
    runner.trainer._optimizer = runner.updater.optimizer = optimizer
    runner.updater.aggregate_updates = optimizer.aggregate_num > 0
    runner.updater.states = {places[index]: state for index, state in states.items()}
    runner.updater.states_synced = dict.fromkeys(places.values(), False)
    by_name = [
        {names[index]: arrays[number].asnumpy() for index, arrays in moments.items()}
        for number in range(min(map(len, moments.values())))
    ]
    return OptimizerState(Choice(kind, options), updates, by_name)


def _read(file: str, paths: NodePaths) -> tuple[dict[int, Any], Any]:
    """The file is a pickle, as MXNet writes it. It is read in the process that runs the user's model."""
    try:
        found = pickle.loads(paths.local(file).read_bytes())
    except Exception as error:
        raise UserError(file, f"not a file of Trainer.save_states(), or a damaged one ({error})") from None
    if not (isinstance(found, tuple) and len(found) == 2 and isinstance(found[1], mx.optimizer.Optimizer)):
        raise UserError(file, "it does not hold an optimizer, as a Trainer's file does and a Module's does not")
    if not found[0]:
        raise UserError(file, "it was saved before the first update, so it holds no states", "Leave --states out.")
    if found[1].multi_precision:
        raise UserError(file, "states that were saved with multi_precision are not converted", "Leave --states out.")
    return found[0], found[1]


def _names(runner: Any, moments: dict[int, list[Any]], file: str) -> list[str]:
    """The file knows a parameter only by its number. A Trainer numbers a dict by name, and a list as it stands."""
    parameters = runner.parameters
    as_built = [name for block in runner.parts.blocks for name in block.collect_params() if name in parameters]
    trained = [name for name in parameters if parameters[name].grad_req != "null"]
    for names in (list(parameters), as_built, trained, [name for name in as_built if name in trained]):
        shapes = {index: parameters[name].shape for index, name in enumerate(names) if name in trained}
        if all(i in shapes and all(each.shape == shapes[i] for each in arrays) for i, arrays in moments.items()):
            return names
    fix = "It must come from a Trainer of this model's collect_params()."
    raise UserError(file, "the shapes of its states are not those of the model's parameters", fix)
