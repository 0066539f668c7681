"""`--port`, and workloads whose model is a reference."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from bench.errors import UserError
from bench.protocol import reference
from bench.suite import frameworks
from bench.suite.document import Mistake
from bench.suite.fields import BadKey
from bench.suite.variant import BUILT_IN, Variant
from bench.suite.workload import MODEL_KEYS, Workload

PORT, REFERENCE = "port", "reference"
RECORDED_KEYS = ("loss", "optimizer", "schedule", "freeze", "lr_mult", "wd_mult", "steps", "seeds")
"""The keys that a reference holds, since its port must train with the same."""


def with_a_reference_as_the_model(flags: dict[str, Any]) -> dict[str, Any]:
    """`--model port.py --against net.reference` is `--model net.reference --port port.py`."""
    if not os.fspath(flags.get("against", "")).lower().endswith(reference.SUFFIX):
        return flags
    ports = [flags[key] for key in ("port", "model") if key in flags]
    if len(ports) != 1:
        raise UserError(
            "--against", "a reference takes the place of the MXNet model", "Name the port alone, with --port."
        )
    if not os.path.isfile(file := os.path.abspath(os.path.expanduser(flags["against"]))):
        raise UserError("--against", f"no such file: {file}")
    others = {key: value for key, value in flags.items() if key != "against"}
    return others | {"model": file, "port": ports[0]}


def variant_of(file: str, python: str | None) -> Variant:
    return Variant.model_validate({"model": file, "framework": "pytorch", **({"python": python} if python else {})})


def as_recorded(workload: Workload, given: Collection[str]) -> Workload:
    """The workload with the keys of its reference. `given` are the keys and the flags that were set."""
    keys = reference.about(Path(workload.model.name))["keys"]
    recorded = Workload.model_validate({"name": workload.name, "model": workload.model.name, **keys})
    fixed = {key: getattr(recorded, key) for key in (*MODEL_KEYS, *RECORDED_KEYS)}
    for key in (each.partition(".")[0] for each in given):
        if key in fixed and getattr(workload, key) != fixed[key]:
            raise BadKey(key, "the reference has fixed that", "Leave it out, or give it to `matchbench record`.")
    if workload.tune or workload.precision:
        raise BadKey("tune" if workload.tune else "precision", "a reference has no speed")
    return workload.but(**fixed, timing=False, health=False, profile=False, confirm=False)


def check_variants(variants: dict[str, Variant], back_ends: dict[str, str | None]) -> None:
    """Those of a workload whose model is a reference."""
    others = [name for name in variants if back_ends.get(name) != frameworks.PYTORCH]
    if len(others) == len(variants) or [variants[name] for name in others] not in ([], [BUILT_IN["imperative"]]):
        fix = "Name the port with --port, and leave --variants out."
        raise Mistake(("model",), "a reference can only be played back, and compared with a PyTorch port", fix)
