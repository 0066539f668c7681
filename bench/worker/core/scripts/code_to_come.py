"""Which of a script's code may still run once its training has begun. It errs towards too much."""

from __future__ import annotations

import ast
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from bench.worker.core.scripts.steps import Place

# The methods that Python's containers have and their read-only twins lack, and an array's `fill`.
_CHANGES_IN_PLACE = {name for kind in (list, dict, set, deque) for name in dir(kind)} | {"fill"}
_CHANGES_IN_PLACE -= {name for kind in (tuple, MappingProxyType, frozenset) for name in dir(kind)}


class Node(NamedTuple):
    file: str
    node: ast.expr
    scope: ast.AST
    """The function that it stands in, or else the file."""
    class_name: str | None


def find(texts: Mapping[str, str], places: Sequence[Place], later_cells: Sequence[str] = ()) -> list[Node]:
    """The expressions that may still be evaluated, in the order of their lines.

    `texts` are by file, and `places` are those of the calls under way as the first step begins. A function may still
    run if such an expression calls it by name, or if no call does, as with a callback. No constructor counts.
    """
    trees = {file: ast.parse(text) for file, text in texts.items()}
    mentioned = {name_of(node) for tree in trees.values() for node in ast.walk(tree) if isinstance(node, ast.expr)}
    for file, tree in trees.items():
        lines = [line for each, line in places if each == file]
        tree.body = [
            each for each in tree.body if not _is_unused(each, mentioned) or any(holds(each, n) for n in lines)
        ]
    nodes = [each for file, tree in trees.items() for each in _expressions(file, tree)]
    by_scope: dict[ast.AST, list[Node]] = defaultdict(list)
    for each in nodes:
        by_scope[each.scope].append(each)
    to_come = [each for each in nodes if each.file in later_cells and isinstance(each.scope, ast.Module)]
    for file, line in places:
        around = [scope for scope, own in by_scope.items() if own[0].file == file and holds(scope, line)]
        if scope := max(around, key=lambda each: getattr(each, "lineno", 0), default=None):
            first = _first_line_to_come(scope, line)
            to_come += [each for each in by_scope[scope] if each.node.lineno >= first]
    waiting = {scope: getattr(scope, "name", "lambda") for scope in by_scope if not isinstance(scope, ast.Module)}
    callbacks = {*waiting.values()} - _names_called(nodes)
    called = _names_called(to_come) | callbacks | {"forward"}
    while due := [scope for scope, name in waiting.items() if name in called and name != "__init__"]:
        for scope in due:
            del waiting[scope]
            to_come += by_scope[scope]
            called |= _names_called(by_scope[scope])
    return sorted(set(to_come), key=lambda each: (each.file, each.node.lineno, each.node.col_offset))


def holds(scope: ast.AST, line: int) -> bool:
    if isinstance(scope, ast.stmt):
        return scope.lineno <= line <= (scope.end_lineno or 0)
    return isinstance(scope, ast.Module)


def _is_unused(statement: ast.stmt, mentioned: set[str]) -> bool:
    return isinstance(statement, ast.FunctionDef) and not (statement.decorator_list or statement.name in mentioned)


def _expressions(file: str, tree: ast.Module) -> Iterator[Node]:
    pending: list[tuple[ast.AST, ast.AST, str | None]] = [(tree, tree, None)]
    while pending:
        node, scope, class_name = pending.pop()
        if isinstance(node, ast.expr):
            yield from (Node(file, each, scope, class_name) for each in (node, *_assignments_in(node)))
        scope = node if isinstance(node, (ast.FunctionDef, ast.Lambda)) else scope
        class_name = node.name if isinstance(node, ast.ClassDef) else class_name
        pending += [(child, scope, class_name) for child in ast.iter_child_nodes(node)]


def _assignments_in(node: ast.expr) -> Iterator[ast.expr]:
    """What a call sets, as an assignment's target: `net.beta` for `setattr(net, "beta", 1)`, say."""
    if not isinstance(node, ast.Call):
        return
    if name_of(node.func) == "setattr" and len(node.args) == 3 and isinstance(name := node.args[1], ast.Constant):
        yield ast.copy_location(ast.Attribute(node.args[0], str(name.value), ast.Store()), node)
    elif isinstance(node.func, ast.Attribute) and node.func.attr in _CHANGES_IN_PLACE:
        yield ast.copy_location(ast.Subscript(node.func.value, ast.Constant(None), ast.Store()), node)


def _first_line_to_come(scope: ast.AST, line: int) -> int:
    """It is that of the outermost loop around this line, or else the next line."""
    loops = (each for each in ast.walk(scope) if isinstance(each, (ast.For, ast.While)) and holds(each, line))
    return min((loop.lineno for loop in loops), default=line + 1)


def _names_called(nodes: Sequence[Node]) -> set[str]:
    """A callback that calls the method which it overrides is still a callback."""
    callees = (each.node.func for each in nodes if isinstance(each.node, ast.Call))
    return {name_of(each) for each in callees if not _is_of_super(each)}


def _is_of_super(node: ast.expr) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Call) and name_of(node.value.func) == "super"


def name_of(node: ast.expr) -> str:
    """A variable's, or an attribute's own. Any other expression has none."""
    return getattr(node, "attr", None) or getattr(node, "id", "")
