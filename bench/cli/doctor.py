"""`doctor`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from bench.cli.options import Address
from bench.errors import Unfinished
from bench.text import count, listing, printable

if TYPE_CHECKING:
    from bench.cluster.messages import NodeReport


def doctor(address: Address = None) -> None:
    """Say what this machine, or each node of a cluster, can run, and how to mend what it cannot."""
    from bench.cluster.messages import Examine, NodeReport
    from bench.cluster.session import Session
    from bench.suite.plan import Settings

    with Session(address, Settings()) as session:
        session.receive()
        nodes = [event for event in session.events(Examine()) if isinstance(event, NodeReport)]
    for node in nodes:
        print(printable("\n  ".join([node.name, *_findings(node)])))
    if broken := [node.name for node in nodes if node.problem]:
        raise Unfinished(f"{listing(broken)} can run nothing.")


def _findings(node: "NodeReport") -> Iterator[str]:
    from bench.suite.variant import BUILT_IN

    cores, gpus = int(node.resources.get("CPU", 0)), int(node.resources.get("GPU", 0))
    yield f"{count(cores, 'core')}, {count(gpus, 'GPU')}" + (f"; {node.slot.device}" if node.slot else "")
    if node.problem or not node.slot:
        yield f"cannot run anything: {node.problem}"
        return
    yield ", ".join(f"{key} {value}" for key, value in node.versions.items() if not key.endswith("_problem"))
    full = [name for name, variant in BUILT_IN.items() if not variant.half]
    half = [name for name, variant in BUILT_IN.items() if variant.half]
    if not cores:
        yield "runs no matches: Ray was given no cores here. Start it with --num-cpus to change that."
    elif node.slot.kind == "gpu":
        yield f"runs on its GPU (driver {node.slot.driver}): {listing([*full, *half])}"
    else:
        yield f"runs on its CPU: {listing(full)}"
        yield f"emulates, so gives losses but no speed-up: {listing(half)}. Timing them takes a GPU."
    if node.slot.gpu_problem:
        yield f"cannot use its GPU: {node.slot.gpu_problem}"
    elif gpus and node.slot.kind != "gpu":
        yield "its GPUs are all busy, so none was tried"
    problem = node.versions.get("horovod_problem")
    yield f"cannot run variants with workers > 1: {problem}" if problem else "runs variants with workers > 1 (Horovod)"
