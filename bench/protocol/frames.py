"""Tells the frames of a stack that are the model's from those of MXNet, matchbench and Python itself."""

import importlib.util
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path


@cache
def _folder_of(package: str) -> str:
    """Found by where the package is installed, since a user's folder may have the same name."""
    spec = importlib.util.find_spec(package)
    return f"{Path(spec.origin).parent}/" if spec and spec.origin else "\0"


@cache
def is_in_mxnet(file: str) -> bool:
    return file.startswith(_folder_of("mxnet"))


@cache
def _is_the_models(file: str) -> bool:
    standard_library = file.startswith(f"{sysconfig.get_path('stdlib')}/") and "-packages/" not in file
    return not (file[:1] in ("", "<") or standard_library or is_in_mxnet(file) or file.startswith(_folder_of("bench")))


def source_line(frames: Iterable[tuple[str, object]]) -> str | None:
    """The first of these files and lines that belongs to the model, or to a library that it uses."""
    return next((f"{Path(file).name}:{line}" for file, line in frames if _is_the_models(file)), None)
