"""Converts an MXNet checkpoint for a PyTorch port, once the port has been seen to compute with it as MXNet does."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench.diagnosis.ports import findings as port_findings
from bench.errors import UserError
from bench.match.ports import side_by_side
from bench.match.ports.pairing import PairedPort
from bench.match.ports.side_by_side import SideBySide
from bench.match.preparing import Preparation
from bench.match.processes.launcher import Launcher
from bench.porting.preparing import as_an_error, only_workload, prepared
from bench.protocol.arrays import Array
from bench.protocol.ports import OptimizerState
from bench.protocol.requests import LoadOptimizerState, SaveState, ShowUpdates
from bench.protocol.spec import RunSpec
from bench.store.files import check_new, new_file
from bench.store.records import Finding
from bench.suite import frameworks
from bench.suite.plan import Suite
from bench.text import listing


@dataclass
class Conversion:
    port: PairedPort | None = None
    findings: list[Finding] = field(default_factory=list)
    why_unproved: str | None = None
    """What kept the port from being compared in full."""
    notes: list[str] = field(default_factory=list)
    optimizer: OptimizerState | None = None
    written: list[Path] = field(default_factory=list)


def optimizer_file(out: Path) -> Path:
    return out.with_name(f"{out.stem}.optimizer{out.suffix}")


def convert(suite: Suite, out: Path, states: Path | None) -> Conversion:
    suite, files = _with_only_its_port(only_workload(suite)), [out, *[optimizer_file(out)] * bool(states)]
    for file in files:
        check_new(file)
    with prepared(suite, moves_weights=False) as (launcher, found):
        ((name, spec),), info = found.specs.items(), found.workloads.model_info
        if info.not_loaded:
            cause = f"it lacks {listing(info.not_loaded, 5)}, or has another shape for them"
            raise UserError(
                launcher.plan.workload.params, cause, "The model and the data must be those that it was saved with."
            )
        if failure := found.failures.get(name):
            raise as_an_error(failure, name)
        if not (port := found.port(spec)):
            return Conversion(why_unproved=spec.pairs.why_unpaired)
        done = Conversion(port, list(port.findings), port.sides.what_is_left() or None, list(spec.model_info.notes))
        done.notes += [note for note in info.notes if "Unused:" in note]
        contents = [] if done.findings or done.why_unproved else _saved(launcher, found, spec, states, done)
    with ExitStack() as stack:
        for file, content in zip(files, contents, strict=False):
            stack.enter_context(new_file(file)).write(content.data)
            done.written.append(file)
    return done


def _with_only_its_port(suite: Suite) -> Suite:
    (entry,) = suite.entries
    ports = [name for name in entry.variants if entry.back_ends.get(name) == frameworks.PYTORCH]
    if len({entry.variants[name].spec().code for name in ports}) != 1:
        raise UserError("--port", "one PyTorch port is needed", "Name its model file.")
    if not entry.workload.params:
        raise UserError("--params", "it is needed", "Name the .params file to convert.")
    port = entry.variants[ports[0]]
    frameworks.check_interpreter(entry.workload.but(python=port.python or entry.workload.python), frameworks.PYTORCH)
    plain = port.model_copy(update={"mode": "imperative", "amp": False, "amp_dtype": None})
    return replace(suite, entries=(replace(entry, variants={ports[0]: plain}),))


def _saved(launcher: Launcher, found: Preparation, spec: RunSpec, states: Path | None, done: Conversion) -> list[Array]:
    """The contents of the files. There are none if the port's next update is not the original's."""
    assert done.port
    weights, weight_map = found.workloads.model_info.weights, done.port.weight_map
    if not states:
        with closing(SideBySide(launcher, found.workloads, spec)) as both:
            return both.processes.ask(SaveState(spec.model_info.weights))
    with side_by_side.start(launcher, found.workloads) as original:
        done.optimizer = saved = original.ask(LoadOptimizerState(str(states)))
        shown = original.ask(ShowUpdates(weights, 1))
    moments = [weight_map.gradients(each, weights) for each in saved.moments]
    spec = spec.but(workload=spec.workload.but(optimizer=saved.optimizer, schedule=None))
    with closing(SideBySide(launcher, found.workloads, spec)) as both:
        contents = both.processes.ask(SaveState(spec.model_info.weights, saved.but(moments=moments)))
        if wrong := both.first_wrong_update(weight_map, weights, shown):
            done.findings.append(port_findings.of_update(saved.updates, wrong[1], done.port.sides))
    return [] if wrong else contents
