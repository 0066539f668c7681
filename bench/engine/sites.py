"""Which block and which line of the model made an operator."""

import sys
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any

import mxnet as mx
from mxnet.symbol import register

import bench
from bench.engine import operators
from bench.protocol.evidence import Site

_MACHINERY = (
    *(f"{Path(module.__file__ or '').parent}/" for module in (mx, bench)),
    f"{Path(sys.base_prefix)}/lib",
    "<",
)
_of_node: dict[str, Site] = {}
operator_of_node: dict[str, str] = {}


def source_line(frames: Iterable[tuple[str, int | None]]) -> str | None:
    """The first of these files and lines that belongs to the model."""
    for file, line in frames:
        library = "-packages/" in file and not file.startswith(_MACHINERY[:2])
        if library or not (file.startswith(_MACHINERY) or file == ""):
            return f"{Path(file).name}:{line}"
    return None


def here() -> Site:
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        frames.append(frame)
        frame = frame.f_back
    owners = (frame.f_locals.get("self") for frame in frames if frame.f_code.co_name in ("forward", "hybrid_forward"))
    layer = next((owner.name for owner in owners if isinstance(owner, mx.gluon.Block)), None)
    return Site(layer, source_line((frame.f_code.co_filename, frame.f_lineno) for frame in frames))


def of_node(name: str) -> Site:
    site = _of_node.get(name, Site())
    return Site(site.layer or name, site.source)


def remember_symbols() -> None:
    """From now on, note where each graph node is made."""
    create = register._symbol_creator

    def remembering(handle: int, args: Any, kwargs: Any, keys: Any, values: Any, name: str, *rest: Any) -> Any:
        _of_node[name], operator_of_node[name] = here(), operators.name_of(handle)
        return create(handle, args, kwargs, keys, values, name, *rest)

    register._symbol_creator = remembering
