"""What `convert` and `record` print."""

import shlex
import textwrap
from pathlib import Path

from bench.cli.masked_output import secrets
from bench.porting.converting import Conversion
from bench.protocol.reference import Reference
from bench.report.words.findings import remedy
from bench.text import count, listing, printable


def _show(*paragraphs: str | None, indent: str = "") -> None:
    for paragraph in filter(None, paragraphs):
        masked = printable(secrets().mask_known(paragraph))
        print(
            textwrap.fill(
                masked,
                120,
                initial_indent=indent,
                subsequent_indent=indent,
                break_on_hyphens=False,
                break_long_words=False,
            )
        )


def of_conversion(done: Conversion) -> None:
    if done.written:
        _of_what_was_written(done)
        return
    differences = f"The port differs in {count(len(done.findings), 'place')}." if done.findings else ""
    _show(f"Nothing was written. {differences}")
    for finding in done.findings:
        print()
        _show(finding.message, remedy(finding), indent="  ")
    if done.why_unproved and not any(done.why_unproved in finding.message for finding in done.findings):
        print()
        _show(f"The port could not be compared in full: {done.why_unproved}.")


def _of_what_was_written(done: Conversion) -> None:
    assert done.port
    rows, weights = done.port.rows(), done.written[0]
    _show(
        f"Wrote {weights}: {done.port.summary()} With them, the port's predictions, loss and gradients are the "
        f"original's, and no layer is off by more than {done.port.largest_gap:.0e} of its size.",
        *done.notes,
    )
    _show(*(f"{row.parameter} = {row.transform}" for row in rows if row.transform), indent="  ")
    if kept := [row.parameter for row in rows if not (row.source or row.transform)]:
        _show(f"The original has nothing for {listing(kept, 5)}, so the port's own values are stored.")
    lines = [f"model.load_state_dict(torch.load({str(weights)!r}, weights_only=True))"]
    if saved := done.optimizer:
        name = "Adam" if saved.optimizer.name == "adam" else "SGD"
        _show(
            f"Wrote {done.written[1]}: the state of {name} after {count(saved.updates, 'update')}, with a rate of "
            f"{saved.optimizer.options['learning_rate']:g}. The port's next update is the original's."
        )
        if limit := saved.optimizer.options.get("clip_gradient"):
            _show(f"The Trainer clipped its gradients, so call clip_grad_value_(model.parameters(), {limit:g}).")
        lines.append(f"optimizer.load_state_dict(torch.load({str(done.written[1])!r}, weights_only=True))")
    print("", *(f"    {printable(line)}" for line in lines), sep="\n")


def of_recording(made: Reference, notes: list[str], out: Path) -> None:
    rows = sum(len(inputs[0]) for inputs, _ in made.batches)
    _show(
        *notes,
        f"Wrote {out} ({out.stat().st_size / 1e6:,.1f} MB): the weights, each layer's values and gradients, "
        f"{count(len(made.updates), 'update')}, and the losses of {count(len(made.losses), 'step')}.",
        f"It holds {count(rows, 'row')} of your data, with their labels. Share it only as you would share those.",
    )
    print(f"\n    matchbench check --port PORT.py --python PY --against {printable(shlex.quote(str(out)))}")
