"""Watches the Gluon blocks that a script calls, and puts those that it trains with into the variant's mode."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import mxnet as mx
from mxnet import autograd, gluon

from bench.worker.core.scripts.steps import Place
from bench.worker.mxnet.devices import flatten
from bench.worker.mxnet.graphs import sites
from bench.worker.mxnet.graphs.ruled import interpret_symbol_block
from bench.worker.mxnet.graphs.tracing import hybrid_blocks
from bench.worker.mxnet.instruments.unrolled import interpreting
from bench.worker.mxnet.scripts import source
from bench.worker.mxnet.scripts.hooks.predictions import Predictions
from bench.worker.mxnet.scripts.hooks.symbolic import BoundNetwork
from bench.worker.mxnet.scripts.hooks.watch import Watch, replace
from bench.worker.mxnet.scripts.patches import mode_of_part
from bench.worker.mxnet.scripts.tape import Entry
from bench.worker.mxnet.training import precision

_call = gluon.Block.__call__


@dataclass
class Called:
    """A block that the script has called while recording."""

    own_modes: dict[str, str]
    """By name, the mode in which the script left each HybridBlock in it."""
    first_arguments: Sequence[Any]
    steps: set[int]
    """Which of the first two steps called it."""
    was_deferred: bool


class Blocks:
    def __init__(self, watch: Watch, initialize_first: bool = True) -> None:
        """Without `initialize_first`, a forced graph must infer the shapes of its weights, as it would in a script."""
        self._watch, self._initialize_first = watch, initialize_first
        self.called: WeakKeyDictionary[Any, Called] = WeakKeyDictionary()
        self.latest_outputs: Any = ()
        """What the latest call under a recording returned, until the next backward pass."""
        self.predictions = Predictions(watch.weights)
        self.bound: dict[Any, BoundNetwork] = {}
        self.own_calls: dict[Place, WeakSet[Any]] = {}
        """For each line at which the script calls `hybridize`, the blocks that this reached."""
        self.modes_seen: dict[str, set[str]] = {}
        """For a patched script: the modes in which each block has trained."""
        details, exceptions = watch.spec.model_info.details, watch.spec.variant.parts
        self._opened = {*details.get("opened", ()), *(details["layout"].opened_for(exceptions) if exceptions else ())}
        """The HybridBlocks that run imperatively, so that their children can have modes of their own."""
        self._arguments: dict[Any, Sequence[Any]] | None = None
        self._has_weights: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()
        self._forced: WeakSet[Any] = WeakSet()

    def install(self) -> None:
        watch, forced, graphs = self._watch, self._forced, self._watch.graphs

        def call(block: Any, *args: Any) -> Any:
            if self._arguments is not None and autograd.is_recording():
                self._arguments.setdefault(block, args)
            return self._outermost(block, args) if watch.on else _call(block, *args)

        def hybridize(usual: Any, block: Any, *args: Any, **options: Any) -> None:
            if watch.on:
                self.own_calls.setdefault(source.place(), WeakSet()).add(block)
            if block not in forced:
                usual(block, *args, **options)

        def get_graph(usual: Any, block: Any, *args: Any) -> Any:
            is_built = block._cached_graph and block not in graphs.traces  # As by Block.load().
            return graphs.get_graph(block, args) if block._active and not is_built else usual(block, *args)

        gluon.Block.__call__ = functools.wraps(_call)(call)  # Python names it in the error for a wrong argument.
        replace(gluon.HybridBlock, "hybridize", hybridize)
        replace(gluon.HybridBlock, "_get_graph", get_graph)
        replace(gluon.HybridBlock, "export", self._export)

    @contextmanager
    def noting_arguments(self, arguments: dict[Any, Sequence[Any]]) -> Iterator[None]:
        """Meanwhile, note what each block is first called with in training, inner blocks too."""
        self._arguments = arguments
        yield
        self._arguments = None

    @property
    def traceable(self) -> list[Any]:
        """The outermost blocks that can become graphs."""
        left_out = self._watch.spec.model_info.details.get("untraceable", ())
        return [part for block in self.called for part in parts_of(block, self._opened) if part.name not in left_out]

    def has_weights(self, block: Any) -> bool:
        if block not in self._has_weights:
            self._has_weights[block] = bool(block.collect_params().keys())
        return self._has_weights[block]

    def run(self, block: Any, args: Sequence[Any]) -> Any:
        """Call a block for training, in the variant's mode."""
        return self.bound[block](args) if self.bound and block in self.bound else _call(block, *args)

    def _outermost(self, block: Any, args: Sequence[Any]) -> Any:
        watch, step = self._watch, self._watch.steps.current
        with watch.hooks_suspended():
            first = args[0] if args else None
            is_a_network = not watch.fetching and self.has_weights(block) and not isinstance(first, mx.sym.Symbol)
            if is_a_network and not (step and autograd.is_recording()):
                watch.steps.evaluation_begins(source.place())
            if is_a_network and (given := watch.network_is_called(block, first, autograd.is_training())) is not first:
                args = given, *args[1:]
            if not (step and autograd.is_recording()):
                outputs = _call(block, *args)
                if step and is_a_network:
                    self.predictions.note(source.place(), args, outputs)
                return outputs
            if step.number < 2 or block not in self.called:
                self._meet(block, args, step.number)
            for part in hybrid_blocks(block) if watch.spec.patch else ():
                self.modes_seen.setdefault(part.name, set()).add(_own_mode(part))
            if step.first_input is None:
                step.first_input = next(iter(flatten(args)), None)
            inputs = [step.tape.number(array) for array in flatten(args)] if step.tape else []
            outputs = self.run(block, args)
            if isinstance(block, gluon.loss.Loss):
                watch.steps.new_losses += flatten(outputs)[:1]
                for observer in watch.observers:
                    observer.loss_is_called(block, args)
            self.latest_outputs = outputs
            if step.tape:
                entry = Entry(block, inputs, [], autograd.is_training(), self.has_weights(block), sites.here(), args)
                step.tape.add(entry, outputs)
            return outputs

    def _meet(self, block: Any, args: Sequence[Any], step: int) -> None:
        if block not in self.called:
            # A block that is made anew in every step, as a loss may be, would be traced anew in every step too.
            if step and not self.has_weights(block):
                return
            _name_apart(block, {block.name: block})
            parameters = list(block.collect_params().values())
            deferred = any(parameter._deferred_init for parameter in parameters)
            own_modes = {part.name: _own_mode(part) for part in hybrid_blocks(block)}
            self.called[block] = Called(own_modes, args, set(), deferred)
            self._watch.weights.add_parameters(parameters)
            if deferred and self._initialize_first:
                _initialize(block, args)
            self._watch.note_initial_weights()
            self._force(block)
        self.called[block].steps.add(step)

    def _force(self, block: Any) -> None:
        watch, mode = self._watch, self._watch.forced_mode
        if watch.spec.variant.amp:
            precision.convert_built_graphs(watch.spec, block)
        if mode == "symbolic" and self.has_weights(block):
            self.bound[block] = BoundNetwork(block, watch.graphs)
        elif mode:
            parts = hybrid_blocks(block)
            self._forced -= parts
            for opened in (each for each in parts if each.name in self._opened):
                opened.hybridize(False)
            for part in parts_of(block, self._opened):
                own = mode_of_part(part.name, watch.spec.variant, watch.spec.model_info.details)
                part.hybridize(own != "imperative", static_alloc=own == "static", static_shape=own == "static")
                for inner in hybrid_blocks(part):
                    watch.graphs.traces.pop(inner, None)
                    if own == "imperative":
                        interpret_symbol_block(inner)
            self._forced |= parts

    def _export(self, usual: Any, block: Any, *args: Any, **options: Any) -> Any:
        """A block that the script hybridized can still be exported, though it was kept from building its graph."""
        if block in self.called and not block._cached_op:
            with self._watch.hooks_suspended():
                self._watch.steps.writing_begins()
                block._build_cache(*self.called[block].first_arguments)
        return usual(block, *args, **options)


def _name_apart(block: Any, named: dict[str, Any]) -> None:
    """Blocks are known by their names, and one made with `prefix=""` has its parent's, as in every model zoo.

    It gets a name such as `resnet0.features`. Its prefix stays, and so do the names of its weights and operators.
    """
    for key, child in block._children.items():
        if named.setdefault(child.name, child) is not child:
            child._name = f"{block.name}.{key}"
            named[child.name] = child
        _name_apart(child, named)


def parts_of(block: Any, opened: Collection[str] = ()) -> list[Any]:
    """The blocks that each become a graph when this one is hybridized. Those in `opened` count as plain Blocks."""
    if isinstance(block, gluon.HybridBlock) and block.name not in opened:
        return [block]
    return [part for child in block._children.values() for part in parts_of(child, opened)]


def _own_mode(block: Any) -> str:
    flags = dict(block._flags)
    if not (block._active or isinstance(block, gluon.SymbolBlock)):
        return "imperative"
    static = [flags.get("static_alloc"), flags.get("static_shape")]
    return "static" if all(static) else "partly static" if any(static) else "hybridized"


def _initialize(block: Any, args: Sequence[Any]) -> None:
    """Draw the weights alike in every mode. Imperatively, dropout's draws would otherwise fall between them."""
    # If the block cannot predict from these arguments, the real call initializes the rest.
    with suppress(Exception), autograd.pause(), interpreting([block], {}):
        _call(block, *args)
    # Gluon has traced a graph to infer the shapes. If that were kept, it would be run without the run's rules.
    for part in hybrid_blocks(block):
        part._clear_cached_op()
