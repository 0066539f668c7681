"""A model as one graph with its weights, which is what every export is made from."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import mxnet as mx

from bench.worker.mxnet import devices
from bench.worker.mxnet.graphs.graph import Graph
from bench.worker.mxnet.graphs.operators import Call, compose
from bench.worker.mxnet.graphs.tracing import TracedGraph

_NUMBERED = re.compile(r"(.*?)(?:_fwd)?__\d+_.*")


@dataclass(frozen=True)
class ServedGraph:
    symbol: Any
    arrays: dict[str, Any]
    """One for each variable: the weights, and the inputs of one batch."""
    fed: dict[str, int]
    """For each variable that is an input: its number among the model's inputs."""

    @classmethod
    def of(cls, net: Any, arguments: tuple[Any, ...]) -> ServedGraph:
        trace = TracedGraph.of(net, arguments)
        arrays = devices.classic(trace.arrays(arguments))
        fed = {name: number for number, name in enumerate(trace.feed(arguments)) if name in arrays}
        return cls(trace.symbol, arrays, fed)

    @property
    def weights(self) -> dict[str, Any]:
        return {name: array for name, array in self.arrays.items() if name not in self.fed}

    def with_unique_names(self) -> ServedGraph:
        """A layer that is called twice gives two nodes of one name, and both converters go by names."""
        made: list[Call] = []

        def numbered(call: Call) -> list[Any]:
            made.append(call)
            return compose(call.but(node=f"{call.node}__{len(made)}_"))

        return ServedGraph(mx.sym.Group(Graph(self.symbol).splice({}, numbered)), self.arrays, self.fed)


def layer_of(name: str) -> str:
    """The layer as the user knows it, from a name that begins with a node's unique name."""
    return found[1] if (found := _NUMBERED.fullmatch(name)) else name
