"""A workload: model, data, loss, optimizer and length."""

import hashlib
import re
from collections import Counter
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, field_validator, model_serializer, model_validator

from bench.protocol.workload import (
    CLIPS,
    DEFAULT_BATCH_SIZE,
    DEFAULT_STEPS,
    MAX_STEPS,
    DataSpec,
    ScriptSpec,
    WorkloadSpec,
)
from bench.suite import notebook
from bench.suite import script as scripts
from bench.suite.component import Component, Initializer, Loss, Model, Optimizer, Schedule
from bench.suite.fields import BadKey, Count, ExistingPath, Items, Python, Seconds, Table, one_of
from bench.suite.script import Arguments, Folder, Places, Script
from bench.suite.source import PRESENTATION_KEYS, Source, is_new, label_use
from bench.suite.variant import AS_WRITTEN, DEFAULT

MAX_SEEDS = 10_000
LENGTHS = frozenset({"steps", "epochs"})
"""Two ways to say one thing, so each replaces the other."""
SCRIPT_KEYS = ("script", "module", "args", "folder", "samples_per_step", "loss_name")
MODEL_KEYS = (
    *("model", "data", "loss", "optimizer", "schedule", "initializer", "params", "freeze", "lr_mult", "wd_mult"),
    *("symbolic_head", "epochs", "batch_size", "shuffle", "validation"),
)
"""The keys that say what a script says for itself."""
_HOW_IT_IS_RUN = (
    *("variants", "seeds", "audit", "health", "profile", "timing", "precision", "precision_seconds"),
    *("confirm", "tune", "tune_seconds"),
    *("timeout", "stall_timeout", "replay_seconds", "memory_limit_mb", "writes", "python"),
)
DEFAULT_OPTIMIZER: Any = {"name": "sgd", "learning_rate": 0.05, "momentum": 0.9}


class Workload(Table):
    name: Annotated[str, Field(min_length=1, max_length=300)]
    script: Script | None = None
    module: str | None = None
    """The loader sets `script` to this module's file."""
    args: Arguments | None = None
    folder: Folder | None = None
    samples_per_step: Count | None = None
    loss_name: Annotated[str, Field(min_length=1)] | None = None
    model: Model
    """For a script, this names the script."""
    data: Source | None = None
    loss: Loss | None = None
    optimizer: Optimizer = Field(DEFAULT_OPTIMIZER, validate_default=True)
    schedule: Schedule | None = None
    initializer: Initializer = Field("xavier", validate_default=True)
    params: ExistingPath | None = None
    freeze: Items[str] = ()
    lr_mult: dict[str, float] = {}
    wd_mult: dict[str, float] = {}
    symbolic_head: Annotated[Literal["SoftmaxOutput"], one_of("head", "SoftmaxOutput")] | None = None
    files: Items[ExistingPath] = ()

    steps: Annotated[Count, Field(le=MAX_STEPS)] | None = None
    epochs: Annotated[float, Field(gt=0, le=MAX_STEPS)] | None = None
    batch_size: Annotated[Count, Field(le=1 << 24)] | None = None
    shuffle: bool = True
    validation: Annotated[float, Field(ge=0, lt=1)] | None = None

    variants: Annotated[Items[str], Field(min_length=1)] = DEFAULT
    seeds: Annotated[Items[Annotated[int, Field(ge=0, lt=1 << 31)]], Field(min_length=1)] = (0, 1, 2, 3, 4)
    audit: bool = True
    health: bool = True
    profile: bool = True
    timing: bool = True
    confirm: bool = True
    tune: bool = False
    tune_seconds: Seconds = 120
    precision: float | None = None
    precision_seconds: Seconds = 1800
    cores_per_slot: Count | None = None
    timeout: Seconds = 600
    stall_timeout: Seconds = 20
    replay_seconds: Annotated[float, Field(ge=0)] | None = None
    memory_limit_mb: Count | None = None
    writes: Places | None = None
    python: Python | None = None
    _left_to_its_file: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _fill_in_for_a_script(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        if "script" not in table:
            if key := next((key for key in SCRIPT_KEYS if key in table), None):
                raise BadKey(key, "it is for a training script", "Name the script with `script`, or --script.")
            return table
        if key := next((key for key in table if key in MODEL_KEYS), None):
            fix = "Give `steps`." if key == "epochs" else "Pass the script's own flags after --, or in `args`."
            raise BadKey(key, "a script decides that for itself", fix)
        return {"variants": [AS_WRITTEN, *DEFAULT], **table, "model": table["script"]}

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        keys, unused = dump(self), MODEL_KEYS if self.script else self._left_to_its_file
        clips = {key: value for key, value in keys.get("optimizer", {}).items() if key in CLIPS}
        kept = {key: value for key, value in keys.items() if key not in unused}
        return kept | ({"optimizer": clips} if clips and "optimizer" in unused else {})

    @field_validator("optimizer", mode="before")
    @classmethod
    def _adjust_default(cls, table: Any) -> Any:
        return (
            DEFAULT_OPTIMIZER | {key.lower(): value for key, value in table.items()}
            if isinstance(table, dict) and "name" not in map(str.lower, table)
            else table
        )

    @field_validator("precision", mode="before")
    @classmethod
    def _share(cls, given: Any) -> Any:
        as_given = given
        if isinstance(given, str) and (written := re.fullmatch(r"\s*(\d*\.?\d+)\s*(%?)\s*", given)):
            given = float(written[1]) / (100 if written[2] else 1)
        if isinstance(given, str) or (type(given) in (int, float) and not 0.001 <= given <= 0.2):
            raise ValueError(f'expected from "0.1%" to "20%", or such a share as 0.01, not {as_given!r}')
        return given

    @field_validator("seeds", mode="before")
    @classmethod
    def _count(cls, seeds: Any) -> Any:
        if type(seeds) is int:
            if not 0 < seeds <= MAX_SEEDS:
                raise ValueError(f"a count of seeds must be from 1 to {MAX_SEEDS}, not {seeds}")
            return tuple(range(seeds))
        if not isinstance(seeds, list | tuple):
            raise ValueError(f"expected a count or a list of seeds, not {seeds!r}")
        return seeds

    @field_validator("seeds", "variants")
    @classmethod
    def _distinct(cls, items: tuple[Any, ...]) -> tuple[Any, ...]:
        item, times = Counter(items).most_common(1)[0] if items else (None, 0)
        if times > 1:
            raise ValueError(f"{item!r} is listed twice")
        return items

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.steps and self.epochs:
            raise BadKey("epochs", "give steps or epochs, not both")
        if self.tune and not (self.timing and self.confirm):
            raise BadKey("tune", "what it finds must be timed and confirmed", "Leave `timing` and `confirm` on.")
        if self.symbolic_head and self.loss and self.loss.name != "softmax_cross_entropy":
            raise BadKey("symbolic_head", f"SoftmaxOutput is softmax cross-entropy, but the loss is {self.loss.name}")
        if self.model.task != "classification" and (self.loss or self.symbolic_head):
            raise BadKey("loss" if self.loss else "symbolic_head", f"{self.model.name} trains with a loss of its own")
        return self

    def but(self, **changes: Any) -> "Workload":
        return self.model_copy(update=changes)

    def leaving_to_its_file(self, *keys: str) -> "Workload":
        """The model file decides these for itself, so their defaults are neither shown nor stored."""
        copy = self.but()
        copy._left_to_its_file = keys
        return copy

    @property
    def kind(self) -> str:
        """What to call its code in a message."""
        return "script" if self.script else "model file"

    @property
    def writes_files(self) -> bool:
        """Whether its code is expected to write checkpoints and logs, and so must not run unguarded."""
        return bool(self.script)

    @property
    def takes_data_from_its_file(self) -> bool:
        return self.model.is_python and not (self.data or self.script)

    def with_defaults(self) -> "Workload":
        """So that a result records them. The batch size of a model file's data() is known only once that is called."""
        return self.but(
            steps=self.steps or (None if self.epochs else DEFAULT_STEPS),
            batch_size=self.batch_size or (DEFAULT_BATCH_SIZE if self.data else None),
        )

    def definition(self) -> dict[str, Any]:
        """What is trained, without how often, how patiently or under which variants."""
        return self.model_dump(mode="json", exclude={"name", *_HOW_IT_IS_RUN}, exclude_none=True)

    @property
    def data_key(self) -> str:
        """Equal for workloads that can share one decoded copy of their data."""
        data = self.data
        source = ascii(data.model_dump(exclude=set(PRESENTATION_KEYS)) if data else self.model.name)
        if data and (data.path or self.model.task != "classification"):
            source += f"{self.model.task} {data.size}"  # Image files, boxes and masks are decoded at their final size.
        if data and data.path:
            # A table is scaled to suit the loss and the model, and a given mean or std turns standardizing off.
            source += f" {label_use(self.loss, self.model)} {is_new(self.model, self.params)}"
            source += f" {bool(data.mean or data.std)}"
        return hashlib.sha256(source.encode()).hexdigest()[:16]

    def spec(self) -> WorkloadSpec:
        """The part that a worker needs, as plain data."""
        keys = {field.name: getattr(self, field.name) for field in fields(WorkloadSpec)}
        keys |= {key: value.spec() for key, value in keys.items() if isinstance(value, Component)}
        options = {key: getattr(self.data, key) for key in ("classes", *PRESENTATION_KEYS)} if self.data else {}
        keys["data"] = DataSpec(self.data_key, not self.data, self._data_name(), in_colour=self.model.in_zoo, **options)
        keys["script"] = self.script and self._script_spec(self.script)
        return WorkloadSpec(**keys)

    def _script_spec(self, script: str) -> ScriptSpec:
        folder = self.folder or str(Path(script).parent)
        cells = self.model.options.get("cells")
        return ScriptSpec(self.args or (), folder, self.module, cells, self.samples_per_step, self.loss_name)

    def with_script(self, script: str) -> "Workload":
        """A notebook is read now, since a node may have its file at another path."""
        path = Path(script)
        scripts.check(path, self.module)
        options = {"cells": notebook.cells(path)} if path.suffix.lower() == notebook.SUFFIX else {}
        return self.but(script=script, model=Model.model_construct(name=script, options=options))

    def _data_name(self) -> str:
        if not self.data:
            return f"{'the batches' if self.model.is_reference else 'data()'} of {Path(self.model.name).name}"
        return self.data.name or Path(self.data.path or "").name
