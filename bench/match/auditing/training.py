"""Compares the training of a variant that runs other code with the baseline's: its data, first weights and updates.

The runs that trained usually show that nothing differs, by ending on the very same weights. Only if they do not is the
code started again. A difference becomes a finding once the baseline has been seen to repeat itself.
"""

from collections.abc import Sequence
from contextlib import suppress

from bench.diagnosis import deviations, parting, training, updates
from bench.diagnosis.training import Difference
from bench.errors import Unfinished
from bench.match.auditing.lockstep import Lockstep
from bench.match.preparing import Preparation
from bench.match.processes.channel import SlotLost
from bench.match.processes.launcher import Launcher
from bench.match.processes.ranks import Failed
from bench.match.processes.renaming import renamed
from bench.match.run import Run
from bench.protocol.requests import DrawWeights, ReadUpdates
from bench.protocol.spec import RunSpec
from bench.protocol.training import FirstWeights, Updates
from bench.store.reasons import Reason, Why
from bench.store.records import Finding

_LIMITS_OF_RECORDED_STEPS = (Why.LIMIT, Why.STEP_NOT_REPEATED, Why.CHANGING_PYTHON)


class TrainingAudit:
    def __init__(self, launcher: Launcher, prepared: Preparation, baseline: Run, runs: Sequence[Run]) -> None:
        """Make it while the processes that trained still hold their last weights."""
        self._launcher, self._prepared, self._baseline = launcher, prepared, baseline
        self._runs = [run for run in runs if not run.failure and run.spec.code != baseline.spec.code]
        self._endings: dict[str, Updates] = {}
        for run in [baseline, *self._runs] if self._runs else ():
            if run.processes and not run.spec.back_end.lacks("follow"):
                with suppress(Failed):
                    self._endings[run.name] = run.processes.ask(ReadUpdates())

    def judge(self, audited: list[Finding]) -> list[Finding]:
        """The audit's findings, with those about the training."""
        findings = {finding.variant: finding for finding in audited}
        for run in self._runs if self._baseline.name not in findings else ():
            known = findings.get(run.name)
            # A frozen weight or another rate shows in the audit too, but is named better here.
            if known and not (known.cause.about.is_a_change and known.phase in ("backward", "update")):
                continue
            difference = self._noting_errors(run)
            if isinstance(difference, Finding) and not (known and difference.phase == "backward"):
                findings[run.name] = difference.but(variant=run.name)
                run.agreement, run.not_audited = "differs", None
            elif isinstance(difference, Reason) and not known:
                run.agreement, run.not_audited = "unchecked", run.not_audited or difference
            elif not difference and self._outweighs_the_audit(run, known):
                findings.pop(run.name, None)
                run.agreement, run.not_audited = "close", None
        return list(findings.values())

    def _outweighs_the_audit(self, run: Run, known: Finding | None) -> bool:
        """Whether whole steps that agreed settle it. They cover a step that could not be played again from its
        recording, and a gradient that is never used.
        """
        if run.spec.back_end.can("any_step") or run.spec.half or self._baseline.spec.half:
            return False
        if run.not_audited:
            return run.not_audited.why in _LIMITS_OF_RECORDED_STEPS
        return bool(known) or run.agreement == "unchecked"

    def _noting_errors(self, run: Run) -> Difference:
        try:
            return self._unpaired(run) or self._difference(run)
        except Failed as failed:
            return Reason(why=Why.CUT_SHORT, detail=failed.failure.message)
        except (SlotLost, Unfinished):
            raise
        except Exception as error:
            return Reason(why=Why.OWN_ERROR, detail=self._launcher.log_exception("audit of the training", error))

    def _unpaired(self, run: Run) -> Difference:
        if run.spec.weights_key == self._baseline.spec.weights_key:
            return None
        sides = [each for each in (run, self._baseline) if each.spec.pairs.why_unpaired]
        unpaired = self._prepared.unpaired(sides[0].spec) if len(sides) == 1 else None
        if not unpaired:
            return Reason(why=Why.UNPAIRED, detail=sides[0].spec.pairs.why_unpaired or "")
        return deviations.unpaired(unpaired if sides[0] is run else unpaired.reversed())

    def _difference(self, run: Run) -> Difference:
        usual, own = self._baseline.spec, run.spec
        if not usual.back_end.can("follow"):
            return None
        if not own.back_end.can("origins"):  # Its data and its first weights then show in its steps.
            return self._in_updates(run)
        differences = []
        for compare in (self._in_data, self._in_first_weights, self._in_updates):
            differences.append(compare(run))
            if isinstance(differences[-1], Finding):
                return differences[-1]
        return next(filter(None, differences), None)

    def _in_data(self, run: Run) -> Difference:
        return self._prepared.data.difference(self._baseline.spec.variant.code, run.spec.variant.code)

    def _in_first_weights(self, run: Run) -> Difference:
        specs = self._baseline.spec, run.spec
        if specs[0].variant.code == specs[1].variant.code or not any(s.pairs.drew_others for s in specs):
            return None
        usual, own = map(self._first_weights, specs)
        difference = training.in_first_weights(usual.weights, own.weights, (usual.draws, own.draws))
        if isinstance(difference, Finding):
            again = self._first_weights(specs[0])
            if training.in_first_weights(usual.weights, again.weights, (usual.draws, again.draws)):
                return Reason(why=Why.STEP_NOT_REPEATED, step=0)
        return difference

    def _first_weights(self, spec: RunSpec) -> FirstWeights:
        with self._launcher.spawn("first weights", spec.plain().variant, spec.back_end) as processes:
            drawn = processes.ask(DrawWeights(spec.workload, spec.seed, spec.device))
        return drawn.but(weights=renamed(drawn.weights, spec.pairs.names))

    def _in_updates(self, run: Run) -> Difference:
        if self._ended_alike(run):
            return None
        usual, own = self._baseline.spec, run.spec
        if usual.model_info.has("scales_loss") != own.model_info.has("scales_loss"):
            return Reason(why=Why.LIMIT, detail="only one of the two scripts turns AMP on by itself")
        lockstep, steps = Lockstep(self._launcher, usual, own), min(self._baseline.step, run.step)
        difference = lockstep.play(steps)
        if isinstance(difference, Reason) and difference.why is Why.OTHER_DRAWS and (again := lockstep.realigned()):
            second = again.play(steps)
            # The second try was right about the draws only if the two then agree for longer.
            if not second or (second.step or 0) > (difference.step or 0):
                lockstep, difference = again, second
        if isinstance(difference, Finding) and not lockstep.shows_in_the_settings:
            step = difference.step or 0
            if Lockstep(self._launcher, usual, usual).play(step + 1):
                return Reason(why=Why.STEP_NOT_REPEATED, step=step)
        return difference or (self._losses_part(run) if lockstep.draws[0] == lockstep.draws[1] else None)

    def _ended_alike(self, run: Run) -> bool:
        baseline = self._baseline
        usual, own = self._endings.get(baseline.name), self._endings.get(run.name)
        if not (usual and own) or usual.weights_hash != own.weights_hash or usual.updates.keys() != own.updates.keys():
            return False
        courses = [(each.weights_hash, each.losses, each.ended) for each in (baseline, run)]
        if usual.weights_hash and (courses[0] != courses[1] or not (baseline.sound and run.sound)):
            return False
        # A model file's steps are audited with their draws switched off, which hides how they draw.
        if run.spec.model_info.has("draws") and parting.parting_step(baseline.losses, run.losses) is not None:
            return False
        return not updates.difference_ahead(run.step, usual, own, {})

    def _losses_part(self, run: Run) -> Reason | None:
        """This is the last resort, for code that had the same weights, batches and draws, and yet trained apart."""
        runs = self._baseline, run
        if run.spec.back_end.can("set_up") or any(each.spec.model_info.has("draws") or each.spec.half for each in runs):
            return None
        starts = [(each.weights_hash, each.hashes, each.losses[:1]) for each in runs]
        seeds = {each.spec.model_info.own.seeds for each in runs}
        step = parting.parting_step(runs[0].losses, run.losses) if starts[0] == starts[1] and len(seeds) == 1 else None
        return None if step is None else Reason(why=Why.LOSSES_PART, step=step)
