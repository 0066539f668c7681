"""`convert` and `record`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bench.cli.masked_output import note_suite
from bench.cli.options import option
from bench.cli.status import Status
from bench.errors import UserError

if TYPE_CHECKING:
    from bench.suite.plan import Suite

RECORDED_STEPS = 20
SuiteFile = Annotated[
    Path | None, typer.Argument(metavar="[SUITE]", help="A TOML file, for keys that have no flag here.")
]
Model = Annotated[str | None, option("M", "The MXNet model: a .py file, a -symbol.json or a GluonCV name.")]
Data = Annotated[str | None, option("D", "Rows that the model takes. By default, its file's data(), or else digits.")]
BatchSize = Annotated[int | None, option("N", "Rows a step.")]
Loss = Annotated[str | None, option("NAME", "Such as l2, for regression.")]
WorkloadName = Annotated[str | None, option("NAME", "The workload, if the suite has several.")]


def convert(
    out: Annotated[Path, option("FILE", "Where to write the state_dict. It must not exist.")],
    suite: SuiteFile = None,
    model: Model = None,
    params: Annotated[str | None, option("FILE", "The .params file to convert.")] = None,
    port: Annotated[str | None, option("FILE", "The PyTorch model file.")] = None,
    python: Annotated[str | None, option("PY", "The interpreter that has PyTorch.")] = None,
    states: Annotated[Path | None, option("FILE", "What Trainer.save_states() wrote, to convert that too.")] = None,
    data: Data = None,
    batch_size: BatchSize = None,
    loss: Loss = None,
    workload: WorkloadName = None,
) -> None:
    """Turn an MXNet checkpoint into a PyTorch state_dict. Exits 1 unless the port then computes the same."""
    from bench.cli import porting_output
    from bench.porting import converting

    if states and not os.path.isfile(states := states.expanduser().absolute()):
        raise UserError("--states", f"no such file: {states}")
    flags = {"model": model, "params": params, "port": port, "python": python}
    loaded = _load(suite, flags | {"data": data, "batch_size": batch_size, "loss": loss}, workload)
    done = converting.convert(loaded, out.expanduser(), states)
    porting_output.of_conversion(done)
    if not done.written:
        raise typer.Exit(Status.GATE_FAILED)


def record(
    out: Annotated[Path, option("FILE", "Where to write, such as net.reference. It must not exist.")],
    suite: SuiteFile = None,
    model: Model = None,
    params: Annotated[str | None, option("FILE", "A .params file to start from.")] = None,
    python: Annotated[str | None, option("PY", "The interpreter that has MXNet, if it is not matchbench's.")] = None,
    data: Data = None,
    steps: Annotated[
        int | None, option("N", f"The length of the loss curve. Without a suite, {RECORDED_STEPS}.")
    ] = None,
    batch_size: BatchSize = None,
    lr: Annotated[float | None, option("X", "The learning rate.")] = None,
    optimizer: Annotated[str | None, option("NAME", "sgd, nag or adam, with MXNet's defaults but for --lr.")] = None,
    loss: Loss = None,
    workload: WorkloadName = None,
) -> None:
    """Store what an MXNet model does, with rows of its data, to audit a port --against it without MXNet."""
    from bench.cli import porting_output
    from bench.porting import recording

    flags: dict[str, Any] = {"model": model, "params": params, "python": python, "data": data, "batch_size": batch_size}
    flags |= {"steps": RECORDED_STEPS if steps is None and not suite else steps, "lr": lr, "optimizer": optimizer}
    loaded = _load(suite, flags | {"loss": loss, "variants": ["imperative"]}, workload)
    porting_output.of_recording(*recording.record(loaded, out.expanduser()), out.expanduser())


def _load(suite: Path | None, flags: dict[str, Any], workload: str | None) -> "Suite":
    from bench.suite.load import load_suite

    if not (suite or flags["model"]):
        raise UserError("--model", "it is needed", "Name the MXNet model.")
    if suite:
        note_suite(suite)
    return load_suite(suite, flags, [workload] if workload else [])
