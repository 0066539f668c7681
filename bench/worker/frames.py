"""Tells the frames of a stack that are the model's from those of the framework, matchbench and Python itself."""

from __future__ import annotations

import importlib.util
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, ContextManager
from unittest.mock import patch


class Frames:
    def __init__(self, package: str) -> None:
        """`package` is the name by which the framework is imported."""
        self._package = package

    def is_in_framework(self, file: str) -> bool:
        return file.startswith(_folder_of(self._package))

    def is_users(self, file: str) -> bool:
        """Whether the file belongs to the model, or to a library that the model uses."""
        return _is_users(file, self._package)

    def source_line(self, frames: Iterable[tuple[str, object]]) -> str | None:
        """The first of these files and lines that is the user's."""
        return next((f"{Path(file).name}:{line}" for file, line in frames if self.is_users(file)), None)

    def noting_lines(self, base: Any, note: Callable[[Any, str | None], object]) -> ContextManager[object]:
        """Within this, `note` is told of each layer of the framework's own that is built, and of the user's line."""
        usual = base.__init__

        @wraps(usual)
        def build(layer: Any, *args: Any, **options: Any) -> None:
            usual(layer, *args, **options)
            if type(layer).__module__.startswith(f"{self._package}."):
                frames = traceback.walk_stack(sys._getframe(1))
                note(layer, self.source_line((frame.f_code.co_filename, line) for frame, line in frames))

        return patch.object(base, "__init__", build)


def is_matchbenchs(file: str) -> bool:
    return file.startswith(_folder_of("bench"))


@lru_cache(maxsize=None)
def _folder_of(package: str) -> str:
    """Found by where the package is installed, since a user's folder may have the same name."""
    spec = importlib.util.find_spec(package)
    return f"{Path(spec.origin).parent}/" if spec and spec.origin else "\0"


@lru_cache(maxsize=None)
def _is_users(file: str, framework: str) -> bool:
    standard_library = file.startswith(f"{sysconfig.get_path('stdlib')}/") and "-packages/" not in file
    generated = file[:1] in ("", "<")
    return not (generated or standard_library or file.startswith((_folder_of(framework), _folder_of("bench"))))
