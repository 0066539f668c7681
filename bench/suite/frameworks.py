"""Which back end runs a piece of code, and what that back end would refuse. None of the user's code is run to tell."""

import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from bench.errors import UserError
from bench.protocol import pytorch_keys
from bench.protocol.workload import CLIPS
from bench.suite import model_file
from bench.suite.fields import BadKey
from bench.suite.variant import Variant
from bench.suite.workload import DEFAULT_OPTIMIZER, Workload

SCRIPTS, PYTORCH, REFERENCE = "bench.worker.mxnet.scripts", "bench.worker.torch", "bench.worker.reference"
ONNX = "bench.worker.onnx"
_ANSWER_SECONDS = 60


def back_end_of(code: Workload, variant: Variant | None = None) -> str | None:
    """The module that serves the code. None stands for MXNet's models, which are the default."""
    if code.model.is_reference:
        return REFERENCE
    is_for_pytorch = code.model.is_python and (
        (variant and variant.framework)
        or model_file.is_for_pytorch(Path(code.model.name))
        or (
            not model_file.is_for_mxnet(Path(code.model.name))
            and _has_only_pytorch((variant and variant.python) or code.python)
        )
    )
    if code.script and is_for_pytorch:
        fix = "Put its network in a file that defines model(), and give that with --model."
        raise BadKey("script", "this is a PyTorch script, and matchbench runs only MXNet's training scripts", fix)
    return SCRIPTS if code.script else PYTORCH if is_for_pytorch else None


def checked(workload: Workload, back_end: str | None, given: Collection[str]) -> Workload:
    """Refuse a key that the workload's framework cannot apply. `given` are the keys and the flags that were set."""
    if back_end != PYTORCH:
        if workload.optimizer.name in pytorch_keys.MORE_OPTIMIZERS:
            raise BadKey("optimizer", f"MXNet has no {workload.optimizer.name}", "It is for a PyTorch model.")
        return workload
    has_own_optimizer = "optimizer" in model_file.defined_names(Path(workload.model.name))
    chosen = {key: value for key, value in workload.optimizer.model_dump().items() if key not in CLIPS}
    if has_own_optimizer and (chosen != DEFAULT_OPTIMIZER or "optimizer.learning_rate" in given):
        raise BadKey("optimizer", "the model file defines optimizer(), which decides that", "Change it there.")
    if "initializer" in given:
        raise BadKey("initializer", "a PyTorch model draws its own first weights", "Initialize them in model().")
    if workload.params:
        raise BadKey("params", "a .params file is MXNet's", "Call load_state_dict() in model().")
    if workload.symbolic_head:
        raise BadKey("symbolic_head", "PyTorch has no symbolic mode")
    if problem := pytorch_keys.untranslated(workload.spec(), has_own_optimizer, has_own_loss=False):
        raise BadKey(*problem)
    return workload.leaving_to_its_file("initializer", *["optimizer"] * has_own_optimizer)


def check_interpreter(workload: Workload, back_end: str | None) -> None:
    """Refuse an interpreter on this machine that lacks the workload's framework. The framework is not imported."""
    if back_end == REFERENCE or not (workload.python or back_end == PYTORCH):
        return
    python, place = workload.python or sys.executable, f"{workload.name}, python"
    framework, package = ("PyTorch", "torch") if back_end == PYTORCH else ("MXNet", "mxnet")
    fix = f"Name an interpreter that has {framework} and NumPy, with --python or the key `python`."
    try:
        found = _packages_of(python)
    except OSError as error:
        raise UserError(place, f"cannot start {python}: {error.strerror}", fix) from None
    except subprocess.SubprocessError:
        raise UserError(place, f"{python} does not run as Python 3 does", fix) from None
    if missing := next((name for name in (package, "numpy") if name not in found), None):
        raise UserError(place, f"{python} cannot import {missing}", fix)


def _packages_of(python: str) -> list[str]:
    code = "import importlib.util as u; print(*filter(u.find_spec, ['mxnet', 'torch', 'numpy']))"
    # It starts in the root, since a folder of the user's that is called `torch` would pass for the package.
    done = subprocess.run([python, "-c", code], capture_output=True, timeout=_ANSWER_SECONDS, check=True, cwd="/")
    return done.stdout.decode(errors="replace").split()


@cache
def _has_only_pytorch(python: str | None) -> bool:
    """A model file may import its network from anywhere, and so need not name its framework."""
    with suppress(OSError, subprocess.SubprocessError):
        return bool(python) and {*_packages_of(python or "")} & {"mxnet", "torch"} == {"torch"}
    return False
