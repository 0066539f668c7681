"""Variants that run other code than their workload's: another file, other arguments, or a git revision."""

import os
from pathlib import Path
from typing import Any

from bench.errors import Invalid
from bench.protocol.node import Revision
from bench.suite import frameworks, model_file
from bench.suite.component import Model
from bench.suite.fields import BadKey
from bench.suite.revisions import Checkout
from bench.suite.variant import AS_WRITTEN, Variant
from bench.suite.workload import Workload

OLD, NEW = "old", "new"


class OldWorkload(Workload):
    """A workload as of a git revision. Its model is the file in the revision's copy, unless that is a wrapper."""

    revision: Revision
    tracked: frozenset[str]
    """The names of all the revision's files."""
    wrapper: str | None
    """Today's model file or script, if the revision lacks it. It is run over the revision's modules."""
    is_wrapper_tracked: bool
    is_renamed: bool


def against(other: str, workload: Workload, way: Variant | None) -> dict[str, Variant]:
    """The two variants of `--against`. `way` gives their mode and precision, if one was asked for."""
    is_file = other.lower().endswith((".py", ".json", ".ipynb")) or os.path.isfile(other)
    own = {("script" if workload.script else "model") if is_file else "revision": other}
    usual = _usual_mode(workload)
    keys = way.definition() if way else usual
    return {OLD: Variant.model_validate(keys | own), NEW: Variant.model_validate(keys)}


def resolved(variant: Variant, workload: Workload) -> tuple[Variant, Workload]:
    """The variant with its commit and its mode settled, and the workload with the variant's code in it."""
    if workload.script and variant.model:
        raise BadKey("model", f"{workload.name} is a script, so its variant needs one too", "Use `script`.")
    if not workload.script and (key := "script" if variant.script else "args" if variant.args is not None else None):
        raise BadKey(key, f"it is for a script, and {workload.name} has a model")
    if variant.script:
        workload = workload.with_script(variant.script)
    workload = workload.but(model=variant.model or workload.model)
    workload = workload.but(args=workload.args if variant.args is None else variant.args)
    if variant.revision:
        variant, workload = _at_revision(variant, workload)
    path = Path(workload.model.name)
    if workload.model.is_reference:
        raise BadKey("model", "a reference can only be a workload's model, with a port as its variant")
    if variant.framework and not workload.model.is_python:
        raise BadKey("model", "a port is a .py file that defines model()")
    if workload.model.is_file and not workload.script:
        model_file.check_python(path) if workload.model.is_python else model_file.check_symbol(path)
    if "mode" not in variant.model_fields_set and not (variant.amp and workload.script):
        variant = variant.model_copy(update=_usual_mode(workload, variant))
    return variant, workload


def _usual_mode(code: Workload, variant: Variant | None = None) -> dict[str, Any]:
    """The mode in which a variant that names none runs this code. For an MXNet model, it is the key's default."""
    back_end = frameworks.back_end_of(code, variant)
    return {"mode": AS_WRITTEN if back_end == frameworks.SCRIPTS else "imperative"} if back_end else {}


def _at_revision(variant: Variant, workload: Workload) -> tuple[Variant, Workload]:
    if not workload.model.is_file:
        raise BadKey("revision", f"{workload.model.name} is not a file, so it has no revisions")
    today = workload.model.name
    try:
        checkout = Checkout(variant.revision or "", today)
    except Invalid as error:
        raise BadKey("revision", error.cause, error.fix) from None
    if path := checkout.old_path(today):
        model = Model.model_construct(name=path, options={})
        workload = workload.with_script(path) if workload.script else workload.but(model=model)
    wrapper = None if path else os.path.realpath(today)
    revision = checkout.revision(kept=filter(None, [wrapper, workload.params]))
    old = OldWorkload.model_construct(
        **dict(workload),
        revision=revision,
        tracked=frozenset(checkout.files),
        wrapper=wrapper,
        is_wrapper_tracked=checkout.is_added(today),
        is_renamed=bool(path and not os.path.lexists(revision.tree + path.removeprefix(revision.copy))),
    )
    return variant.model_copy(update={"revision": checkout.commit}), old
