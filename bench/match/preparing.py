"""Learns each piece of code that a match runs: the workload's, and any that a variant has of its own."""

from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property

from bench.diagnosis import pairing
from bench.diagnosis.deviations import Unpaired
from bench.errors import UserError
from bench.match.own_data import OwnData
from bench.match.ports import pairing as port_pairing
from bench.match.ports.pairing import PairedPort
from bench.match.ports.side_by_side import SideBySide
from bench.match.prediction import exports
from bench.match.processes.channel import Host, why_unusable
from bench.match.processes.launcher import Launcher
from bench.match.processes.ranks import Failed
from bench.protocol.arrays import hash_weights, told_apart
from bench.protocol.evidence import Failure
from bench.protocol.hello import Ability, BackEndInfo
from bench.protocol.model_info import VariantInfo
from bench.protocol.recorded_step import RecordedStep
from bench.protocol.requests import Prepare, Record
from bench.protocol.spec import RunSpec, WeightPairs
from bench.protocol.workload import CLIPS, Choice, VariantSpec, WorkloadSpec
from bench.store.records import Finding, Pair
from bench.suite import model_file
from bench.suite.workload import Workload

_OWN_DRAWS = "Each framework makes its own random draws in training, as for dropout, so the losses differ by chance."
_FEWEST_ROWS_TO_PAIR = 4


@dataclass
class _Code:
    spec: RunSpec
    """This is its imperative run."""
    note: str = ""
    unpaired: Unpaired | None = None
    port: PairedPort | None = None
    pairs: list[Pair] = field(default_factory=list)


class Preparation:
    def __init__(self, launcher: Launcher, moves_weights: bool = True) -> None:
        """Raises Failed if the workload's data or model cannot be used by any variant.

        Without `moves_weights`, a port is compared with the very weights that the workload starts from.
        """
        self._launcher, self._plan, self._moves_weights = launcher, launcher.plan, moves_weights
        workload = self._plan.workload
        for host in launcher.hosts if workload.data else ():
            if failure := host.decode(workload):
                raise Failed(failure)
        self._variants = {
            name: variant.spec().but(back_end=self._plan.interpreter(name).back_end)
            for name, variant in self._plan.variants.items()
        }
        plain = VariantSpec("imperative", back_end=self._plan.interpreter().back_end)
        with nullcontext() if workload.data else launcher.hosts[0].calling_data(workload):
            self.workloads = self._learn(workload.spec(), plain, launcher.back_end)
        self.data = OwnData(launcher, self.workloads)
        self._codes: dict[str, _Code] = {"": _Code(self.workloads)}
        self.failures: dict[str, Failure] = {}
        """For each variant that cannot be run at all, the reason."""
        specs = {name: self._spec(name) for name in self._plan.variants}
        steps = min(spec.model_info.steps for spec in specs.values())  # One script may end before another.
        self.specs = {name: spec.but(model_info=spec.model_info.but(steps=steps)) for name, spec in specs.items()}

    @property
    def notes(self) -> list[str]:
        own = [(name, self._codes.get(spec.variant.code)) for name, spec in self.specs.items() if spec.variant.code]
        return [*self.workloads.model_info.notes, *(f"{name}: {code.note}" for name, code in own if code and code.note)]

    def unpaired(self, spec: RunSpec) -> Unpaired | None:
        """For code whose weights cannot all be paired: what shows that it is another model, if anything does."""
        return self._codes[spec.variant.code].unpaired

    def port(self, spec: RunSpec) -> PairedPort | None:
        """For a port, unless it could not be compared at all: how it is paired, and where its layers differ."""
        return self._codes[spec.variant.code].port

    def pairs(self, spec: RunSpec) -> list[Pair]:
        return code.pairs if (code := self._codes.get(spec.variant.code)) else []

    def _spec(self, name: str) -> RunSpec:
        own, variant = self._plan.own_code.get(name), self._variants[name]
        try:
            back_ends = [self._back_end(name, host) for host in self._launcher.hosts[: variant.workers]]
            if own and variant.code not in self._codes:
                self._codes[variant.code] = self._own_code(name, own, back_ends[0])
        except Failed as failed:
            self.failures[name] = failed.failure
            return self.workloads.but(variant=variant)
        spec = self._codes[variant.code].spec
        info = spec.model_info.variants.get(name) or VariantInfo(variant.mode)
        needed: dict[Ability, bool] = {"bfloat16": variant.bfloat16, "several_workers": variant.workers > 1}
        needed["gpu"] = spec.device.kind == "gpu" and bool(variant.python or variant.code)
        lacking = (back_end.lacks(ability) for back_end in back_ends for ability in needed if needed[ability])
        if reason := next(filter(None, [info.why_unsupported, *lacking]), None):
            self.failures[name] = Failure("unsupported", reason)
        spec = spec.but(variant=variant.but(mode=info.mode), back_end=back_ends[0])
        try:
            return (
                exports.exported(self._launcher, self.workloads, spec) if variant.is_exported and not reason else spec
            )
        except Failed as failed:
            self.failures[name] = failed.failure
            return spec

    def _back_end(self, name: str, host: Host) -> BackEndInfo:
        interpreter = self._plan.interpreter(name)
        if isinstance(found := host.back_end(interpreter), Failure):
            hint = (
                ""
                if interpreter.python or self._variants[name].runtime
                else "; `python` can name an interpreter that has it"
            )
            raise Failed(Failure("unsupported", why_unusable(interpreter.python, found) + hint))
        return found

    def _is_port(self, back_end: BackEndInfo) -> bool:
        return back_end.framework != self._launcher.back_end.framework

    def _has_its_own_data(self, code: Workload) -> bool:
        """The file is read on this node, which may have only the copy that it was sent."""
        file = self._launcher.hosts[0].local(code.model.name)
        return code.takes_data_from_its_file and bool(model_file.defined_names(file) & {"data", "*"})

    def _learn(self, workload: WorkloadSpec, variant: VariantSpec, back_end: BackEndInfo) -> RunSpec:
        """Learn it in one mode, or if that fails, in another. Any mode can crash, the imperative one included."""
        launcher = self._launcher
        failures: list[Failed] = []
        variants = {name: each for name, each in self._variants.items() if each.code == variant.code}
        original = None
        if self._is_port(back_end):  # What its loss takes is known only from the original's training.
            original = (self._original_in_training if self._plan.workload.predict else self.workloads).model_info
            original = original.but(weights={})
        request = Prepare(workload, self._plan.seed, launcher.device, False, variants, original)
        while len(failures) < 2:
            try:
                with launcher.spawn("prepare", variant, back_end) as processes:
                    info = processes.ask(request.but(second_try=bool(failures)))
            except Failed as failed:
                if (trait := failed.failure.needs_trait) and trait not in request.traits:
                    request = request.but(traits=request.traits | {trait})
                    continue
                failures.append(failed)
                if failed.failure.origin in ("data", "empty_epoch", "machine") or failed.failure.status == "timeout":
                    break
                continue
            launcher.own_env[variant.code] = info.own.env
            if info.own.optimizer:
                clips = {key: value for key, value in workload.optimizer.options.items() if key in CLIPS}
                workload = workload.but(optimizer=Choice(info.own.optimizer, clips))
            return RunSpec(workload, variant, self._plan.seed, info, back_end, launcher.device)
        raise failures[0]

    def _own_code(self, name: str, code: Workload, back_end: BackEndInfo) -> _Code:
        """If its parameters can be paired, it trains from the workload's weights.

        It gets the workload's batches too, unless its own data() is shown to give others. A port's is never called.
        """
        usual, own, variant = self.workloads.workload, code.spec(), self._variants[name]
        image_size = self.workloads.model_info.data.image_size
        data = usual.data.but(size=image_size[0]) if image_size else usual.data
        plain = VariantSpec("imperative", python=variant.python, code=variant.code, back_end=variant.back_end)
        workload = own.but(data=data)
        if own.data.key != data.key and not self._is_port(back_end) and self._has_its_own_data(code):
            with self._launcher.hosts[0].calling_data(code):
                spec = self._learn(own, plain, back_end)
            self.data.add(spec)
            if not isinstance(self.data.difference("", variant.code), Finding):
                spec = spec.but(workload=spec.workload.but(data=data))
        else:
            spec = self._learn(workload, plain, back_end)
        spec = spec.but(pairs=WeightPairs(is_port=self._is_port(back_end)))
        pair, by_hand = self._ported if spec.pairs.is_port else self._paired, self._plan.variants[name].pairs or {}
        try:
            if not spec.workload.predict:
                return pair(self.workloads, spec, by_hand)
            paired = pair(self._original_in_training, self._in_training(spec), by_hand)
            info = spec.model_info.but(weights=paired.spec.model_info.weights)
            return replace(paired, spec=spec.but(model_info=info, pairs=paired.spec.pairs))
        except UserError as error:
            raise Failed(Failure("error", str(error), phase="build", origin="data")) from None
        except Failed as failed:
            return _Code(spec.but(pairs=spec.pairs.but(why_unpaired=f"its layers could not be listed ({failed})")))

    @cached_property
    def _original_in_training(self) -> RunSpec:
        return self._in_training(self.workloads)

    def _in_training(self, spec: RunSpec) -> RunSpec:
        """Code that is to predict is paired by a step of training, which shows more of its layers."""
        rows = None if spec.model_info.data.shapes_vary else max(spec.batch_size, _FEWEST_ROWS_TO_PAIR)
        found = self._learn(spec.workload.but(predict=None, batch_size=rows), spec.variant, spec.back_end)
        weights = found.model_info.weights | spec.model_info.weights
        return found.but(model_info=found.model_info.but(weights=weights), pairs=spec.pairs)

    def _ported(self, original: RunSpec, spec: RunSpec, by_hand: dict[str, str]) -> _Code:
        info, weights = spec.model_info, original.model_info.weights
        if info.audit_limit or original.model_info.half:
            return _Code(spec.but(pairs=spec.pairs.but(why_unpaired="one of the two computes in 16 bits")))
        with closing(SideBySide(self._launcher, original, spec)) as both:
            both.study(0, told_apart(weights) if self._moves_weights else weights)
            port = port_pairing.pair(both, info.weights, by_hand)
        given = {
            name: each.astype(info.weights[name].dtype, copy=False)
            for name, each in port.weight_map.weights(weights).items()
        }
        rows, is_whole = port.rows(), given.keys() == info.weights.keys()
        pairs = spec.pairs.but(source_hash=hash_weights(weights) if is_whole else None)
        spec = spec.but(model_info=info.but(weights=info.weights | given), pairs=pairs)
        draws = info.has("draws") and not self._plan.workload.predict
        notes = [port.summary(), "pairs.csv has the map.", *info.notes, *[_OWN_DRAWS] * draws]
        return _Code(spec, " ".join(notes), port=port, pairs=rows)

    def _paired(self, original: RunSpec, spec: RunSpec, by_hand: dict[str, str]) -> _Code:
        launcher, info, weights = self._launcher, spec.model_info, original.model_info.weights
        # Layers that start alike, as all BatchNorms do, are told apart by weights that have been moved.
        moved = told_apart(weights)
        is_set_up = spec.back_end.can("set_up")
        repeatable = {"no_draws": True, "same_draws": not is_set_up}
        with launcher.start("pairing", original.but(**repeatable), exact_arithmetic=True)[0] as processes:
            usual = processes.ask(Record(0, moved, "forward", detail="quantiles"))
        with launcher.start("pairing", spec.but(**repeatable), exact_arithmetic=True)[0] as processes:

            def recorded(names: dict[str, str]) -> RecordedStep:
                given = info.weights | {own: moved[names[own]] for own in names}
                return processes.ask(Record(0, given, "forward", detail="quantiles"))

            sides = pairing.Parameters(recorded({}), info.weights), pairing.Parameters(usual, weights)
            best = pairing.best(*sides, by_hand, recorded)
        chosen = best.pairing
        if not chosen.is_whole:
            spec = spec.but(pairs=WeightPairs(why_unpaired=chosen.what_is_left()))
            return _Code(spec, unpaired=chosen.evidence(best.deviation), pairs=chosen.rows())
        given = {own: weights[theirs].astype(info.weights[own].dtype) for own, theirs in chosen.names.items()}
        note = chosen.described(is_set_up)
        pairs = WeightPairs(chosen.names, drew_others=hash_weights(given) != hash_weights(info.weights))
        return _Code(spec.but(model_info=info.but(weights=given), pairs=pairs), note, pairs=chosen.rows())
