"""Walks a Symbol node by node: to run it through `mx.nd`, to splice it into another graph, or to rewrite it."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import mxnet as mx
import numpy as np

from bench.engine import operators
from bench.engine.operators import Call, Proceed, Rule

_NOT_OPERATOR_ARGUMENTS = {"ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage", "profiler_scope"}


class Graph:
    def __init__(self, symbol: Any) -> None:
        self.symbol = symbol
        document = json.loads(symbol.tojson(remove_amp_cast=False))
        self.nodes: list[dict[str, Any]] = document["nodes"]
        self.heads: list[list[int]] = document["heads"]
        for node in self.nodes:
            attrs = node.setdefault("attrs", {})
            node["arguments"] = {k: v for k, v in attrs.items() if k[:2] != "__" and k not in _NOT_OPERATOR_ARGUMENTS}

    @property
    def has_control_flow(self) -> bool:
        return any("subgraphs" in node for node in self.nodes)

    @property
    def returns_a_variable(self) -> bool:
        return any(self.nodes[head[0]]["op"] == "null" for head in self.heads)

    def structure(self) -> list[Any]:
        """Equal for two graphs that compute the same thing in the same way, whatever their nodes are called."""
        variables = [node["name"] for node in self.nodes if node["op"] == "null"]
        return [variables, self.heads, _structure(self.nodes)]

    def calls(self) -> Iterator[Call]:
        """Each operator, with the names of the nodes that feed it as its inputs."""
        for node in self.nodes:
            if node["op"] != "null":
                names = [self.nodes[edge[0]]["name"] for edge in node["inputs"]]
                yield Call(node["op"], names, node["arguments"], node=node["name"])

    def run(self, feed: dict[str, Any]) -> list[Any]:
        """One operator at a time, through no cached graph, so that it shares none of a graph's faults."""
        unsized = any(not node["inputs"] and "0" in _dimensions(node) for node in self.nodes)
        shapes = self.symbol.get_internals().infer_shape(**self._known(feed, "shape"))[1] if unsized else None
        context = next(iter(feed.values())).context

        def call(made: Call, index: int) -> list[Any]:
            if not made.inputs:
                # A graph leaves its constants' device, and often their batch size, to be inferred.
                made = made.setting(ctx=context)
                if shapes and "shape" in made.attrs:
                    made = made.setting(shape=shapes[index])
            return operators.execute(made)

        return self._walk(feed.__getitem__, call)

    def splice(self, feed: dict[str, Any], proceed: Proceed = operators.compose, dtypes: Any = None) -> list[Any]:
        """A copy of the graph in which the variables named in `feed` are replaced."""
        variables = {node["name"]: node["attrs"] for node in self.nodes if node["op"] == "null"}

        def variable(name: str) -> Any:
            if name not in feed:
                feed[name] = mx.sym.var(name, attr=dict(variables[name]))
            return feed[name]

        feed = dict(feed)
        return self._walk(variable, lambda made, _: proceed(made), dtypes)

    def rewrite(self, rules: Sequence[Rule], input_dtypes: dict[str, Any]) -> Any:
        present = set(self.symbol.list_arguments())
        known = {name: dtype for name, dtype in input_dtypes.items() if name in present}
        dtypes = self.symbol.get_internals().infer_type_partial(**known)[1]
        return mx.sym.Group(self.splice({}, operators.chain(rules), dtypes))

    def _known(self, feed: dict[str, Any], attribute: str) -> dict[str, Any]:
        return {name: getattr(feed[name], attribute) for name in self.symbol.list_arguments()}

    def _walk(
        self, variable: Callable[[str], Any], call: Callable[[Call, int], list[Any]], dtypes: Any = None
    ) -> list[Any]:
        # Outputs are numbered as `get_internals` numbers them: in node order, since names may repeat.
        values: list[Any] = []
        first: list[int] = []
        for node in self.nodes:
            first.append(len(values))
            if node["op"] == "null":
                values.append(variable(node["name"]))
                continue
            edges = [first[edge[0]] + edge[1] for edge in node["inputs"]]
            made = Call(
                node["op"],
                [values[edge] for edge in edges],
                node["arguments"],
                [np.dtype(dtypes[edge]) if dtypes[edge] else None for edge in edges] if dtypes else (),
                node["name"],
                run=partial(_control_flow, node) if "subgraphs" in node else None,
            )
            values.extend(call(made, len(values)))
        return [values[first[head[0]] + head[1]] for head in self.heads]


def _structure(nodes: list[dict[str, Any]]) -> list[Any]:
    return [
        (
            node["op"],
            node.get("attrs"),
            node["inputs"],
            [_structure(each["nodes"]) for each in node.get("subgraphs", ())],
        )
        for node in nodes
    ]


def _dimensions(node: dict[str, Any]) -> list[str]:
    return [part.strip("()[] ") for part in node["arguments"].get("shape", "").split(",")]


def _control_flow(node: dict[str, Any], inputs: Sequence[Any]) -> list[Any]:
    """An operator that holds subgraphs cannot be called by name, so it is loaded as a graph of one node."""
    names = [f"{node['name']}_input{i}" for i in range(len(inputs))]
    alone = {key: node[key] for key in ("op", "name", "attrs", "subgraphs")}
    document = {
        "nodes": [
            *({"op": "null", "name": name, "inputs": []} for name in names),
            {**alone, "inputs": [[i, 0, 0] for i in range(len(names))]},
        ],
        "arg_nodes": list(range(len(names))),
        "heads": [[len(names), i, 0] for i in range(int(node["attrs"]["num_outputs"]))],
        "attrs": {"mxnet_version": ["int", 10901]},
    }
    symbol = mx.sym.load_json(json.dumps(document))
    if isinstance(inputs[0], mx.sym.Symbol):
        return list(symbol(**dict(zip(names, inputs, strict=True))))
    return operators.as_list(mx.nd.CachedOp(symbol)(*inputs))
