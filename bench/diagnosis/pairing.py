"""Pairs the parameters of two pieces of code, so that one can be given the other's weights."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, permutations

from bench.diagnosis import deviations
from bench.diagnosis.deviations import Deviation, Unpaired
from bench.errors import UserError, nearest
from bench.protocol.arrays import Arrays
from bench.protocol.recorded_step import RecordedCall, RecordedStep
from bench.protocol.weight_map import shown
from bench.store.records import Pair
from bench.text import count, listing

_MOST_SHOWN = 12
_MOST_EXCHANGES = 24
"""How many exchanges of layers are tried without progress. Each costs a forward pass."""


class Parameters:
    """The parameters of one piece of code, and where its forward pass uses them."""

    def __init__(self, step: RecordedStep, weights: Arrays) -> None:
        self.step, self.calls = step, step.calls_on_batch
        self.shapes = {name: array.shape for name, array in weights.items()}
        self.paths = {name: step.values[number].path for name, number in step.parameters.items() if name in weights}
        self.roles = {name: step.values[number].role for name, number in step.parameters.items()}

    def used_by(self, calls: Iterable[RecordedCall]) -> list[str]:
        return [name for call in calls for name in self.step.weights_of(call) if name in self.shapes]

    def in_call_order(self) -> list[str]:
        return list(dict.fromkeys([*self.used_by(self.calls), *self.shapes]))

    def in_flow_order(self, backwards: bool = False) -> list[str]:
        """Each call comes after those that feed it, in the order of its operands, whatever the order of the lines."""
        step = self.step
        done: dict[RecordedCall, None] = {}
        ends = [step.producer[n] for n in step.outputs if n in step.producer and n in step.from_batch]
        pending = [*self.calls, *reversed(ends)]
        while pending:
            if sources := [call for call in step.sources(pending[-1]) if call not in done]:
                pending.append(sources[-1 if backwards else 0])
            else:
                done[pending.pop()] = None
        return list(dict.fromkeys([*self.used_by(done), *self.shapes]))

    @cached_property
    def fed_by(self) -> dict[str, object]:
        """For each parameter, the shape of the nearest weight before it. That tells a shortcut's BatchNorm apart."""
        nearest_shapes: dict[RecordedCall, object] = {}
        found: dict[str, object] = {}
        for call in self.calls:
            before = next((nearest_shapes[source] for source in self.step.sources(call)), None)
            found |= dict.fromkeys(names := self.used_by([call]), before)
            matrices = [self.shapes[name] for name in names if len(self.shapes[name]) > 1]
            nearest_shapes[call] = max(matrices, default=before)
        return found

    def side_by_side(self, up_to: int) -> list[list[tuple[str, ...]]]:
        """The groups of like layers on one input, such as attention's projections, from the last group to the first.

        Each layer is given as the names of its weights.
        """
        groups: dict[Hashable, dict[tuple[str, ...], int]] = defaultdict(dict)
        for number, call in enumerate(self.calls):
            if names := self.step.weights_of(call):
                shapes = tuple(self.shapes.get(name) for name in names)
                groups[tuple(self.step.sources(call)), shapes].setdefault(names, number)
        return [[*group] for group in reversed(groups.values()) if len(group) > 1 and min(group.values()) <= up_to]

    def named(self, text: str) -> str:
        """The parameter that has this name or path."""
        if text in self.shapes:
            return text
        if name := next((name for name, path in self.paths.items() if path == text), None):
            return name
        raise UserError("pairs", f"there is no parameter {text!r}", nearest(text, [*self.paths.values(), *self.shapes]))


@dataclass
class Pairing:
    own: Parameters
    usual: Parameters
    """The variant's code, and the workload's."""
    names: dict[str, str]

    @property
    def is_whole(self) -> bool:
        return len(self.names) == len(self.own.shapes) == len(self.usual.shapes)

    def _left(self) -> tuple[list[str], list[str]]:
        taken = set(self.names.values())
        own, usual = self.own.in_call_order(), self.usual.in_call_order()
        return [name for name in own if name not in self.names], [name for name in usual if name not in taken]

    def holds_up_to(self, deviation: Deviation) -> bool:
        """Whether the two sides part before either has used a weight that has no partner."""
        sides = zip(
            (self.own, self.usual), (deviation.position, deviation.reference_position), self._left(), strict=True
        )
        return all(set(left).isdisjoint(side.used_by(side.calls[: at + 1])) for side, at, left in sides)

    def _left_with_shapes(self) -> list[list[str]]:
        sides = zip((self.own, self.usual), self._left(), strict=True)
        return [[f"{side.paths[name]} ({shown(side.shapes[name])})" for name in left] for side, left in sides]

    def what_is_left(self) -> str:
        sides = zip(("the variant's", "the workload's"), self._left_with_shapes(), strict=True)
        clauses = [f"{whose} {listing(left, 3)}" for whose, left in sides if left]
        return f"there is no partner for {', nor for '.join(clauses)}"

    def rows(self) -> list[Pair]:
        """Every parameter of the variant, and then those of the workload's that have no partner."""
        sources = {name: self.usual.paths[theirs] for name, theirs in self.names.items()}
        rows = [Pair(self.own.paths[name], sources.get(name, ""), "") for name in self.own.in_call_order()]
        return rows + [Pair("", self.usual.paths[name], "") for name in self._left()[1]]

    def evidence(self, deviation: Deviation | None) -> Unpaired | None:
        """A parameter that is not used is no evidence."""
        early = deviation if deviation and self.holds_up_to(deviation) else None
        sides = zip((self.own, self.usual), self._left(), strict=True)
        is_used = any(not set(left).isdisjoint(side.used_by(side.calls)) for side, left in sides)
        own, usual = self._left_with_shapes()
        return Unpaired(own, usual, early) if early or is_used else None

    def described(self, trains_from_them: bool) -> str:
        """Code that draws its own weights, as a script does, is given the workload's only to be compared."""

        def layer(side: Parameters, name: str) -> str:
            return side.paths[name].rpartition(".")[0] or side.paths[name]

        layers = [(layer(self.own, name), layer(self.usual, self.names[name])) for name in self.own.in_call_order()]
        what = "got the workload's weights" if trains_from_them else "are paired with the workload's"
        start = f"its {count(len(self.names), 'parameter')} {what}"
        if not (pairs := dict.fromkeys(f"`{own}` from `{usual}`" for own, usual in layers if own != usual)):
            return f"{start}, layer by layer under the same names."
        return f"{start}, by order and shape where the layers' names differ: {listing(pairs, _MOST_SHOWN)}."

    def add(self, key: Callable[[Parameters, str], Hashable], orders: tuple[list[str], list[str]]) -> None:
        """Pair, in order, the parameters that have the same key, wherever both sides have equally many."""
        groups: dict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for number, (side, order, left) in enumerate(zip((self.own, self.usual), orders, self._left(), strict=True)):
            for name in (name for name in order if name in left):
                groups[side.shapes[name], key(side, name)][number].append(name)
        for own, usual in groups.values():
            self.names |= dict(zip(own, usual, strict=True)) if len(own) == len(usual) else {}


@dataclass(frozen=True)
class TriedPairing:
    pairing: Pairing
    agrees: bool
    deviation: Deviation | None

    @property
    def merit(self) -> tuple[bool, bool, bool, int]:
        """The longer the two sides agree, the higher."""
        return self.agrees, not self.deviation, self.pairing.is_whole, self.deviation.position if self.deviation else 0


def best(
    own: Parameters, usual: Parameters, by_hand: dict[str, str], recorded: Callable[[dict[str, str]], RecordedStep]
) -> TriedPairing:
    """`recorded` runs the variant's code with the weights that a pairing's names give it."""

    def tried(pairing: Pairing) -> TriedPairing:
        sides = usual.step, recorded(pairing.names)
        return TriedPairing(pairing, deviations.outputs_agree(*sides), deviations.first(*sides))

    given = _given(own, usual, by_hand)
    chosen = max(map(tried, _candidates(own, usual, given)), key=lambda trial: trial.merit)
    while chosen.pairing.is_whole and not chosen.agrees:
        trials = map(tried, islice(_exchanges(chosen, given), _MOST_EXCHANGES))
        if not (better := next((trial for trial in trials if trial.merit > chosen.merit), None)):
            break
        chosen = better
    return chosen


def _given(own: Parameters, usual: Parameters, by_hand: dict[str, str]) -> dict[str, str]:
    given = {own.named(mine): usual.named(theirs) for mine, theirs in by_hand.items()}
    for mine, theirs in given.items():
        if own.shapes[mine] != usual.shapes[theirs]:
            shapes = f"{shown(own.shapes[mine])} and {shown(usual.shapes[theirs])}"
            raise UserError("pairs", f"{own.paths[mine]} and {usual.paths[theirs]} differ in shape: {shapes}")
    return given


def _kin(own: Parameters, usual: Parameters) -> Callable[[Parameters, str], Hashable]:
    """If nothing was renamed, `key` in the place of `value` is a real change. Only the numbers in names may shift."""
    renamed = {*own.paths.values()} != {*usual.paths.values()}
    return lambda side, name: renamed or re.sub(r"\d+", "", side.paths[name])


def _exchanges(trial: TriedPairing, given: dict[str, str]) -> Iterator[Pairing]:
    """Its pairing, with layers that stand side by side before the deviation taking one another's weights."""
    own, usual, names = trial.pairing.own, trial.pairing.usual, trial.pairing.names
    kin = _kin(own, usual)
    for group in own.side_by_side(trial.deviation.position if trial.deviation else len(own.calls)):
        layers = [layer for layer in group if given.keys().isdisjoint(layer) and names.keys() >= {*layer}]
        for order in islice(permutations(layers), 1, _MOST_EXCHANGES):
            moves = dict(zip(sum(layers, ()), sum(order, ()), strict=True))
            if sorted(moves) == sorted(moves.values()) and all(kin(own, a) == kin(own, b) for a, b in moves.items()):
                yield Pairing(own, usual, names | {name: names[other] for name, other in moves.items()})


def _candidates(own: Parameters, usual: Parameters, given: dict[str, str]) -> Iterator[Pairing]:
    """The different pairings that are worth trying, the likeliest first."""
    kin = _kin(own, usual)
    by_call = own.in_call_order(), usual.in_call_order()
    by_flow = [(own.in_flow_order(backwards), usual.in_flow_order()) for backwards in (False, True)]
    seen = []
    for by_name, orders in [(by_name, orders) for by_name in (True, False) for orders in (by_call, *by_flow)]:
        pairing = Pairing(own, usual, dict(given))
        if by_name:
            pairing.add(lambda side, name: side.paths[name], orders)
        pairing.add(lambda side, name: (kin(side, name), side.roles[name], side.fed_by.get(name)), orders)
        pairing.add(lambda side, name: (kin(side, name), side.roles[name]), orders)
        pairing.add(lambda side, name: None, orders)
        if pairing.names not in seen:
            seen.append(pairing.names)
            yield pairing
