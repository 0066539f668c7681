"""Imports MXNet and GluonCV without the work that would only slow or stop them."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import FunctionType, ModuleType
from typing import Any


def hidden(package: str) -> AbstractContextManager[None]:
    """Meanwhile, importing the package fails as if it were not installed."""
    return _replaced(package, None)


@contextmanager
def _replaced(name: str, stand_in: ModuleType | None) -> Iterator[None]:
    kept = sys.modules.get(name)
    sys.modules[name] = stand_in  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[name]
        if kept:
            sys.modules[name] = kept


class _ImportedOnFirstUse(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:  # It is still standing in, so an import would only find it again.
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)


@contextmanager
def quickly() -> Iterator[None]:
    """An import of MXNet in here puts off what most runs never need. That is about two thirds of its time.

    MXNet imports scikit-learn for one base class, and SciPy's statistics for two functions that are seldom called. It
    also compiles a function for each of its operators.
    """
    stand_ins = {"sklearn": None, "scipy.stats": _ImportedOnFirstUse("scipy.stats")}
    for name in {"mxnet.ndarray.register", "mxnet.symbol.register"} - sys.modules.keys():
        sys.meta_path.insert(0, AroundImport(name, _operators_compiled_on_first_use))
    with ExitStack() as stack:
        for name in stand_ins.keys() - sys.modules.keys():
            stack.enter_context(_replaced(name, stand_ins[name]))
        yield


class AroundImport:
    """A finder that runs a module's next import within a context manager, which is given the still empty module."""

    def __init__(self, name: str, around: Callable[[ModuleType], AbstractContextManager[None]]) -> None:
        self._name, self._around = name, around

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != self._name:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        usual = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            with self._around(module):
                usual(module)

        spec.loader.exec_module = exec_module
        return spec


@contextmanager
def _operators_compiled_on_first_use(module: ModuleType) -> Iterator[None]:
    """The module writes the text of each operator's function, and hands it to `exec`.

    Only its `def` line is compiled then. The first call puts the real code into that same function, so that later
    calls cost what they always do.
    """
    variables = vars(module)
    written: list[tuple[FunctionType, str]] = []

    def define(text: str, _: None, defined: dict[str, FunctionType]) -> None:
        def_line = text.lstrip().partition("\n")[0]
        exec(f"{def_line} return _real_call({len(written)}, locals())()", variables, defined)
        written.extend((function, text) for function in defined.values())

    def real_call(number: int, arguments: Any) -> Callable[[], Any]:
        function, text = written[number]
        defined: dict[str, FunctionType] = {}
        exec(text, variables, defined)
        function.__code__ = defined.popitem()[1].__code__
        bound = inspect.BoundArguments(inspect.signature(function, follow_wrapped=False), arguments)
        return functools.partial(function, *bound.args, **bound.kwargs)

    variables.update(exec=define, _real_call=real_call)  # In that module alone, this hides the built-in `exec`.
    yield
