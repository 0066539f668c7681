"""Which block and which line of the model made an operator."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, ContextManager

import mxnet as mx
from mxnet.symbol import register

from bench.protocol.operators import Operator, Site
from bench.worker.mxnet.error_texts import FRAMES
from bench.worker.mxnet.graphs import operators

# Gluon's own, which call a model's. A model may give `self` any name.
_METHODS_OF_A_LAYER = ("forward", "_get_graph")
_of_node: dict[str, Operator] = {}
_pretended: list[tuple[FrameType, Site]] = []
made_at: dict[str | None, str | None] = {}
"""For each of Gluon's own layers, by name: the user's line that built it."""


def noting_where_layers_are_made() -> ContextManager[object]:
    return FRAMES.noting_lines(mx.gluon.Block, lambda layer, line: made_at.update({layer.name: line}))


def here() -> Site:
    frames = []
    outermost, outer_site = _pretended[-1] if _pretended else (None, Site())
    frame: FrameType | None = sys._getframe(1)
    while frame and frame is not outermost:
        frames.append(frame)
        frame = frame.f_back
    owners = (frame.f_locals.get("self") for frame in frames if frame.f_code.co_name in _METHODS_OF_A_LAYER)
    layer = next((owner.name for owner in owners if isinstance(owner, mx.gluon.Block)), outer_site.layer)
    source = FRAMES.source_line((frame.f_code.co_filename, frame.f_lineno) for frame in frames)
    return Site(layer, source or outer_site.source)


def call_as_if_from(site: Site, function: Callable[..., Any], *args: Any) -> Any:
    """For a call that is made again, from elsewhere than the place that first made it."""
    _pretended.append((sys._getframe(), site))
    try:
        return function(*args)
    finally:
        _pretended.pop()


def named(node: str) -> Operator | None:
    """The operator of a graph node, if this process made the node."""
    return _of_node.get(node)


def operator_of(call: operators.Call) -> Operator:
    if not call.node:
        return Operator(call.op, here())
    made = named(call.node)
    return Operator(call.op, made.site if made else Site(call.node))


def remember_symbols() -> None:
    """From now on, note where each graph node is made."""
    create = register._symbol_creator

    def remembering(handle: int, args: Any, kwargs: Any, keys: Any, values: Any, name: str, *rest: Any) -> Any:
        site = here()
        _of_node[name] = Operator(operators.name_of(handle), Site(site.layer or name, site.source))
        return create(handle, args, kwargs, keys, values, name, *rest)

    register._symbol_creator = remembering
