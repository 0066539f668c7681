"""Which of the original's calls correspond to each call of a port. Only the weights that they use decide that."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

from bench.protocol.recorded_step import RecordedCall, RecordedStep
from bench.protocol.weight_map import WeightMap

_TAKING_THE_SAME_INPUT = ("linear", "matmul", "attention")


@dataclass(frozen=True)
class Partner:
    calls: list[RecordedCall]
    """The original's calls that use the same weights."""
    inputs: list[int]
    """The original's values of which the call's input must be one. There are none if that is not known."""
    twin: RecordedCall | None
    """The call that must give the same result, if one is known to."""


def _are_alike(own: RecordedCall, theirs: RecordedCall) -> bool:
    if own.is_a(*_TAKING_THE_SAME_INPUT):
        return theirs.is_a(*_TAKING_THE_SAME_INPUT)
    return bool(own.kind and theirs.is_a(own.kind.name))


class Partners:
    def __init__(self, plan: RecordedStep, original: RecordedStep, weight_map: WeightMap) -> None:
        """`plan` is the port's pass. Its calls are known by their indices, which are the same in every pass."""
        self.plan, self.original, self._map = plan, original, weight_map
        self._sources = {name: weight_map.sources(name) for name in weight_map.expressions}
        self._takers: dict[str, list[str]] = defaultdict(list)
        for name, sources in self._sources.items():
            for source in sources:
                self._takers[source].append(name)
        self._their_uses: dict[str, list[RecordedCall]] = defaultdict(list)
        for call in original.calls_on_batch:
            for name in dict.fromkeys(original.weights_of(call)):
                self._their_uses[name].append(call)
        self.their_places = {call: place for place, call in enumerate(original.calls)}
        self.places = {call: place for place, call in enumerate(plan.calls)}
        self._totals = Counter(name for call in plan.calls_on_batch for name in set(plan.weights_of(call)))
        self._used: Counter[str] = Counter()
        self._touched: set[RecordedCall] = set()
        self.of = {self.places[call]: found for call in plan.calls_on_batch if (found := self._partner(call))}
        self.packed = {
            call
            for place, partner in self.of.items()
            for call in (plan.calls[place], *partner.calls)
            if call.is_a("linear") and call is not partner.twin and not (partner.twin and call is plan.calls[place])
        }
        """On either side, the projections whose results the other side does not have in the same form."""

    def _partner(self, call: RecordedCall) -> Partner | None:
        names = [name for name in dict.fromkeys(self.plan.weights_of(call)) if self._sources.get(name)]
        uses = [(name, self._their_uses[source]) for name in names for source in self._sources[name]]
        self._used.update(names)
        # A weight that is used as often on both sides, as in a loop, is used in the same order.
        is_in_step = all(len(theirs) == self._totals[name] for name, theirs in uses)
        found = {each for name, theirs in uses for each in ([theirs[self._used[name] - 1]] if is_in_step else theirs)}
        if not (calls := sorted(found, key=self.their_places.__getitem__)):
            return None
        if not is_in_step:
            return Partner(calls, [], None)
        is_first = calls[0] not in self._touched or call.is_a(*_TAKING_THE_SAME_INPUT)
        self._touched.update(calls)
        has_input = is_first and _are_alike(call, calls[0])
        inputs = [number for each in calls for number in self.original.batch_inputs(each)[:1]] if has_input else []
        return Partner(calls, inputs, calls[-1] if self._gives_the_same(call, names, calls) else None)

    def _gives_the_same(self, call: RecordedCall, names: list[str], calls: list[RecordedCall]) -> bool:
        if call.kind and calls[-1].kind and not _are_alike(call, calls[-1]):
            return False
        if call.is_a("linear", "matmul") and not all(map(self._map.is_a_copy, names)):
            return False  # It is packed, split or reordered.
        # A layer that is written out by hand is complete only once it has used all the weights of the original's.
        takers = {taker for each in calls for name in self.original.weights_of(each) for taker in self._takers[name]}
        return all(self._used[taker] >= self._used[names[0]] for taker in takers)

    def lacks_a_partner(self, call: RecordedCall, is_own: bool) -> bool:
        """Whether it uses a trained weight, and none that has a partner."""
        step = self.plan if is_own else self.original
        names = step.weights_of(call)
        is_paired = any(name in self._sources if is_own else self._takers.get(name) for name in names)
        return not is_paired and any(step.values[step.parameters[name]].is_trained for name in names)
