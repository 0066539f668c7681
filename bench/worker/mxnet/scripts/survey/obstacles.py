"""Finds the later lines of a script that would go wrong with its network in a faster mode. No patch is made then."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mxnet import gluon

from bench.protocol.script_layout import Obstacle
from bench.worker.core.scripts.code_to_come import Node, name_of
from bench.worker.mxnet.graphs.tracing import hybrid_blocks, is_one_graph
from bench.worker.mxnet.scripts import source
from bench.worker.mxnet.scripts.source import Scope

_HOOKS = ("register_forward_hook", "register_forward_pre_hook")
_COPIES = ("deepcopy", "dump", "dumps")
_REMEDY = "; call the network's hybridize(False) before it"
_SWITCHES_THE_QUEUE = (
    "switches between training and prediction, and with static_shape that can also switch calls that are still "
    "queued; use hybridized"
)
_GRAPH_MODES = ("hybridized", "partly static", "static")


class Obstacles:
    def __init__(self, scopes: Sequence[Scope], parts: Sequence[Any], arguments: Mapping[Any, Sequence[Any]]) -> None:
        """`arguments` are what each block was first called with."""
        self._parts, self._arguments = parts, arguments
        self._blocks: dict[str, list[Any]] = defaultdict(list)
        """By name: those that a variable holds, or an attribute of one."""
        for variables in (scope.variables for scope in scopes):
            attributes = (getattr(value, "__dict__", None) for value in variables.values())
            for members in (variables, *(each for each in attributes if isinstance(each, dict))):
                for name, value in members.items():
                    if isinstance(value, gluon.Block):
                        self._blocks[name].append(value)

    def among(self, to_come: Sequence[Node], mode_matters: bool) -> list[Obstacle]:
        """The obstacles among these lines. Those that rule out every graph come first.

        `mode_matters` says whether the network computes something else in training than in prediction.
        """
        found: list[Obstacle] = []
        imperative_again: set[tuple[ast.AST, Any]] = set()
        for each in to_come:
            if isinstance(call := each.node, ast.Call):
                place = source.shown(each.file, call.lineno)
                if _turns_graphs_off(call):
                    imperative_again.update((each.scope, part) for part in self._parts_in(_receiver(call)))
                for part, why in self._of_call(call):
                    if (each.scope, part) not in imperative_again:
                        found.append(Obstacle(part.name, _GRAPH_MODES, f"{place} {why}"))
                if mode_matters and _sets_the_training_flag(call):
                    found += [
                        Obstacle(part.name, ("static",), f"{place} {_SWITCHES_THE_QUEUE}") for part in self._parts
                    ]
        return sorted(found, key=lambda obstacle: -len(obstacle.modes))

    def _of_call(self, call: ast.Call) -> Iterator[tuple[Any, str]]:
        name = name_of(call.func)
        if name in _HOOKS:  # They are mostly added in a loop over layers, so any part with layers may get one.
            why = f"adds a hook, and the layers within a graph call none{_REMEDY}"
            yield from ((part, why) for part in self._parts if part._children)
        elif name == "summary":
            why = f"asks for a summary, which a hybridized network refuses{_REMEDY}"
            yield from ((part, why) for part in self._parts_in(_receiver(call)))
        elif name in _COPIES and call.args:
            why = "copies the network, which fails once it is hybridized; use save_parameters() there"
            yield from ((part, why) for part in self._parts_in(call.args[0]))
        elif all(self._refuses(block, call.args) for block in self._blocks[name]):
            why = f"passes other arguments than the training does, which a graph refuses{_REMEDY}"
            yield from ((block, why) for block in self._blocks[name])

    def _refuses(self, block: Any, written: Sequence[ast.expr]) -> bool:
        """A graph takes as many arrays as at its first call, and None only where it had None then."""
        # An RNN layer fills in its own arguments before they reach its graph.
        is_direct = block in self._parts and is_one_graph(block) and type(block).__call__ is gluon.Block.__call__
        if not (is_direct and block in self._arguments) or any(isinstance(each, ast.Starred) for each in written):
            return False
        first = self._arguments[block]
        constants = ((each.value, old) for each, old in zip(written, first) if isinstance(each, ast.Constant))
        return len(written) != len(first) or any(new is not None or old is not None for new, old in constants)

    def _parts_in(self, expression: ast.expr) -> list[Any]:
        within = {inner for block in self._blocks[name_of(expression)] for inner in hybrid_blocks(block)}
        return [part for part in self._parts if part in within]


def _sets_the_training_flag(call: ast.Call) -> bool:
    """Whether it sets that flag independently of the recording.

    With `static_shape`, a call writes its flag into operators that an earlier call may still have in the queue. Only
    a change between recording and not recording makes new operators.
    """
    name, usual_flags = name_of(call.func), {"record": True, "pause": False}
    if name not in usual_flags:
        return name in ("train_mode", "set_training")
    return any(flag is (not usual_flags[name]) for flag in _first_argument(call, "train_mode"))


def _first_argument(call: ast.Call, keyword: str) -> list[Any]:
    """Its value, if it is given as a constant, by its place or by this keyword."""
    given = [*call.args[:1], *(each.value for each in call.keywords if each.arg == keyword)]
    return [each.value for each in given if isinstance(each, ast.Constant)]


def _receiver(call: ast.Call) -> ast.expr:
    """It gives `net` for `net.summary(x)`."""
    return call.func.value if isinstance(call.func, ast.Attribute) else call.func


def _turns_graphs_off(call: ast.Call) -> bool:
    return name_of(call.func) == "hybridize" and not all(_first_argument(call, "active"))
