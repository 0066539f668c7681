"""Makes a patch for each variant of a script, and tries it: the patched copy must train as the variant did."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from bench.diagnosis import tolerance
from bench.match.processes.launcher import Launcher
from bench.match.run import Run
from bench.match.turns import FIRST_AUDITED_STEPS
from bench.protocol.model_info import ModelInfo
from bench.protocol.patch import Patch
from bench.protocol.requests import MakePatches
from bench.protocol.spec import RunSpec
from bench.text import listing

_SECONDS_AT_ONCE = 1.0
_ANOTHER_SEED = (
    "# The losses may then change as with another seed, since the first call draws both the weights and other",
    "# random numbers. To compare the two versions exactly, call the network once just after initialize() in both.",
)


def make(launcher: Launcher, specs: Mapping[str, RunSpec]) -> dict[str, Patch]:
    """By name, for each run of a script. A script that is run as it is written gets a patch that changes nothing."""
    scripts = {name: spec for name, spec in specs.items() if spec.back_end.bare_back_end}
    patches: dict[str, Patch] = {}
    for code in dict.fromkeys(spec.variant.code for spec in scripts.values()):
        alike = {name: spec for name, spec in scripts.items() if spec.variant.code == code}
        details = next(iter(alike.values())).model_info.details
        with launcher.spawn("patching", next(iter(alike.values())).plain().variant.but(env={})) as processes:
            patches |= processes.ask(MakePatches(details, {name: spec.variant for name, spec in alike.items()}))
    return patches


def try_on(launcher: Launcher, runs: Sequence[Run]) -> list[str]:
    """Give each timed run its patch, or the reason why it has none. The first seed is enough. Returns notes."""
    plan = launcher.plan
    if not plan.workload.confirm or plan.seed != plan.workload.seeds[0]:
        return []
    # An epoch that is cut short may upset a script, with or without a patch.
    can_end_an_epoch = plan.may_go_beyond_its_steps and not any(
        _error_at_the_epochs_end(run) for run in runs if run.spec.variant.as_written
    )
    timed = {run.name: run for run in runs if run.turns and not run.failure and not run.spec.emulated}
    notes: list[str] = []
    for name, patch in make(launcher, {name: run.spec for name, run in timed.items()}).items():
        run = timed[name]
        run.patch = patch
        if patch.texts:
            copy = _trained_copy(launcher, run, patch, can_end_an_epoch)
            if problem := _problem(run, copy, patch):
                run.patch = Patch(why_not=f"a patched copy was tried, and {patch.with_old_lines(problem)}")
            else:
                run.patch = _with_any_warning(patch, run.spec.model_info)
                notes += _limits_of_the_trial(copy)
    return list(dict.fromkeys(notes))


def _limits_of_the_trial(run: Run) -> Iterator[str]:
    if not run.ended:
        seen = run.finished.own_validation
        missed = "at its end" if seen and seen.epochs_ended else "between epochs and at its end"
        yield f"Patched copies were tried on the start of the training. What the script does {missed} was not run."


def _with_any_warning(patch: Patch, info: ModelInfo) -> Patch:
    """A trial cannot show this change, since all its runs are given the same weights before they draw anything else."""
    reorders_draws = info.has("deferred") and info.has("draws") and set(patch.modes.values()) - {"imperative"}
    return patch.but(lines=(*patch.lines, *_ANOTHER_SEED)) if reorders_draws else patch


def _error_at_the_epochs_end(run: Run) -> str | None:
    return run.finished.own_validation.error if run.finished.own_validation else None


def _trained_copy(launcher: Launcher, forced: Run, patch: Patch, to_the_epochs_end: bool) -> Run:
    """The copy takes all the steps, since a later epoch may undo the patch."""
    copy = Run(f"{forced.name}, patched", forced.spec.patched(patch))
    copy.start(launcher)
    while copy.training:
        copy.train(max(1, int(_SECONDS_AT_ONCE / forced.step_seconds)))
    copy.finish()
    if to_the_epochs_end:
        copy.validate()
    copy.close()
    return copy


def _problem(forced: Run, copy: Run, patch: Patch) -> str | None:
    if error := _error_at_the_epochs_end(copy):
        return f"it fails when an epoch ends ({error})"
    if copy.failure:
        place = f" at {copy.failure.source}" if copy.failure.source else ""
        remedy = f"; to mend that, {copy.failure.advice}" if copy.failure.advice else ""
        return f"it fails{place} ({copy.failure.message.rstrip('.')}){remedy}"
    for part, mode in patch.modes.items() if copy.sound else ():
        if others := [each for each in copy.finished.modes.get(part, ["no"]) if each != mode]:
            return f"{part} still trains in {listing(others)} mode{_decider(copy, part)}"
    return _other_losses(forced, copy)


def _decider(copy: Run, part: str) -> str:
    return f", which {place} decides" if (place := copy.finished.mode_set_at.get(part)) else ""


def _other_losses(forced: Run, copy: Run) -> str | None:
    """Later losses drift apart where arithmetic is not repeatable, as on a GPU, so they need only stay finite."""
    if copy.incident and not forced.incident:
        return f"it goes non-finite at step {copy.incident.step}"
    precision = tolerance.coarsest([forced.spec], as_trained=True)
    for step, (expected, loss) in enumerate(zip(forced.losses[:FIRST_AUDITED_STEPS], copy.losses, strict=False)):
        if not np.isclose(loss, expected, precision.relative, precision.absolute, equal_nan=True):
            return f"its loss at step {step} is {loss:.6g}, and not {expected:.6g}"
    return None
