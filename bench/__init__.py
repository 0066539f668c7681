"""Matched benchmarks of MXNet training. See `run`, `resume` and `load`."""

from typing import TYPE_CHECKING, Any

from bench.errors import Unfinished, UserError

if TYPE_CHECKING:
    from bench.api import Result, load, resume, run

__all__ = ["Result", "Unfinished", "UserError", "load", "resume", "run"]


def __getattr__(name: str) -> Any:
    # Deferred, so that `--help` and the training processes do not pay for pandas.
    if name in __all__:
        from bench import api

        return getattr(api, name)
    raise AttributeError(f"module 'bench' has no attribute {name!r}")
