"""Which module and which line of the model called an operator."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any, ContextManager

from torch import nn

from bench.protocol.operators import Site
from bench.worker.torch.errors import FRAMES

_MADE_AT = "_matchbench_made_at"


def noting_where_layers_are_made() -> ContextManager[object]:
    return FRAMES.noting_lines(nn.Module, lambda layer, line: vars(layer).update({_MADE_AT: line}))


def made_at(layer: Any) -> str | None:
    return getattr(layer, _MADE_AT, None)


class Sites:
    def __init__(self, modules: Mapping[str, Any]) -> None:
        """`modules` has the network under the empty name, and any other module under its own."""
        self.paths: dict[Any, str] = {}
        """Each module's path. That includes one which is held in a plain list or dict, and so is not registered."""
        for prefix, module in modules.items():
            self._add(module, prefix)

    def _add(self, held: Any, path: str) -> None:
        if isinstance(held, nn.Module) and held not in self.paths:
            self.paths[held] = path
            members = {**held._modules, **{key: value for key, value in vars(held).items() if key[0] != "_"}}
        elif isinstance(held, (list, tuple, dict)) and len(held):
            members = dict(held) if isinstance(held, dict) else dict(enumerate(held))
            members = {key: each for key, each in members.items() if isinstance(each, nn.Module)}
        else:
            return
        for key, member in members.items():
            self._add(member, f"{path}.{key}".lstrip("."))

    def here(self) -> tuple[Site, Any]:
        """The site of the present call, and the innermost module that is being called."""
        frames = []
        frame: FrameType | None = sys._getframe(1)
        while frame:
            frames.append(frame)
            frame = frame.f_back
        callers = (frame.f_locals.get("self") for frame in frames if frame.f_code.co_name == "_call_impl")
        layer = next((caller for caller in callers if caller in self.paths), None)
        source = FRAMES.source_line((frame.f_code.co_filename, frame.f_lineno) for frame in frames)
        return Site(self.paths.get(layer) or None, source), layer
