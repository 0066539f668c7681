"""Has a variant's export made, and reads the files of one that is to be handed over."""

from bench.match.processes.launcher import Launcher
from bench.protocol.prediction import EXPORTED_FILES, Export
from bench.protocol.requests import MakeExport
from bench.protocol.spec import RunSpec


def exported(launcher: Launcher, model: RunSpec, spec: RunSpec, request: MakeExport | None = None) -> RunSpec:
    """`spec` with its export, and without the weights. `model` is the plain run of its code. Raises Failed."""
    request = request or MakeExport(spec.variant)
    # A converter may crash, so each export has a process of its own.
    with launcher.start("export", model.but(variant=model.variant.but(env=spec.variant.env)))[0] as processes:
        export = processes.ask(request)
    return spec.but(variant=request.variant, export=export, model_info=spec.model_info.but(weights={}))


def files_of(export: Export) -> dict[str, bytes]:
    return {name: (export.folder / name).read_bytes() for name in EXPORTED_FILES if (export.folder / name).exists()}
