"""The graphs that a run's blocks are traced to, with the run's rules applied."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mxnet as mx
from mxnet import gluon

from bench.protocol.spec import RunSpec
from bench.worker.mxnet import devices
from bench.worker.mxnet.graphs import rules
from bench.worker.mxnet.graphs.graph import Graph
from bench.worker.mxnet.graphs.tracing import TracedGraph, hybrid_blocks


class RuledGraphs:
    def __init__(self, spec: RunSpec) -> None:
        self._spec, self.rules = spec, rules.for_run(spec)
        self.traces: dict[Any, TracedGraph] = {}
        """The graph of each block that has been traced for training, before any rule."""

    def under_rules(self, symbol: Any, inputs: dict[str, Any]) -> Any:
        return Graph(symbol).rewrite(self.rules, inputs, bool(self._spec.isolated)) if self.rules else symbol

    def put_in_mode(self, roots: Sequence[Any], mode: str) -> None:
        for root in roots:
            root.hybridize(mode != "imperative", static_alloc=mode == "static", static_shape=mode == "static")
            if mode == "imperative":
                root.apply(interpret_symbol_block)
            for block in hybrid_blocks(root) if mode != "imperative" else ():
                block._get_graph = lambda *args, block=block: self.get_graph(block, args)

    def get_graph(self, block: Any, args: Sequence[Any]) -> Any:
        """Stands in for `HybridBlock._get_graph`, so that Gluon still traces on the first call."""
        if block not in self.traces or not block._cached_graph:
            trace = self.traces[block] = TracedGraph.of(block, args)
            symbol = self.under_rules(trace.symbol, trace.feed(args))
            if self._spec.copied_outputs:
                symbol = mx.sym.Group([mx.sym.identity(output) for output in symbol])
            block._cached_graph = trace.inputs, devices.for_model(symbol)
            block._out_format = trace.out_format
        return block._cached_graph


def interpret_symbol_block(block: Any) -> None:
    """A SymbolBlock otherwise runs a cached graph even if it is not hybridized."""
    if isinstance(block, gluon.SymbolBlock):
        block._call_cached_op = TracedGraph.of(block, ()).run
