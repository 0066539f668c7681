"""How each parameter of a port is made from the original's, as an expression in a small part of NumPy.

    body.0.weight                                  the same values
    concat(q.weight, k.weight, v.weight)           packed; `axis=1` joins columns
    qkv.weight[64:128]                             split
    gates.weight.reshape(4, -1)[[0, 2, 1, 3]]      rows in another order
    w.T                                            transposed; also .transpose(1, 0, 2)
    norm.running_mean - conv.bias                  a bias that is folded into its BatchNorm
    0                                              a constant

The result is given the parameter's shape. Users write these in `pairs`, and read them in pairs.csv.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from bench.errors import Invalid, nearest
from bench.protocol.arrays import Array, Arrays
from bench.protocol.message import Message

_METHODS = ("reshape", "transpose")
_NAME = re.compile(r"(?<![\w.])[\w.@:/]*[A-Za-z_][\w.@:/]*")
_FORMS = "Use names, concat(), slices, .T, .reshape(), .transpose(), + and -."


@dataclass(frozen=True)
class WeightMap(Message):
    expressions: dict[str, str]
    """For each parameter of the port that has a partner."""
    shapes: dict[str, tuple[int, ...]]
    """Those of the port's parameters."""
    names: dict[str, str]
    """The name of each of the original's parameters, by every way to write it in an expression."""

    def _parsed(self, parameter: str) -> tuple[ast.expr, list[str]]:
        """The expression's tree, in which `_0` stands for the first of the names that come with it."""
        found: list[str] = []

        def placeholder(match: re.Match[str]) -> str:
            words = match[0].split(".")
            for length in range(len(words), 0, -1):
                if name := self.names.get(".".join(words[:length])):
                    found.append(name)
                    return ".".join([f"_{len(found) - 1}", *words[length:]])
            if match[0] in ("concat", "axis") or not words[0] or re.fullmatch(r"[\d.]+e\d*", match[0]):
                return match[0]
            raise Invalid(f"there is no parameter {match[0]!r}", nearest(match[0], self.names))

        try:
            return _tree(_NAME.sub(placeholder, self.expressions[parameter])), found
        except SyntaxError as error:
            raise Invalid(f"what is given for {parameter} is no expression ({error.msg})", _FORMS) from None

    def mentioned(self, parameter: str) -> list[str]:
        return list(dict.fromkeys(self._parsed(parameter)[1]))

    def sources(self, parameter: str) -> list[str]:
        """The parameters that it stands for. A bias that is only subtracted from it is not among them."""
        if parameter not in self.expressions:
            return []
        tree, names = self._parsed(parameter)
        tree = tree.left if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Sub) else tree
        numbers = [int(node.id[1:]) for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id[0] == "_"]
        return list(dict.fromkeys(names[number] for number in sorted(numbers)))

    def is_a_copy(self, parameter: str) -> bool:
        """Whether it is one parameter as it stands, or transposed."""
        tree = self._parsed(parameter)[0]
        return isinstance(tree.value if isinstance(tree, ast.Attribute) else tree, ast.Name)

    def weights(self, theirs: Arrays) -> Arrays:
        """Raises Invalid for an expression that cannot be worked out, or that gives another shape."""
        return {name: self._evaluated(name, theirs.__getitem__, False) for name in self.expressions}

    def gradients(self, theirs: Arrays, weights: Arrays) -> Arrays:
        """The same for gradients, or for an optimizer's moments. What `theirs` lacks is 0, and so is a constant."""

        def look_up(name: str) -> Array:
            return theirs[name] if name in theirs else np.zeros_like(weights[name])

        return {name: self._evaluated(name, look_up, True) for name in self.expressions}

    def _evaluated(self, parameter: str, look_up: Callable[[str], Array], is_gradient: bool) -> Array:
        text, shape = self.expressions[parameter], self.shapes[parameter]
        tree, names = self._parsed(parameter)
        try:
            found = np.asarray(_evaluate(tree, lambda number: look_up(names[number]), is_gradient))
        except (IndexError, TypeError, ValueError) as error:
            raise Invalid(f"cannot work out `{text}` for {parameter}: {str(error).rstrip('.')}", _FORMS) from None
        if not names:
            return np.full(shape, found, np.float32)
        fits = found.size == np.prod(shape) if "reshape" in text else squeezed(found.shape) == squeezed(shape)
        if not fits:
            raise Invalid(f"{parameter} and {text} differ in shape: {shown(shape)} and {shown(found.shape)}")
        return found.reshape(shape)


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def shown(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


@lru_cache(maxsize=None)
def _tree(text: str) -> ast.expr:
    return ast.parse(text.strip(), mode="eval").body


def _evaluate(tree: ast.AST, look_up: Callable[[int], Array], is_gradient: bool) -> Any:
    def array(node: Any) -> Any:
        if isinstance(node, ast.Name) and node.id[0] == "_":
            return look_up(int(node.id[1:]))
        if isinstance(node, ast.Attribute) and node.attr == "T":
            return array(node.value).T
        if isinstance(node, ast.Subscript):
            return array(node.value)[index(node.slice)]
        if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Sub)):
            # Both terms of a sum have the sum's own gradient.
            left, sign = array(node.left), 1 if isinstance(node.op, ast.Add) else -1
            return left if is_gradient else left + sign * array(node.right)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _METHODS:
            return getattr(array(node.func.value), node.func.attr)(*map(ast.literal_eval, node.args))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "concat":
            options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
            return np.concatenate([array(each) for each in node.args], options.get("axis", 0))
        if not isinstance(node, (ast.Constant, ast.UnaryOp)):
            raise ValueError("it has a part that is not allowed")
        return 0.0 if is_gradient else float(ast.literal_eval(node))

    def index(node: Any) -> Any:
        if isinstance(node, ast.Slice):
            return slice(*(each and ast.literal_eval(each) for each in (node.lower, node.upper, node.step)))
        # Python 3.8 wraps an index in Index, and several with a slice among them in ExtSlice.
        if isinstance(node, ast.Tuple) or type(node).__name__ == "ExtSlice":
            return tuple(map(index, node.elts if isinstance(node, ast.Tuple) else node.dims))
        return index(node.value) if type(node).__name__ == "Index" else ast.literal_eval(node)

    return array(tree)
