"""A workload: model, data, loss, optimizer and length."""

import hashlib
import re
from collections import Counter
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from bench.protocol.workload import (
    CLIPS,
    DEFAULT_BATCH_SIZE,
    DEFAULT_PREDICTIONS,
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
TRAINING_KEYS = ("optimizer", "schedule", "freeze", "lr_mult", "wd_mult", "symbolic_head")
PREDICTION_KEYS = ("min_quality", "max_latency_ms")
_HOW_IT_IS_RUN = (
    *("variants", "seeds", "audit", "health", "profile", "timing", "precision", "precision_seconds"),
    *("confirm", "tune", "tune_seconds", *PREDICTION_KEYS),
    *("timeout", "stall_timeout", "replay_seconds", "memory_limit_mb", "writes", "python"),
)
DEFAULT_OPTIMIZER: Any = {"name": "sgd", "learning_rate": 0.05, "momentum": 0.9}


class Workload(Table):
    name: Annotated[str, Field(min_length=1, max_length=300)]
    """By default, the model's or the script's."""
    script: Script | None = None
    """A [training script](scripts.md). It takes no key from `model` to `validation` but `steps` and `files`."""
    module: str | None = None
    """A script that is run as `python -m` runs it."""
    args: Arguments | None = None
    """The script's arguments: a list, or one line."""
    folder: Folder | None = None
    """The script's working folder."""
    samples_per_step: Count | None = None
    """Overrides the rows that a script's step is taken to have."""
    loss_name: Annotated[str, Field(min_length=1)] | None = None
    """The variable or metric that holds a script's loss."""
    model: Model
    """A name or a file: see [Models](models.md)."""
    data: Source | None = None
    """See [Data](data.md). By default, the model file's `data()`, or else `digits`."""
    loss: Loss | None = None
    """`softmax_cross_entropy` (the default), `sigmoid_binary_cross_entropy`, `l1`, `l2`, `huber`; for MXNet also
    `hinge`, `squared_hinge`, `logistic`, `kl_div`, `poisson_nll` and `ctc`."""
    optimizer: Optimizer = Field(DEFAULT_OPTIMIZER, validate_default=True)
    """Any of MXNet's; for PyTorch `sgd`, `nag`, `adam` or `adamw`. All take `learning_rate`, `wd`, `clip_gradient` and
    `clip_global_norm`. By default, `sgd` at 0.05 with momentum 0.9."""
    schedule: Schedule | None = None
    """`constant`, `factor`, `multifactor`, `poly` or `cosine`. All count updates, and take `warmup_steps`."""
    initializer: Initializer = Field("xavier", validate_default=True)
    """Any of MXNet's, for parameters that name none. By default, `xavier`."""
    params: ExistingPath | None = None
    """Weights from `save_parameters()`, `export()` or a Module. Any that are missing are drawn, and named."""
    freeze: Items[str] = ()
    """Patterns of parameter names, as in `["*stage1*"]`."""
    lr_mult: dict[str, float] = {}
    """Factors on the rate, as in `{ "*dense*" = 10.0 }`."""
    wd_mult: dict[str, float] = {}
    """The same for weight decay."""
    symbolic_head: Annotated[Literal["SoftmaxOutput"], one_of("head", "SoftmaxOutput")] | None = None
    """`SoftmaxOutput` ends the symbolic graph in probabilities."""
    files: Items[ExistingPath] = ()
    """More files to send to a cluster's nodes."""

    steps: Annotated[Count, Field(le=MAX_STEPS)] | None = None
    """By default 200, or 300 for prediction, warm-up included. At most 10,000,000."""
    epochs: Annotated[float, Field(gt=0, le=MAX_STEPS)] | None = None
    """In place of `steps`."""
    batch_size: Annotated[Count, Field(le=1 << 24)] | None = None
    """Rows a step, over all workers. By default a loader's own, or 32."""
    shuffle: bool = True
    """Anew in each epoch."""
    validation: Annotated[float, Field(ge=0, lt=1)] | None = None
    """A fraction of the rows to hold out in place of the test split; 0 for none."""

    predict: bool | None = None
    """Times [prediction](prediction.md) in place of training."""
    min_quality: float = 0.99
    """The share of float32's score that int8 or half precision must keep."""
    max_latency_ms: Annotated[float, Field(gt=0)] | None = None
    """A limit on the 99th percentile, for a sweep over `batch_size`."""

    variants: Annotated[Items[str], Field(min_length=1)] = DEFAULT
    """The first is the baseline. By default, the four modes and `amp`."""
    seeds: Annotated[Items[Annotated[int, Field(ge=0, lt=1 << 31)]], Field(min_length=1)] = (0, 1, 2, 3, 4)
    """A count, or a list. By default, 5."""
    audit: bool = True
    """Checks that the variants agree."""
    health: bool = True
    """Checks the model and its loop."""
    profile: bool = True
    """Finds where a step's time goes."""
    timing: bool = True
    """`false` gives no speeds."""
    confirm: bool = True
    """Times the variants again [alone](speed.md#alone-and-in-a-slot), and makes a script's patch."""
    tune: bool = False
    """[Searches](speed.md#tuning) for the fastest settings."""
    tune_seconds: Seconds = 120
    """The time for that."""
    precision: float | None = None
    """Measures until each speed-up is this exact, from `"0.1%"` to `"20%"`."""
    precision_seconds: Seconds = 1800
    """The time for that."""
    cores_per_slot: Count | None = None
    """Overrides the suite's."""
    timeout: Seconds = 600
    """Seconds for building the model, starting the script, or one turn."""
    stall_timeout: Seconds = 20
    """Seconds that a step may stand idle on a CPU before it counts as hung."""
    replay_seconds: Annotated[float, Field(ge=0)] | None = None
    """The time for a match's replays and remedies. By default three times its training, and at least 120."""
    memory_limit_mb: Count | None = None
    """A run that passes it is `out_of_memory`."""
    writes: Places | None = None
    """Places that your code may [really write](your-files.md)."""
    python: Python | None = None
    """The interpreter that trains. By default, matchbench's own."""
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
        if self.predict:
            return {
                key: value for key, value in dump(self).items() if key not in (*TRAINING_KEYS, *self._left_to_its_file)
            }
        keys, unused = dump(self), (*(MODEL_KEYS if self.script else self._left_to_its_file), *PREDICTION_KEYS)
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

    @field_validator("precision", "min_quality", mode="before")
    @classmethod
    def _share(cls, given: Any, info: ValidationInfo) -> Any:
        as_given, (least, most, usual) = (
            given,
            (0.001, 0.2, 0.01) if info.field_name == "precision" else (0.01, 1, 0.99),
        )
        if isinstance(given, str) and (written := re.fullmatch(r"\s*(\d*\.?\d+)\s*(%?)\s*", given)):
            given = float(written[1]) / (100 if written[2] else 1)
        if isinstance(given, str) or (type(given) in (int, float) and not least <= given <= most):
            span = f'from "{100 * least:g}%" to "{100 * most:g}%"'
            raise ValueError(f"expected {span}, or such a share as {usual}, not {as_given!r}")
        return given

    @field_validator("predict")
    @classmethod
    def _unset_if_false(cls, predict: bool | None) -> bool | None:
        """So that `predict = false` leaves a fingerprint as it is."""
        return predict or None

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
    def _keep_the_scale_for_trained_weights(self) -> Self:
        """A table is standardized so that it trains well. A model that only predicts expects the values as they are."""
        data = self.data
        if self.predict and data and data.path and data.normalize is None and not is_new(self.model, self.params):
            object.__setattr__(self, "data", data.model_copy(update={"normalize": False}))
        return self

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.steps and self.epochs:
            raise BadKey("epochs", "give steps or epochs, not both")
        if self.predict and (self.script or self.model.is_reference):
            fix = "Give the model with --model: a -symbol.json with its --params, or a file that defines model()."
            raise BadKey("predict", f"a {'script' if self.script else 'reference'} only trains", fix)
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
            steps=self.steps or (None if self.epochs else DEFAULT_PREDICTIONS if self.predict else DEFAULT_STEPS),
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
