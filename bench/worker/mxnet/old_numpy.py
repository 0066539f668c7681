"""Lets MXNet, GluonCV and the code that was written for them run on a NumPy that has dropped some of their names.

Python 3.12 has no NumPy that is old enough to have them all.
"""

from __future__ import annotations

import numpy as np

_BUILT_IN_TYPES = {"bool": bool, "int": int, "float": float, "complex": complex, "object": object, "str": str}
_HAS_DROPPED_THEM = tuple(map(int, np.__version__.split(".")[:2])) >= (1, 24)


def restore_names() -> None:
    for name, kind in _BUILT_IN_TYPES.items() if _HAS_DROPPED_THEM else ():
        vars(np).setdefault(name, kind)


def lines() -> list[str]:
    """What a script that runs without matchbench needs before it imports MXNet, with this interpreter's NumPy."""
    return ["import numpy", "numpy.bool = bool  # MXNet uses this name, which NumPy has dropped."] * _HAS_DROPPED_THEM
