"""Judges what a health check saw. A false alarm costs more than a miss, and where one fault explains another, only the
root is named.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bench.causes import Cause
from bench.diagnosis import wording
from bench.protocol.arrays import Array, Arrays, norm
from bench.protocol.health import FEWEST_ROWS, Health, Units, WeightWithoutGradient
from bench.protocol.hello import Phrases
from bench.protocol.operators import Operator
from bench.store.records import Finding
from bench.text import count

FEWEST_STEPS_TO_LEARN = 20
_WHOLE_LAYER = 0.9
_MOST_LAYERS_NAMED = 20
# A loss has stood still if it moved by less than this share.
_STOOD_STILL = 0.05
_NO_LOSS = 1e-3
# The output carries no signal if it varies by less than this from row to row.
_NO_SIGNAL = 1e-3
# The weights stand still if a step changes them by less than this share. Training changes them by about `_USUAL_MOVE`.
_NO_MOVE, _USUAL_MOVE = 1e-6, 1e-2


@dataclass(frozen=True)
class Checkup:
    health: Health
    first: Arrays
    last: Arrays
    """The run's weights."""
    steps: int
    phrases: Phrases
    python_changes: bool = False
    """The model's Python has state, which the check's fresh process lacks. So only its structure can be judged."""
    may_be_warming_up: bool = False
    has_own_loop: bool = False
    """Whether the user's code runs the training loop, and so may train a layer only later."""

    def findings(self) -> list[Finding]:
        roots = [*self._double_activation(), *self._loss_broadcast(), *self._gradient_mismatch()]
        can_judge_values = not self.python_changes and self.health.rows >= FEWEST_ROWS
        # A loss that is wrong can drive the output to its limits.
        units = [each for each in self.health.units if can_judge_values and not (roots and each.is_output)]
        flat = next(filter(None, map(self._flat_layer, units)), None)
        found = [*roots, *filter(None, [flat]), *self._no_gradient(behind_a_flat_layer=bool(flat))]
        if can_judge_values and self.health.has_one_loss and not flat:
            found += self._train_eval_mismatch()
            found += [] if found else self._not_learning()
        return found

    def _double_activation(self) -> Iterator[Finding]:
        if not (found := self.health.double_activation):
            return
        own = "sigmoid" if found.second.has("sigmoid") else "softmax"
        message = (
            f"{wording.operator(found.first)} gives probabilities, and the loss applies a {own} of its own to them. "
            "So the loss has a high floor, and the gradient fades just where the model is confidently wrong."
        )
        suggestion = f"give the loss what goes into that `{found.first.name}`"
        if found.first.has("sigmoid") and found.second.has("sigmoid"):
            suggestion += f"; or {self.phrases.take_probabilities}"
        yield _at(found.first, Cause.DOUBLE_ACTIVATION, "loss", message, suggestion)

    def _loss_broadcast(self) -> Iterator[Finding]:
        if found := self.health.crossed_rows:
            message = (
                f"{wording.operator(found.operator)} takes a prediction of shape {found.prediction} and a label of "
                f"shape {found.label}, and gives {found.result}: every prediction meets every label. Shuffling the "
                "labels leaves the loss as it is, so the model can learn only their average."
            )
            suggestion = f"give both one shape first, as by reshaping the label to {found.prediction}"
            yield _at(found.operator, Cause.LOSS_BROADCAST, "loss", message, suggestion)

    def _gradient_mismatch(self) -> Iterator[Finding]:
        if not (found := self.health.wrong_slope):
            return
        name = found.operator.name
        size = f"is {found.ratio:.3g} times" if found.ratio else f"is {found.error:.0%} away from"
        message = f"The gradient of {wording.operator(found.operator)} {size} its finite difference in float64."
        suggestion = f"check the backward pass of `{name}`, or write it with operators that have their own"
        if found.is_loss_operator:
            message += " It ignores the gradient that it is handed, so what follows it shows in the loss alone."
            suggestion = f"write that loss with plain operators in place of `{name}`, or weight it by its grad_scale"
        yield _at(found.operator, Cause.GRADIENT_MISMATCH, "backward", message, suggestion)

    def _flat_layer(self, units: Units) -> Finding | None:
        from_the_start = units.flat_at_first >= (1 if units.rectifier else _WHOLE_LAYER)
        when = "from the first step on" if from_the_start else f"after {count(self.steps, 'step')}"
        rows = f"{count(self.health.rows, 'row')} {when} (its operand runs from {units.low:.3g} to {units.high:.3g})"
        named, layer = wording.operator(units.operator), wording.layer_of(units.weight)
        smaller = f"standardize what feeds {layer}, or start its weights smaller"
        if units.rectifier:
            if units.flat < 1:
                return None
            cause, message = Cause.DEAD_UNITS, f"{named} gives 0 for all of {rows}. No gradient passes it."
            cure = f"look at the first weights and bias of {layer}" if from_the_start else "lower the learning rate"
            suggestion = f"{cure}, or use a leaky ReLU there"
        else:
            # Units that training has driven to a limit, but not always the same one, are confident and not broken.
            if units.flat < _WHOLE_LAYER or not (
                units.stuck >= _WHOLE_LAYER or (from_the_start and not units.is_output)
            ):
                return None
            cause = Cause.SATURATED_UNITS
            message = f"{named} is at its limits in {units.flat:.0%} of its values for {rows}. Little gradient passes."
            suggestion = smaller if from_the_start else "lower the learning rate, and see that the labels are in range"
        return _at(units.operator, cause, "forward", message, suggestion).but(parameter=units.weight)

    def _has_moved(self, name: str) -> bool:
        """A weight that training has moved did get a gradient, from rows that were not looked at."""
        return name in self.first and not _at_most_decayed(self.first[name], self.last[name])

    @property
    def perhaps_frozen(self) -> str | None:
        """Says which weights the code cuts off in so many words. Nothing tells whether that is a slip."""
        found = [each for each in self.health.without_gradient if each.reason == "detached"]
        if not (found := [each for each in found if not self._has_moved(each.name)]):
            return None
        place = f" at {source}" if found[0].cut_at and (source := found[0].cut_at.site.source) else ""
        names = wording.some([each.name for each in found])
        advice = f"If the layer is meant to stay as it is, {self.phrases.freeze}"
        return f"the gradient is stopped{place}, so nothing trains {names}. {advice}"

    def _no_gradient(self, behind_a_flat_layer: bool) -> Iterator[Finding]:
        groups: dict[tuple[str, Operator | None], list[WeightWithoutGradient]] = defaultdict(list)
        for weight in self.health.without_gradient:
            # A gradient that is only 0 may be so for these rows alone, or because there is nothing left to learn.
            says_little = behind_a_flat_layer or self.health.rows < FEWEST_ROWS or self.health.learning.last == 0
            explained = says_little and weight.reason in ("cut", "zero_input")
            if not (explained or self._has_moved(weight.name) or weight.reason == "detached"):
                groups[weight.reason, weight.cut_at].append(weight)
        for (reason, cut_at), weights in groups.items():
            names = [weight.name for weight in weights]
            message, suggestion = self._why_no_gradient(reason, cut_at, wording.some(names))
            finding = _at(cut_at, Cause.NO_GRADIENT, "backward", message, suggestion)
            by_layer: dict[str, str] = {}
            for name in sorted(names, key=lambda name: not name.endswith("weight")):
                by_layer.setdefault(wording.layer_of(name), name)
            for layer, name in list(by_layer.items())[:_MOST_LAYERS_NAMED]:
                yield finding.but(layer=finding.layer or layer, parameter=name)

    def _why_no_gradient(self, reason: str, cut_at: Operator | None, names: str) -> tuple[str, str]:
        if_meant = f"; or if the layer is meant to stay as it is, {self.phrases.freeze}"
        later = f". If the script trains it only after step {self.steps}, this is no fault" if self.has_own_loop else ""
        if reason == "unregistered":
            message = f"The network uses {names}, but its parameters do not include them, so no optimizer trains them."
            return message, self.phrases.register_layers + if_meant
        if reason == "unused":
            look = "call that layer, or remove it"
            if self.has_own_loop and not self.health.trained:
                look = "see that the optimizer was given the parameters of the network that is called"
            return f"The step never uses {names}, so nothing trains there.", look + later
        message = f"The gradient of {names} is exactly 0 on all {count(self.health.rows, 'row')} that were tried"
        if reason == "zero_input":
            look = "see whether what goes into that layer is always 0, or so large that it saturates"
            return f"{message}, though a gradient reaches the layer.", look
        if not cut_at:
            message += ": no gradient comes back from the loss to that layer's result."
            return message, f"look for a trip through NumPy, or a result that is dropped{if_meant}{later}"
        look = "see whether its axis has length 1" if cut_at.has("softmax") else "give the gradient a way past it"
        return f"{message}: it stops at {wording.operator(cut_at)}.", look + if_meant + later

    def _train_eval_mismatch(self) -> list[Finding]:
        health, seen = self.health, self.health.prediction
        if not seen or not health.learning.has_learnt:
            return []
        gain, gap = (
            health.learning.first - health.learning.last,
            min(seen.loss, seen.settled_loss) - health.learning.last,
        )
        # A loss near 0 can double and still be small, so the gap must also undo a good part of the training.
        if not (gap > 0.25 * gain and (gap > abs(health.learning.last) or gap > gain)):
            return []
        message = (
            f"The same {count(health.rows, 'row')} have a loss of {health.learning.last:.3g} in training mode, and of "
            f"{seen.loss:.3g} in prediction mode."
        )
        by_batch = seen.loss_with_batch_statistics
        if seen.norm and by_batch is not None and by_batch - health.learning.last < gap / 2:
            message += (
                f" With each batch's own statistics it is {by_batch:.3g}, and with running statistics that have "
                f"settled, {seen.settled_loss:.3g}. The batches differ most at {wording.operator(seen.norm)}."
            )
            suggestion = "shuffle the rows, use larger batches, or normalize each kind of input apart"
            finding = _at(seen.norm, Cause.TRAIN_EVAL_MISMATCH, "predict", message, suggestion)
            return [finding.but(parameter=seen.running_mean)]
        if not seen.is_steady:
            return []
        suggestion = "look at what the model does only in training, such as a dropout that does not rescale"
        return [_at(seen.first_difference, Cause.TRAIN_EVAL_MISMATCH, "predict", message, suggestion)]

    @property
    def _move(self) -> float | None:
        """How far an average step took the trained weights, as a share of their size."""
        names = [name for name in self.health.trained if name in self.first]
        size = math.hypot(*(norm(self.first[name]) for name in names))
        moved = math.hypot(*(norm(self.last[name] - self.first[name]) for name in names))
        return moved / size / self.steps if size else None

    @property
    def rate_factor(self) -> float | None:
        """How many times further the weights would have to move for an ordinary training, if they hardly do."""
        move = self._move
        return _USUAL_MOVE / move if move and move < 10 * _NO_MOVE else None

    @property
    def blew_up(self) -> bool:
        """Whether the weights ended many times as large as they began."""
        names = [name for name in self.first if name in self.last and name.endswith("weight")]
        first, last = (math.hypot(*(norm(each[name]) for name in names)) for each in (self.first, self.last))
        return last > 5 * first

    def _not_learning(self) -> list[Finding]:
        """A loss that stands still proves nothing by itself: it may have begun at its floor."""
        health = self.health
        stood_still = abs(health.learning.last - health.learning.first) < _STOOD_STILL * abs(health.learning.first)
        is_solved = abs(health.learning.last) < _NO_LOSS
        if self.steps < FEWEST_STEPS_TO_LEARN or self.may_be_warming_up or is_solved or not stood_still:
            return []
        message = (
            f"In {count(self.steps, 'step')}, the loss of the same {count(health.rows, 'row')} went from "
            f"{health.learning.first:.4g} to {health.learning.last:.4g}."
        )
        spread = health.spreads[-1].after if health.spreads else math.inf
        # A signal that is growing belongs to a model that is about to leave its plateau.
        if spread < _NO_SIGNAL and spread <= max(3 * (health.first_spread or 0), _NO_SIGNAL / 100):
            if self.blew_up:
                message += " The weights grew many times over, and the output is now the same for every row."
                return [_at(None, Cause.NOT_LEARNING, "forward", message, "lower the learning rate")]
            losing = [each for each in health.spreads if each.after < 0.3 * each.before]
            abrupt = [each for each in losing if each.after < 1e-4 * each.before]
            place = next(iter(abrupt or [each for each in losing if each.weight] or losing), None)
            varies = f"varies by only {spread:.2g}" if spread else "does not vary"
            message += f" The last layer's result {varies} from row to row"
            if not place:
                return [_at(None, Cause.NOT_LEARNING, "forward", f"{message}.", "see whether the inputs vary at all")]
            message += (
                f": {wording.operator(place.operator)} takes a variation of {place.before:.2g} to {place.after:.2g}."
            )
            suggestion = "start the weights larger, or add normalization or skip connections"
            if abrupt:
                suggestion = f"look at what `{place.operator.name}` does to the differences between rows"
            return [_at(place.operator, Cause.NOT_LEARNING, "forward", message, suggestion).but(parameter=place.weight)]
        if self._move == 0:
            message += " The weights get gradients, but not one of them has changed."
            suggestion = (
                "see that the learning rate is not 0, that the optimizer was given these weights, and that nothing "
                "clears the gradients before the update"
            )
        elif self.rate_factor:
            message += f" A step changes the weights by only {self._move:.2g} of their size."
            suggestion = "raise the learning rate"
        else:
            return []
        return [_at(None, Cause.NOT_LEARNING, "update", message, suggestion)]


def _at(operator: Operator | None, cause: Cause, phase: str, message: str, suggestion: str) -> Finding:
    finding = Finding(cause=cause, phase=phase, message=message, suggestion=suggestion)
    if not operator:
        return finding
    return finding.but(operator=operator.name, layer=operator.site.layer, source=operator.site.source)


def _at_most_decayed(first: Array, last: Array) -> bool:
    """Whether weight decay, if anything, is all that has moved it."""
    return np.array_equal(first, last) or (first.size >= 8 and float(np.mean(np.abs(last) < np.abs(first))) > 0.9)
