"""Prepares a script's match."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import mxnet as mx
from mxnet import autograd
from mxnet.contrib.amp import amp

from bench.errors import UserError
from bench.protocol.model_info import DataInfo, ModelInfo, ModelTrait, OwnChoices, model_traits
from bench.protocol.workload import DEFAULT_STEPS, VariantSpec
from bench.text import count, listing
from bench.worker.core.runner import Unsupported, Waiting
from bench.worker.core.scripts.steps import Place, Step
from bench.worker.mxnet.graphs import operators, rules
from bench.worker.mxnet.graphs.operators import Call, Proceed
from bench.worker.mxnet.graphs.tracing import hybrid_blocks
from bench.worker.mxnet.scripts import reading, source
from bench.worker.mxnet.scripts.arrays import arrays_in
from bench.worker.mxnet.scripts.endings import NeedsTrait, ScriptFailed
from bench.worker.mxnet.scripts.script import Script
from bench.worker.mxnet.scripts.survey import layout, obstacles, repeating, variants
from bench.worker.mxnet.scripts.survey.shared_values import SharedValues
from bench.worker.mxnet.scripts.survey.structure import Structure
from bench.worker.mxnet.training import precision

# A script that ends within this time gets turns that suit its real length. One that lasts longer has enough anyway.
_LOOK_AHEAD_SECONDS = 2.0
_FEWEST_STEPS = 3
# A WGAN trains its generator only after several steps of the critic, and a patch must name that network too.
_STEPS_FOR_AN_IDLE_OPTIMIZER = 12
_MOST_NAMED = 6


class Survey:
    def __init__(self, script: Script) -> None:
        self._script, self._name = script, os.path.basename(script.spec.workload.model.name)
        self._calls: list[Call] = []
        """The operators of the first step, without their inputs."""
        self._with_gradients: set[str] = set()
        self._sizes: list[tuple[int, str]] = []
        """Each step's batch size, and how it was found."""
        self._fetching_steps = self._dropped = 0
        self._backward_places: Counter[Place] = Counter()
        """In how many steps each went backward."""
        self._amp_names: tuple[str, str] | None = None
        self._arguments: dict[Any, Sequence[Any]] = {}
        """What each block was first called with."""

    def run(self, wanted_variants: Mapping[str, VariantSpec]) -> Waiting[ModelInfo]:
        try:
            return (yield from self._survey(wanted_variants))
        except (ScriptFailed, mx.MXNetError) as error:
            self._start_again_if_needed(error)
            raise

    def _start_again_if_needed(self, error: BaseException | None) -> None:
        if trait := self._script.stand_ins.needed(error):
            raise NeedsTrait(trait, error or Unsupported(f"the script is started again, with the trait {trait}"))

    def _survey(self, wanted_variants: Mapping[str, VariantSpec]) -> Waiting[ModelInfo]:
        script, environment = self._script, dict(os.environ)
        wanted = script.spec.workload.steps or DEFAULT_STEPS
        yield from script.begin()
        scopes = source.scopes()
        rate = _learning_rate(script.watch.optimizers)
        script.watch.after_backward = self._note_backward_pass
        with operators.applying(self._note_call), script.blocks.noting_arguments(self._arguments):
            first = yield from script.take_step(keep=True)
        script.watch.after_backward = None
        if not first:
            script.raise_any_failure()
        assert first and first.tape
        self._start_again_if_needed(None)
        self._refuse_another_device()
        self._refuse_an_unknown_name(first)
        rate = rate or _learning_rate(script.watch.optimizers)
        self._note(first)
        deadline = time.monotonic() + _LOOK_AHEAD_SECONDS
        while script.upcoming and len(self._sizes) < wanted:
            idle = any(not optimizer.num_update for optimizer in script.watch.optimizers)
            if (
                len(self._sizes) >= (_STEPS_FOR_AN_IDLE_OPTIMIZER if idle else _FEWEST_STEPS)
                and time.monotonic() > deadline
            ):
                break
            if step := (yield from script.take_step()):
                self._note(step)
        # If it failed later on, its runs will show that.
        self._start_again_if_needed(script.error)
        steps = len(self._sizes) if script.ended_well else wanted
        to_come = source.to_come(scopes, script.program.cells) if script.blocks.called else []
        shared = SharedValues(to_come, script.program.cells)
        structure = Structure(script, first.tape, len(self._sizes) > 1, self._arguments, shared)
        calls = [*self._calls, *(call for graph in structure.graphs() for call in graph.calls())]
        batch_size, how = self._batch_size()
        graphs = script.modules.bound_graphs
        has_no_loss = bool(graphs) and not any(bound_graph.heads for bound_graph in graphs)
        has_loader = 2 * self._fetching_steps > len(self._sizes)
        optimizer = listing(dict.fromkeys(type(each).__name__.lower() for each in script.watch.optimizers)) or None
        changed = {k: v for k, v in os.environ.items() if environment.get(k) != v}
        env, threads = {k: v for k, v in changed.items() if k.startswith("MXNET_")}, changed.get("OMP_NUM_THREADS")
        audit_limit = repeating.why_not(script, first.tape, self._with_gradients)
        traits: dict[ModelTrait, object] = {
            "draws": any(rules.is_random(call) and _is_in_network(call) for call in calls),
            "deferred": any(called.was_deferred for called in script.blocks.called.values()),
            "half": script.stand_ins.is_half,
            "loss_outside_step": has_no_loss,
            "loss_unknown": has_no_loss and not (script.loss_name or script.metrics.loss_metric),
            "maps_gpus": script.spec.model_info.has("maps_gpus"),
            "several_losses": len(script.watch.optimizers) > 1 and len(first.heads) > 1,
            "may_warm_up": _learning_rate(script.watch.optimizers) != rate
            or any(each.lr_scheduler for each in script.watch.optimizers),
            "mixed_modes": not structure.own_mode()[1],
            "scales_loss": amp._amp_initialized,
            "traceable": not structure.why_no_graph(),
        }
        in_network = filter(_is_in_network, calls)
        mode_matters = any(rules.is_random(call) or rules.moves_statistics(call) for call in in_network)
        details: dict[str, Any] = {
            "has_loader": has_loader,
            "loss_from_block": structure.loss_is_from_one_block(),
            "loss_is_summed": not graphs and not _most_are_alike(self._sizes) and structure.loss_is_a_sum(),
            "loss_metric": script.metrics.loss_metric if has_no_loss else None,
            "needs_scores": any(bound_graph.nears_underflow for bound_graph in graphs),
            "mode_matters": mode_matters,
            "layout": layout.of(script, structure, scopes, first, self._amp_names),
            "untraceable": structure.untraceable,
            "opened": structure.opened,
            "obstacles": obstacles.Obstacles(scopes, structure.parts, self._arguments).among(to_come, mode_matters),
        }
        how_it_was_read = f"{self._step_in_words(first, optimizer)} The loss is {self._loss_in_words(first, details)}."
        how_it_was_read += f" A step counts as {count(batch_size, 'sample')}, {how}."
        return ModelInfo(
            script.watch.weights.initial,
            steps,
            batch_size,
            variants.judged(wanted_variants, structure, self._why_no_amp({call.op for call in calls}), details),
            DataInfo(self._data(first, has_loader)),
            model_traits(traits),
            OwnChoices(optimizer or "the script's own update", tuple(script.seeds.own), env, threads),
            learning_rate=(rate or 1.0) if optimizer else None,
            audit_limit=audit_limit,
            notes=(how_it_was_read, *self._remarks(structure, has_loader, steps, wanted)),
            parts=tuple(part.name for part in structure.parts if part.name not in details["untraceable"]),
            kinds={block.name: type(block).__name__ for part in structure.parts for block in hybrid_blocks(part)},
            loader_workers=next((n for _, n in script.loaders.made_for(first) if details["layout"].loaders), None),
            details=details,
        )

    def _note_call(self, call: Call, proceed: Proceed) -> list[Any]:
        if autograd.is_recording():
            # Noise that the script draws outside its blocks is on the tape as a constant.
            in_a_block = not self._script.watch.on
            self._calls.append(call.but(inputs=[None] if call.inputs or in_a_block else [], out=None))
        return proceed(call)

    def _note_backward_pass(self) -> None:
        step, scopes = self._script.steps.current, source.scopes()
        if step and step.heads and scopes:
            self._amp_names = layout.names_at_backward(scopes[0], step.heads[-1][1], self._script.gradients.trainers)
        gradients = self._script.watch.weights.gradients()
        self._with_gradients |= {name for name, gradient in gradients.items() if gradient.norm().asscalar() > 0}

    def _note(self, step: Step) -> None:
        self._dropped += step.was_dropped
        self._fetching_steps += bool(step.batches)
        self._sizes.append(reading.samples(step))
        if (latest := self._script.modules.latest) and not self._script.error:
            latest.check_for_underflow()
        self._backward_places.update(list(dict.fromkeys(place for place, _ in step.heads if not step.was_dropped)))

    def _refuse_another_device(self) -> None:
        """A result names the slot's device, so that must be the one that the script trains on."""
        slots, own = self._script.spec.device.kind, self._script.watch.weights.device_kind()
        if (slots, own) == ("cpu", "gpu"):
            fix = "Give --device gpu, and let it leave CUDA_VISIBLE_DEVICES as it is."
            raise UserError(self._name, "the script trains on a GPU, and its match was given the CPU", fix)
        if (slots, own) == ("gpu", "cpu"):
            fix = "Pass the script its own flag for a GPU after --, or give --device cpu."
            raise UserError(self._name, "the script trains on the CPU, and its match was given a GPU", fix)

    def _why_no_amp(self, names: set[str]) -> str | None:
        if amp._amp_initialized:
            return "the script turns AMP on by itself"
        if self._script.modules.bound_graphs:
            return "MXNet's AMP scales a loss only for a Gluon Trainer, and the script trains a Module"
        if mx.is_np_array():
            return "it would change nothing, since AMP casts no operator in NumPy mode"
        if not precision.changes_any(names, "float16"):
            return "it would change nothing, since AMP computes none of the script's operators in float16"
        return None

    def _data(self, first: Step, has_loader: bool) -> str:
        arrays = arrays_in(first.batches[0] if has_loader and first.batches else first.first_input, depth=4)
        shapes = listing(("x".join(map(str, array.shape)) or "a number" for array in arrays), _MOST_NAMED)
        names = [self._script.loaders.names[loader] for loader in first.loaders] if has_loader else []
        origin = listing(dict.fromkeys(names)) or "the script's own"
        return f"{origin}, in batches of {shapes}" if shapes else origin

    def _refuse_an_unknown_name(self, first: Step) -> None:
        if (name := self._script.loss_name) and first.named_loss is None:
            cause = f"in its first step, the script has no variable or metric {name!r} that holds numbers"
            raise UserError(f"{self._name}, loss_name", cause)

    def _batch_size(self) -> tuple[int, str]:
        """The size of most steps. If there is none, as with episodes or batches of so many words, the mean."""
        script, numbers = self._script.spec.workload.script, [number for number, _ in self._sizes]
        if script and script.samples_per_step:
            return script.samples_per_step, "as `samples_per_step` says"
        (size, how), _ = Counter(self._sizes).most_common(1)[0]
        if _most_are_alike(self._sizes):
            return size, how
        spread = f"on average: from {min(numbers)} to {max(numbers)} in its first {len(numbers)} steps"
        return round(sum(numbers) / len(numbers)), f"{how}, {spread}"

    @staticmethod
    def _step_in_words(first: Step, optimizer: str | None) -> str:
        passes = count(len(first.heads), "backward pass", "backward passes")
        update = f"{count(max(first.updates, 1), 'update')} by {optimizer}" if optimizer else "an update by hand"
        return f"A step begins at {source.shown(*first.places[0])}, and has {passes} and {update}."

    def _loss_in_words(self, first: Step, details: Mapping[str, Any]) -> str:
        if name := self._script.loss_name or details["loss_metric"]:
            return f"the script's own `{name}`"
        if graphs := self._script.modules.bound_graphs:
            names = dict.fromkeys(head.operator for bound_graph in graphs for head in bound_graph.heads.values())
            return f"worked out from {listing(names)}" if names else "not known; `loss_name` can name it"
        places = list(dict.fromkeys(source.shown(*place) for place, _ in first.heads))
        if details["loss_is_summed"]:
            return f"the sum that goes into backward() at {listing(places)}, divided by the step's samples"
        if details["loss_from_block"]:
            return "the mean of what its Loss block returns"
        several = any(len({head.context for head in heads}) < len(heads) for _, heads in first.heads)
        mean = "the sum of the means" if several or len(places) > 1 else "the mean"
        return f"{mean} of what goes into backward() at {listing(places)}"

    def _remarks(self, structure: Structure, has_loader: bool, steps: int, wanted: int) -> Iterator[str]:
        script = self._script
        yield f"As written, {structure.described()}."
        if steps < wanted:
            yield f"The script ends after {count(steps, 'step')}, so that is the length of each run."
        for place, times in self._backward_places.items():
            if times < len(self._sizes) - self._dropped:
                yield (
                    f"The steps are not all alike: {times} of the first {len(self._sizes)} went backward at "
                    f"{source.shown(*place)}. That pass counts only in the loss and the audit of such a step."
                )
        if script.spec.model_info.has("maps_gpus"):
            yield "The script asks for a GPU, and was given the CPU in its place. No figure here is a GPU's."
        if not has_loader:
            yield "No loader was seen, so the wait for data is not known, and any is counted as training."
        if script.loaders.workers >= (cores := len(os.sched_getaffinity(0))):
            yield (
                f"The loader's {count(script.loaders.workers, 'worker')} shared {count(cores, 'core')} with the "
                "training in a slot, which slows both there. `cores_per_slot` gives them more."
            )
        if script.seeds.own:
            yield "The script seeds itself. Seed 0 keeps its seeds, and the other seeds shift them."


def _learning_rate(optimizers: Sequence[Any]) -> float | None:
    """The first one's, as the script gives it. A schedule's present rate may be that of a warm-up."""
    rates = (getattr(each.lr_scheduler, "base_lr", None) or each.learning_rate for each in optimizers)
    return next(map(float, rates), None)


def _most_are_alike(sizes: Sequence[tuple[int, str]]) -> bool:
    return 2 * Counter(number for number, _ in sizes).most_common(1)[0][1] > len(sizes)


def _is_in_network(call: Call) -> bool:
    return bool(call.inputs or call.node)
