"""Finds where a script makes and names its blocks, its Trainer and its loaders, so that a patch can change them."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from mxnet.gluon import nn

from bench.protocol.script_layout import AmpLayout, BlockLayout, Handle, OwnHybridizing, ScriptLayout
from bench.worker.core.scripts.editing import read_source
from bench.worker.core.scripts.steps import Step
from bench.worker.mxnet.graphs.tracing import hybrid_blocks
from bench.worker.mxnet.scripts import source
from bench.worker.mxnet.scripts.hooks.blocks import parts_of
from bench.worker.mxnet.scripts.script import Script
from bench.worker.mxnet.scripts.source import Scope
from bench.worker.mxnet.scripts.survey.structure import Structure


def names_at_backward(scope: Scope, losses: Sequence[Any], trainers: Sequence[Any]) -> tuple[str, str] | None:
    """What the script calls all that goes into a backward pass, and its Trainer, at that pass."""
    names = [name for loss in losses if (name := scope.name_of(loss))]
    lists = (name for name, value in scope.variables.items() if type(value) in (list, tuple) and _same(value, losses))
    listed = names[0] if len(names) == 1 else f"[{', '.join(names)}]"
    loss = next(lists, listed if len(names) == len(losses) else None)
    trainer = scope.name_of(trainers[0]) if len(trainers) == 1 else None
    return (loss, trainer) if loss and trainer else None


def of(
    script: Script, structure: Structure, scopes: Sequence[Scope], first: Step, at_backward: tuple[str, str] | None
) -> ScriptLayout:
    """`scopes` are the user's, at the start of the first step. `at_backward` is from `names_at_backward`."""
    is_a_package = script.spec.workload.script and script.spec.workload.script.module
    folder = os.getcwd() if is_a_package else os.path.dirname(os.path.realpath(script.program.file))

    def may_change(file: str) -> bool:
        """Any other file is a library's, as far as a patch for this folder goes."""
        is_below = os.path.realpath(file).startswith(os.path.join(folder, "")) and source.is_users(file)
        return is_below or file == script.program.first_file

    scopes = [scope for scope in scopes if may_change(scope.file)]
    # A network that is made later, as for another fold, passes through the same lines as the first.
    called, handle_of = script.blocks.called, functools.lru_cache(None)(lambda block: _handle(block, scopes))
    outermost = [block for block in structure.blocks if 0 in called[block].steps or handle_of(block)]
    parts = [part for block in outermost for part in parts_of(block, structure.opened)]
    deep = dict(each for block in outermost for each in _handles_within(block, handle_of(block)))
    blocks = tuple(
        BlockLayout(
            block.name,
            tuple(part.name for part in parts_of(block, structure.opened)),
            handle_of(block) or deep.get(block),
            script.blocks.has_weights(block),
        )
        for block in dict.fromkeys([*outermost, *parts])
        if not any(each.name in structure.opened for each in hybrid_blocks(block))
    )
    amp = None
    if at_backward and _has_one_plain_backward(first) and (trainer := _handle(script.gradients.trainers[0], scopes)):
        amp = AmpLayout(trainer, *first.heads[0][0], *at_backward)
    calls = tuple(_own_calls(script, parts))
    loaders = tuple(place for place, _ in script.loaders.made_for(first) if may_change(place[0]))
    files = [script.program.first_file, *(scope.file for scope in scopes), *(call.file for call in calls)]
    files += [*(file for file, _ in loaders), *([amp.file] if amp else [])]
    read = {file: read_source(file) for file in files if may_change(file)}
    return ScriptLayout(
        files[0],
        folder,
        {file: text for file, (text, _) in read.items()},
        tuple(file for file, (_, is_plain) in read.items() if not is_plain),
        source.shown(*first.places[0]),
        structure.is_module,
        blocks,
        {part.name: structure.mode_of(part) for part in parts},
        calls,
        loaders,
        amp,
        {block.name: _children(block) for part in structure.parts for block in hybrid_blocks(part)},
    )


def _children(block: Any) -> dict[str, str]:
    """An attribute is the plainest way to a child, and the next is an index."""
    attributes = {id(value): f".{name}" for name, value in vars(block).items() if name.isidentifier()}
    is_a_list = isinstance(block, (nn.Sequential, nn.HybridSequential))
    return {
        child.name: attributes.get(id(child), f"[{index}]" if is_a_list else f"._children[{key!r}]")
        for index, (key, child) in enumerate(block._children.items())
    }


def _handles_within(block: Any, handle: Handle | None) -> Iterator[tuple[Any, Handle]]:
    """They reach the layers that lie too deep for a search of the script's variables."""
    if handle:
        paths = _children(block)
        for child in block._children.values():
            yield child, (inner := handle.but(name=handle.name + paths[child.name]))
            yield from _handles_within(child, inner)


def _own_calls(script: Script, parts: Sequence[Any]) -> Iterator[OwnHybridizing]:
    for place, reached in script.blocks.own_calls.items():
        touched = [part for part in parts if any(block in reached for block in hybrid_blocks(part))]
        if touched:
            whole = tuple(part.name for part in touched if part in reached)
            yield OwnHybridizing(*place, whole, tuple(part.name for part in touched if part not in reached))


def _has_one_plain_backward(step: Step) -> bool:
    """Whether the step goes backward once, and gives that pass no gradients."""
    if not step.tape or len(step.heads) != 1:
        return False
    return all(gradient is None for each in step.tape.passes for gradient in each.gradients)


def _handle(wanted: Any, scopes: Sequence[Scope]) -> Handle | None:
    """A call of hybridize() throws the graph away, so the place is before every loop that does not make the object."""
    for scope in reversed(scopes):
        if name := scope.name_of(wanted):
            variable = re.split(r"[.\[]", name)[0]
            if line := next((line for line, assigned in scope.loops() if variable not in assigned), None):
                return Handle(scope.file, line, name)
    # The loop is elsewhere, as in a library's `fit`.
    named = ((scope, scope.name_of(wanted)) for scope in reversed(scopes))
    return next((Handle(scope.file, scope.statement_line(), name) for scope, name in named if name), None)


def _same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return list(map(id, first)) == list(map(id, second))
