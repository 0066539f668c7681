"""Where a Gluon script makes and names the things that a patch changes. Only the back end for scripts reads this."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from bench.protocol.message import Message


@dataclass(frozen=True)
class Handle(Message):
    """A line before which code can go that is to run once for an object, and the object's name at that line."""

    file: str
    line: int
    name: str


@dataclass(frozen=True)
class BlockLayout(Message):
    name: str
    parts: tuple[str, ...]
    """The blocks that each become a graph when this one is hybridized."""
    handle: Handle | None
    has_weights: bool


@dataclass(frozen=True)
class OwnHybridizing(Message):
    """A line at which the script, or a library that it uses, calls `hybridize`."""

    file: str
    line: int
    whole_parts: tuple[str, ...]
    """The parts whose mode it sets."""
    other_parts: tuple[str, ...]
    """The parts of which it reaches only some inner layers."""


@dataclass(frozen=True)
class AmpLayout(Message):
    trainer: Handle
    file: str
    line: int
    """This is the line that goes backward."""
    loss_name: str
    trainer_name: str


@dataclass(frozen=True)
class ScriptLayout(Message):
    first_file: str
    folder: str
    texts: dict[str, str]
    """The text of each of the user's files that a patch may change."""
    not_for_a_diff: tuple[str, ...]
    step: str
    """The file and line at which a step begins."""
    is_module: bool = False
    blocks: tuple[BlockLayout, ...] = ()
    """The outermost blocks that it trains with, if they may be hybridized whole, and then their parts."""
    own_modes: dict[str, str] = field(default_factory=dict)
    """Each part's mode in the script as it is written."""
    own_calls: tuple[OwnHybridizing, ...] = ()
    loaders: tuple[tuple[str, int], ...] = ()
    """The lines at which the DataLoaders of its training are made."""
    amp: AmpLayout | None = None
    children: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each part, and each block in one: its children's names, and the path to each, such as `.body` or `[0]`."""

    def opened_for(self, exceptions: Collection[str]) -> set[str]:
        """The blocks that cannot be one graph, since a block within them is to have a mode of its own."""
        return {name for name in self.children if name not in exceptions and self._holds_any(name, exceptions)}

    def _holds_any(self, name: str, wanted: Collection[str]) -> bool:
        return any(child in wanted or self._holds_any(child, wanted) for child in self.children[name])

    def within(self, name: str, opened: Collection[str]) -> Iterator[tuple[str, str]]:
        """The outermost blocks in this one that are not `opened`, and the path to each."""
        if name not in opened:
            yield name, ""
            return
        for child, step in self.children[name].items():
            yield from ((inner, step + rest) for inner, rest in self.within(child, opened))


@dataclass(frozen=True)
class Obstacle(Message):
    """A later line of the script that would go wrong with a part of its network in one of some modes."""

    part: str
    modes: tuple[str, ...]
    why: str
