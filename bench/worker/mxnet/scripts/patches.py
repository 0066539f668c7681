"""Writes the patch that makes a script train as a variant does. Whether it works is found out by running it."""

from __future__ import annotations

import ast
import math
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bench.protocol.patch import Patch
from bench.protocol.script_layout import BlockLayout, ScriptLayout
from bench.protocol.workload import VariantSpec
from bench.worker.core.scripts.editing import EditedFile

_ARGUMENTS = {"imperative": "False", "hybridized": "", "static": "static_alloc=True, static_shape=True"}
_READ_AS_PYTHON_STARTS = ("PYTHON", "LD_", "MALLOC_", "GLIBC_")
# Any other import may be the one that loads MXNet, which reads most of its variables only then.
_NEEDED_TO_SET_A_VARIABLE = {"__future__", "os", "sys"}
_LIBRARYS_SETTING = re.compile(r"(use_|do_)?hybrid(i[sz]ed?)?")


class _NoPatch(Exception):
    """Its text says why."""


def mode_of_part(name: str, variant: VariantSpec, details: Mapping[str, Any]) -> str:
    """The mode that a variant forces on one part of a script's network."""
    if name in details.get("untraceable", ()):
        return "imperative"
    return (variant.parts or {}).get(name, "hybridized" if variant.mode == "symbolic" else variant.mode)


def make(details: Mapping[str, Any], variant: VariantSpec) -> Patch:
    try:
        return _Patcher(details["layout"]).patch(variant, details)
    except _NoPatch as reason:
        return Patch(why_not=str(reason))


class _Patcher:
    def __init__(self, layout: ScriptLayout) -> None:
        self._layout = layout
        self._files = {file: EditedFile(file, text) for file, text in layout.texts.items()}

    def patch(self, variant: VariantSpec, details: Mapping[str, Any]) -> Patch:
        layout, modes = self._layout, {}
        env = {name: value for name, value in variant.env.items() if not name.startswith(_READ_AS_PYTHON_STARTS)}
        self._set_variables(env)
        if not variant.as_written:
            if layout.is_module != (variant.mode == "symbolic"):
                raise _NoPatch(f"the training loop at {layout.step} would have to be written anew")
            opened = layout.opened_for(variant.parts or ())
            wanted = {part: mode_of_part(part, variant, details) for part in layout.own_modes}
            for each in details["obstacles"]:
                if wanted.get(each.part) in each.modes and layout.own_modes[each.part] not in each.modes:
                    raise _NoPatch(each.why)
            modes = self._set_modes({**wanted, **dict.fromkeys(opened.intersection(wanted), "imperative")})
            for block in (block for block in layout.blocks if block.name in opened and block.name in wanted):
                modes = {**modes, **self._set_modes_within(block, opened, variant, details)}
            modes.update(dict.fromkeys(details["opened"], "imperative"))
        if variant.amp:
            self._turn_amp_on(variant)
        if variant.loader_workers is not None:
            self._set_workers(variant.loader_workers)
        changed = [file for file in self._files.values() if file.is_changed]
        lines = tuple(line for file in changed for line in file.lines_to_paste())
        if others := [f"{name}={shlex.quote(value)}" for name, value in variant.env.items() if name not in env]:
            lines += (f"# And start it with {' '.join(others)}",)
        old_lines = {os.path.basename(file.file): file.old_line_numbers() for file in changed}
        texts = {file.file: file.text for file in changed}
        return Patch(texts, self._diff(changed), lines, modes, env, old_lines=old_lines)

    def _diff(self, changed: Sequence[EditedFile]) -> str | None:
        names = {file: os.path.relpath(os.path.realpath(file.file), self._layout.folder) for file in changed}
        if any(file.file in self._layout.not_for_a_diff or name.startswith("../") for file, name in names.items()):
            return None
        return "".join(file.diff(name) for file, name in names.items()) or None

    def _set_variables(self, env: Mapping[str, str]) -> None:
        """The script's own assignments would undo those that are added at its top, so they are changed too."""
        first, added = self._files[self._layout.first_file], []
        imports = (node.lineno for node in first.tree.body if set(_imported(node)) - _NEEDED_TO_SET_A_VARIABLE)
        in_time = next(imports, math.inf)
        for name, value in env.items():
            own = [(file, node) for file in self._files.values() for node in _assignments_to(name, file.tree)]
            for file, node in own:
                file.replace(node.value, repr(value))
            if not any(node in first.tree.body and node.lineno < in_time for _, node in own):
                added.append(f"os.environ[{name!r}] = {value!r}")
        if added:
            first.insert_before(first.first_line_of_code, ["import os", *added])

    def _set_modes(self, wanted: dict[str, str]) -> dict[str, str]:
        """Returns the modes that the parts should then have."""
        to_change = {part for part, mode in wanted.items() if self._layout.own_modes[part] != mode}
        to_change -= self._change_own_calls(wanted, to_change)
        to_change -= self._add_calls(wanted, to_change)
        unnamed = [block for block in self._layout.blocks if block.name in to_change]
        if network := next((block for block in unnamed if block.has_weights), None):
            self._change_the_librarys_setting(network, wanted[network.name])
        # A loss that the script has no name for matters too little to give the patch up for.
        left_as_it_is = {block.name for block in unnamed if not block.has_weights}
        return {part: mode for part, mode in wanted.items() if part not in left_as_it_is}

    def _set_modes_within(
        self, block: BlockLayout, opened: set[str], variant: VariantSpec, details: Mapping[str, Any]
    ) -> dict[str, str]:
        """The block has been made imperative as a whole. Returns the modes that those within it should then have."""
        if not block.handle:
            raise _NoPatch(f"no variable of the script names {block.name} at {self._layout.step}")
        modes, lines = dict.fromkeys(opened, "imperative"), []
        for name, path in self._layout.within(block.name, opened):
            modes[name] = mode = mode_of_part(name, variant, details)
            inner, call = f"{block.handle.name}{path}", f".hybridize({_ARGUMENTS[mode]})"
            lines.append(f"# {inner} is left imperative on purpose." if mode == "imperative" else inner + call)
        self._files[block.handle.file].insert_before(block.handle.line, lines)
        return modes

    def _change_own_calls(self, wanted: dict[str, str], to_change: set[str]) -> set[str]:
        """They would undo any call that was added before them. Returns the parts that this settles."""
        settled: set[str] = set()
        for call in (call for call in self._layout.own_calls if call.file in self._files):
            reached, file = {*call.whole_parts, *call.other_parts}, self._files[call.file]
            modes, found = {wanted[part] for part in reached}, file.calls_at(call.line, "hybridize")
            if found and reached & to_change and len(modes) == 1:
                file.set_arguments(found[0], _ARGUMENTS[modes.pop()])
                settled.update(call.whole_parts)
        return settled

    def _add_calls(self, wanted: dict[str, str], to_change: set[str]) -> set[str]:
        """A block whose parts all want one mode gets one call. Returns the parts that this settles."""
        settled: set[str] = set()
        for block in self._layout.blocks:
            modes = {wanted[part] for part in block.parts}
            if block.handle and (to_change - settled).intersection(block.parts) and len(modes) == 1:
                call = f"{block.handle.name}.hybridize({_ARGUMENTS[modes.pop()]})"
                self._files[block.handle.file].insert_before(block.handle.line, [call])
                settled.update(block.parts)
        return settled

    def _change_the_librarys_setting(self, block: BlockLayout, mode: str) -> None:
        """A library that keeps the network to itself may take an argument such as `hybridize=False`."""
        settings = [
            (file, node.value)
            for file in self._files.values()
            for node in ast.walk(file.tree)
            if isinstance(node, ast.keyword) and _LIBRARYS_SETTING.fullmatch(node.arg or "")
        ]
        for file, value in settings:
            file.replace(value, str(mode != "imperative"))
        if not settings:
            calls = (call for call in self._layout.own_calls if block.name in call.whole_parts)
            places = (f"the call of hybridize() at {os.path.basename(call.file)}:{call.line}" for call in calls)
            unnamed = f"no variable of the script names {block.name} when its training begins at {self._layout.step}"
            if decider := next(places, None):
                raise _NoPatch(f"{unnamed}, and its mode is decided by {decider}")
            raise _NoPatch(f"{unnamed}; call its hybridize({_ARGUMENTS[mode]}) where it is made")

    def _turn_amp_on(self, variant: VariantSpec) -> None:
        amp, first = self._layout.amp, self._files[self._layout.first_file]
        file = self._files.get(amp.file) if amp else None
        calls = file.calls_at(amp.line, "backward") if amp and file else []
        if not (amp and file and calls):
            raise _NoPatch(f"AMP needs one Trainer and one plain backward() in the step at {self._layout.step}")
        options = f"fp32_ops={list(variant.fp32_ops)!r}" if variant.fp32_ops else ""
        # The script may set MXNet's variables before it imports MXNet, and builds no network before that.
        body = first.tree.body
        imports = (n for n, node in enumerate(body[:-1]) if "mxnet" in _imported(node))
        line = next((body[number + 1].lineno for number in imports), first.first_line_of_code)
        first.insert_before(line, ["from mxnet.contrib import amp", f"amp.init({options})"])
        for other in {self._files[amp.trainer.file], file} - {first}:
            other.insert_before(other.first_line_of_code, ["from mxnet.contrib import amp"])
        self._files[amp.trainer.file].insert_before(amp.trainer.line, [f"amp.init_trainer({amp.trainer.name})"])
        file.replace(
            calls[0],
            "from mxnet import autograd as amp_autograd",
            f"with amp_autograd.record(), amp.scale_loss({amp.loss_name}, {amp.trainer_name}) as scaled_loss:",
            "    amp_autograd.backward(scaled_loss)",
            f"amp.unscale({amp.trainer_name})",
        )

    def _set_workers(self, workers: int) -> None:
        places = self._layout.loaders
        calls = [
            (self._files[file], call)
            for file, line in places
            for call in self._files[file].calls_at(line, "DataLoader")
        ]
        if not calls:
            raise _NoPatch(f"the script does not make the DataLoader for the step at {self._layout.step} itself")
        for file, call in calls:
            file.set_keyword(call, "num_workers", str(workers))


def _assignments_to(variable: str, tree: ast.AST) -> Iterator[ast.Assign]:
    """The statements of the form `os.environ["NAME"] = ...`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and len(node.targets) == 1 and isinstance(node.targets[0], ast.Subscript):
            table, key = node.targets[0].value, node.targets[0].slice
            is_environ = "environ" in (getattr(table, "attr", None), getattr(table, "id", None))
            if is_environ and any(isinstance(each, ast.Constant) and each.value == variable for each in ast.walk(key)):
                yield node


def _imported(node: ast.stmt) -> list[str]:
    """The outermost packages that a statement imports."""
    if isinstance(node, ast.ImportFrom):
        return [(node.module or "").partition(".")[0]]
    return [alias.name.partition(".")[0] for alias in node.names] if isinstance(node, ast.Import) else []
