"""Records what an MXNet model does, so that a port can be audited where there is no MXNet."""

import math
from pathlib import Path

from bench.errors import UserError
from bench.match.ports import side_by_side
from bench.match.processes.ranks import Failed, RunProcesses
from bench.porting.preparing import only_workload, prepared
from bench.protocol import reference
from bench.protocol.arrays import told_apart
from bench.protocol.reference import Reference
from bench.protocol.requests import Demonstrate, GetWeights, ReadBatches, ShowUpdates, Train
from bench.store.files import check_new, new_file
from bench.suite.plan import Suite
from bench.suite.ports import RECORDED_KEYS


def record(suite: Suite, out: Path) -> tuple[Reference, list[str]]:
    """Returns what was written, and the notes on the workload."""
    if not out.name.lower().endswith(reference.SUFFIX):
        raise UserError("--out", f"the name of a reference must end in {reference.SUFFIX}")
    check_new(out)
    with prepared(only_workload(suite)) as (launcher, found):
        spec, workload = found.workloads, launcher.plan.workload
        info = spec.model_info
        if info.half:
            raise UserError(workload.name, "it computes in 16 bits, so its rounding could not be told from a fault")
        with launcher.start("recording", spec)[0] as processes:
            batches = processes.ask(ReadBatches(info.steps))
            losses = _train(processes, info.steps - 1)
            last = processes.ask(GetWeights())
            losses += _train(processes, 1)
        if (step := next((step for step, loss in enumerate(losses) if not math.isfinite(loss)), None)) is not None:
            fix = "Lower --lr, or find the cause with `matchbench check`."
            raise UserError(workload.name, f"its loss is not finite at step {step}", fix)
        with side_by_side.start(launcher, spec) as processes:
            updates = processes.ask(ShowUpdates(info.weights, min(side_by_side.SHOWN_UPDATES, info.steps)))
        states = {info.steps - 1: last, 0: told_apart(info.weights)}
        shown = [
            side_by_side.demonstrate(launcher, spec, Demonstrate(n, states[n], is_full=True)) for n in sorted(states)
        ]
        versions = launcher.back_end.versions
    traits = info.traits & {"gamma_per_group", "edits_weights"}
    made = Reference(info.weights, batches, losses, shown, updates, info.data.classes, info.data.class_axis, traits)
    keys = workload.but(steps=info.steps).model_dump(mode="json", include=set(RECORDED_KEYS), exclude_none=True)
    with new_file(out) as file:
        reference.write(made, {"model": Path(workload.model.name).name, "versions": versions, "keys": keys}, file)
    return made, [note for note in info.notes if workload.params and note.startswith("Loaded")]


def _train(processes: RunProcesses, steps: int) -> list[float]:
    losses = []
    for _ in range(steps):
        if (progress := processes.ask(Train(1))).failure:
            raise Failed(progress.failure)
        losses += progress.losses
    return losses
