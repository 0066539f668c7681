"""What a script calls its objects, and where it does things, as read from the stack while it runs."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import mxnet as mx

from bench.worker.core.scripts import code_to_come, steps
from bench.worker.core.scripts.steps import Place
from bench.worker.mxnet.error_texts import FRAMES

ABSENT = object()
_OURS = os.path.dirname(__file__), os.path.dirname(steps.__file__)
_LONGEST_LIST_SEARCHED = 200
_INDEXED = (list, tuple, Mapping, mx.gluon.nn.Sequential, mx.gluon.nn.HybridSequential)


def place() -> Place:
    """The innermost line outside MXNet and these hooks."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_OURS) or FRAMES.is_in_framework(frame.f_code.co_filename)
    ):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def callers() -> int:
    """A hash of where each of the calls under way was made."""
    frame, calls = sys._getframe(1).f_back, []
    while frame:
        calls.append((id(frame.f_code), frame.f_lasti))
        frame = frame.f_back
    return hash(tuple(calls))


def is_users(file: str) -> bool:
    """Whether a source file is the script, or a module that is not installed as a library."""
    return FRAMES.is_users(file) and "-packages/" not in file


def may_train(file: str) -> bool:
    """Whether a source file is the user's, or one of a library's that has a training loop, as GluonTS has."""
    return is_users(file) or (FRAMES.is_users(file) and b"autograd.record(" in Path(file).read_bytes())


def shown(file: str, line: int) -> str:
    return f"{os.path.basename(file)}:{line}"


def in_a_line(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if FRAMES.is_users(frame.filename)]
    place = f" at {shown(frames[-1].filename, frames[-1].lineno or 0)}" if frames else ""
    return f"{type(error).__name__}{place}: {next(iter(str(error).splitlines()), '')}".rstrip(": .")


def here() -> str:
    return shown(*place())


@dataclass
class Scope:
    """One of the user's functions, or a module's top level, as it stands."""

    file: str
    line: int
    variables: dict[str, Any]

    @functools.cached_property
    def _nodes(self) -> list[ast.AST]:
        return list(ast.walk(ast.parse("".join(linecache.getlines(self.file)))))

    def loops(self) -> list[tuple[int, set[str]]]:
        """Those that the scope is in, within its own function, from the outermost: the line, and the names it sets."""
        found: list[tuple[int, set[str]]] = []
        for node in self._nodes:  # Outer nodes come first.
            if isinstance(node, ast.stmt) and node.lineno <= self.line <= (node.end_lineno or 0):
                if isinstance(node, ast.FunctionDef):
                    found = []
                elif isinstance(node, (ast.For, ast.While)):
                    # Only what is set on the way here can have made the objects that the scope holds.
                    names = [n for n in ast.walk(node) if isinstance(n, ast.Name) and n.lineno <= self.line]
                    found.append((node.lineno, {name.id for name in names if isinstance(name.ctx, ast.Store)}))
        return found

    def statement_line(self) -> int:
        statements = [node for node in self._nodes if isinstance(node, ast.stmt)]
        return max((n.lineno for n in statements if n.lineno <= self.line <= (n.end_lineno or 0)), default=self.line)

    def name_of(self, wanted: Any) -> str | None:
        """The shortest expression that gives the object here."""
        level = [(name, value) for name, value in self.variables.items() if not name.startswith("__")]
        for _ in range(4):
            if name := next((name for name, value in level if value is wanted), None):
                return name
            level = [each for name, value in level for each in _members(name, value)]
        return None


def scopes() -> list[Scope]:
    """From the innermost to the outermost."""
    found = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if is_users(frame.f_code.co_filename) and not frame.f_code.co_filename.startswith("<"):
            variables = {**frame.f_locals, **{k: v for k, v in frame.f_globals.items() if k not in frame.f_locals}}
            found.append(Scope(frame.f_code.co_filename, frame.f_lineno, variables))
        frame = frame.f_back
    return found


def to_come(at_first_step: Sequence[Scope], cells: Mapping[str, str]) -> list[code_to_come.Node]:
    """The user's expressions that may still run. `cells` are a notebook's, by name."""
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    own = (file for file in files if file and file.endswith(".py") and is_users(file))
    texts, names = {**{file: "".join(linecache.getlines(file)) for file in own}, **cells}, list(cells)
    reached = max((names.index(scope.file) for scope in at_first_step[-1:] if scope.file in cells), default=0)
    return code_to_come.find(texts, [(scope.file, scope.line) for scope in at_first_step], names[reached + 1 :])


def member(holder: Any, name: str) -> Any:
    """An attribute, or a dict's item, or else ABSENT. It runs none of the holder's code."""
    if isinstance(holder, dict) and dict.__contains__(holder, name):
        return dict.get(holder, name)
    return inspect.getattr_static(holder, name, ABSENT)


def where_changed(variable: str) -> str | None:
    """The script's last indented line that assigns to the variable or adds to it."""
    change = re.compile(rf"\s+{re.escape(variable)}\s*(\.(append|extend|add|insert)\(|\[.*\]\s*=|\+?=(?!\s*\[\]))")
    files = dict.fromkeys([*(scope.file for scope in scopes()), getattr(sys.modules["__main__"], "__file__", "")])
    lines = ((file, n, line) for file in files for n, line in reversed([*enumerate(linecache.getlines(file), 1)]))
    return next((shown(file, number) for file, number, line in lines if change.match(line)), None)


def _members(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, _INDEXED) and len(value) <= _LONGEST_LIST_SEARCHED:
        keys: Any = value if isinstance(value, Mapping) else range(len(value))
        yield from ((f"{name}[{key!r}]", value[key]) for key in keys if type(key) in (int, str))
    if not isinstance(value, (ModuleType, type)) and isinstance(attributes := getattr(value, "__dict__", None), dict):
        yield from ((f"{name}.{key}", each) for key, each in attributes.items() if not key.startswith("_"))
