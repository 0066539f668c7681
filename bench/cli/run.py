"""`run` and `resume`."""

import os
import shlex
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from bench.cli.execute import execute
from bench.cli.gate import FailOn, Gate
from bench.cli.masked_output import note_document, note_suite, secrets
from bench.cli.options import Address, Out, ResultFolder, Threshold, option, parse_threshold
from bench.errors import UserError
from bench.masking import MASK
from bench.text import count, printable

if TYPE_CHECKING:
    from bench.suite.plan import Suite


CHECK_HELP = (
    "Look for every kind of fault, untimed, and in one seed unless --seeds is given. Takes run's arguments. "
    "Exits 1 on a finding, and 3 if a check could not be made."
)


class RunCommand(TyperCommand):
    """What follows `--` belongs to the script, and must not be taken for a suite or a flag."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            ours, theirs = args[: args.index("--")], args[args.index("--") + 1 :]
            # Without a script, `--` may only be there to mark the suite's name as no flag.
            marks_a_suite = len(theirs) == 1 and not any(word.startswith(("--script", "--module")) for word in ours)
            if not (marks_a_suite and os.path.isfile(theirs[0]) and not any(w.endswith(".toml") for w in ours)):
                args, ctx.meta["args"] = ours, theirs
        return super().parse_args(ctx, args)


def run(
    context: typer.Context,
    suite: Annotated[
        Path | None,
        typer.Argument(metavar="[SUITE]", help="A TOML file. If no flag says what to train, the default suite."),
    ] = None,
    script: Annotated[str | None, option("FILE", "A training script or a notebook. Its own flags go after --.")] = None,
    module: Annotated[str | None, option("NAME", "A training script that is run as `python -m NAME` is.")] = None,
    folder: Annotated[str | None, option("DIR", "The script's working folder. By default, its own.")] = None,
    samples_per_step: Annotated[int | None, option("N", "How many samples a script's step counts as.")] = None,
    loss_name: Annotated[str | None, option("NAME", "The script's variable or metric that holds its loss.")] = None,
    writes: Annotated[
        list[str] | None, option("PATH", "A file or folder that your code may really write. May be repeated.")
    ] = None,
    against: Annotated[
        str | None, option("REVISION|FILE", "Compare the code with this older code, or a port with this .reference.")
    ] = None,
    port: Annotated[
        str | None, option("FILE", "Compare the model with this PyTorch port, which --python runs.")
    ] = None,
    predict: Annotated[
        bool, typer.Option("--predict", help="Time predictions and not training, in int8 and ONNX too.")
    ] = False,
    min_quality: Annotated[
        str | None, option("99%", "The share of float32's score that int8 and half precision must keep.")
    ] = None,
    max_latency_ms: Annotated[float | None, option("MS", "The limit for a prediction's 99th percentile.")] = None,
    out: Out = None,
    temporary: Annotated[
        bool, typer.Option("--temporary", help="Without --out, write to a temporary folder, not to results/.")
    ] = False,
    address: Address = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the suite, but not its data, and list its matches.")
    ] = False,
    fail_on: FailOn = "",
    threshold: Threshold = 5,
    model: Annotated[str | None, option("M", "A built-in or GluonCV name, a .py file or a -symbol.json.")] = None,
    python: Annotated[
        str | None, option("PY", "The interpreter that trains. It needs only MXNet or PyTorch, and NumPy.")
    ] = None,
    data: Annotated[str | None, option("D", "A built-in name or a path.")] = None,
    label: Annotated[str | None, option("COLUMN", "A CSV file's label: a name, a number from 1, or last.")] = None,
    ignore: Annotated[str | None, option("A,B", "Columns of a CSV file to leave out.")] = None,
    variants: Annotated[str | None, option("A,B", "The first is the baseline.")] = None,
    seeds: Annotated[str | None, option("N", "A count, or a list such as 3,7.")] = None,
    seed: Annotated[int | None, option("N", "Only this seed.")] = None,
    steps: Annotated[int | None, option("N", "Steps in each run.")] = None,
    epochs: Annotated[float | None, option("N", "Epochs, in place of steps.")] = None,
    batch_size: Annotated[int | None, option("N", "Rows a step, over all workers.")] = None,
    lr: Annotated[float | None, option("X", "The learning rate.")] = None,
    optimizer: Annotated[
        str | None, option("NAME", "Such as adam, with its framework's defaults but for --lr.")
    ] = None,
    loss: Annotated[str | None, option("NAME", "Such as l2, for regression.")] = None,
    validation: Annotated[float | None, option("X", "The fraction of the rows to hold out, to validate on.")] = None,
    params: Annotated[str | None, option("FILE", "A .params file to start from.")] = None,
    device: Annotated[str | None, option("KIND", "auto, cpu or gpu.")] = None,
    audit: Annotated[bool | None, typer.Option(help="Compare the variants' tensors.", show_default=False)] = None,
    health: Annotated[
        bool | None, typer.Option(help="Look for faults that every variant shares.", show_default=False)
    ] = None,
    profile: Annotated[bool | None, typer.Option(help="Profile each variant.", show_default=False)] = None,
    confirm: Annotated[
        bool | None, typer.Option(help="Measure the speeds again with the machine to itself.", show_default=False)
    ] = None,
    tune: Annotated[bool, typer.Option("--tune", help="Search for the fastest settings that train the same.")] = False,
    tune_seconds: Annotated[float | None, option("N", "The time that the search may take. By default, 120.")] = None,
    precision: Annotated[str | None, option("1%", "Add seeds until each speed-up's interval is this narrow.")] = None,
    precision_seconds: Annotated[float | None, option("N", "The time that those may take, for each workload.")] = None,
    workload: Annotated[list[str] | None, option("NAME", "Only this workload. May be repeated.")] = None,
) -> None:
    """Run a suite, or the workload that the flags describe. A flag overrides the suite."""
    from bench.store.redaction import real_names
    from bench.suite.load import load_suite

    gate = Gate.parse(fail_on, parse_threshold(threshold), is_check=context.info_name == "check")
    if suite and suite.suffix in (".py", ".ipynb"):
        raise UserError(suite, "a suite is a TOML file", "Give a script with --script, or a model with --model.")
    if seed is not None and seeds is not None:
        raise UserError("--seed", "it cannot be given with --seeds")
    flags = {
        **{"script": script, "folder": folder, "against": against, "args": context.meta.get("args") or None},
        **{"module": module, "samples_per_step": samples_per_step, "loss_name": loss_name},
        **{"model": model, "data": data, "params": params, "steps": steps, "epochs": epochs, "lr": lr},
        **{"batch_size": batch_size, "device": device, "audit": audit, "health": health, "profile": profile},
        **{"precision": precision, "precision_seconds": precision_seconds},
        **{"confirm": confirm, "tune": tune or None, "tune_seconds": tune_seconds},
        **{"optimizer": optimizer, "loss": loss, "validation": validation},
        **{"label": label, "ignore": _names(ignore), "writes": writes or None, "python": python, "port": port},
        **{"predict": predict or None, "min_quality": min_quality, "max_latency_ms": max_latency_ms},
        "variants": _names(variants),
        "seeds": _seeds(seeds) if seed is None else [seed],
    }
    if suite:
        note_suite(suite)
    if workload and any(MASK in name for name in workload):
        real = real_names(load_suite(suite))
        workload = [real.get(name, name) for name in workload]
    plan = load_suite(suite, flags, workload or ())
    if precision_seconds and not any(entry.workload.precision for entry in plan.entries):
        raise UserError("--precision-seconds", "it limits the seeds that --precision adds, and that was not given")
    if tune_seconds and not any(entry.workload.tune for entry in plan.entries):
        raise UserError("--tune-seconds", "it limits the search that --tune makes, and that was not given")
    if gate.is_check and tune:
        raise UserError("--tune", "`check` times nothing", "Use `matchbench run`.")
    if gate.is_check:
        plan = plan.as_a_check(all_seeds=seeds is not None)
    if dry_run:
        from bench.execution import check_before_start

        check_before_start(plan, out and out.expanduser(), address)
        _list(plan)
        return
    out = Path(tempfile.mkdtemp(prefix="matchbench-result-")) if temporary and not out else out and out.expanduser()
    gate.enforce(execute(address, lambda execution: execution.start(plan, out), gate))


def resume(folder: ResultFolder, address: Address = None, fail_on: FailOn = "", threshold: Threshold = 5) -> None:
    """Finish an interrupted result: run the matches that it lacks."""
    from bench.store.folder import SUITE

    gate = Gate.parse(fail_on, parse_threshold(threshold))
    note_suite(folder / SUITE)
    gate.enforce(execute(address, lambda execution: execution.resume(folder), gate))


def _names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def _seeds(text: str | None) -> int | list[int] | None:
    try:
        return None if text is None else [int(word) for word in text.split(",") if word] if "," in text else int(text)
    except ValueError:
        raise UserError("--seeds", f"expected a count or a list of whole numbers, not {text!r}") from None


def _list(suite: "Suite") -> None:
    from bench.protocol.workload import DEFAULT_BATCH_SIZE, DEFAULT_STEPS
    from bench.store.redaction import real_names

    note_document(suite.resolved())
    for name, entry in zip(real_names(suite), suite.entries, strict=True):
        workload = entry.workload
        length = f"{workload.epochs:g} epochs" if workload.epochs else count(workload.steps or DEFAULT_STEPS, "step")
        lines: dict[str, object]
        if script := workload.spec().script:
            started = ["-m", script.module] if script.module else [workload.model.name]
            command = shlex.join([*started, *secrets().mask_settings(script.args)])
            lines = {"script": command, "folder": script.folder, "training": length}
        else:
            keys = workload.definition()
            optimizer = workload.optimizer if "name" in keys.get("optimizer", {}) else "the model file's optimizer()"
            work = f"{length} of {count(workload.batch_size or DEFAULT_BATCH_SIZE, 'row')}"
            lines = {
                "model": workload.model,
                "data": workload.data or ("its own" if workload.model.is_reference else "the model file's data()"),
                **({"predict": work} if workload.predict else {"training": f"{work}, {optimizer}"}),
            }
            lines |= {
                key: getattr(workload, key) for key in ("schedule", "freeze", "lr_mult", "wd_mult") if keys.get(key)
            }
        lines |= {"python": workload.python} if workload.python else {}
        lines |= {"writes": shlex.join(workload.writes)} if workload.writes else {}
        lines |= {"tune": f"for up to {workload.tune_seconds:g} s"} if workload.tune else {}
        lines |= {"variants": ", ".join(entry.variants), "seeds": ", ".join(map(str, workload.seeds))}
        listed = "\n".join([name, *(f"  {key:<9} {value}" for key, value in lines.items())])
        print(printable(secrets().mask_known(listed)))
    matches = suite.matches()
    runs = sum(len(match.variants) for match in matches)
    print(f"{count(len(suite.entries), 'workload')}, {count(len(matches), 'match', 'matches')}, {count(runs, 'run')}")
