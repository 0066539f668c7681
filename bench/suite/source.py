"""The `data` key: where a workload's rows come from, and how they are presented."""

import itertools
import os
import re
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from bench.errors import Invalid, UserError, choose
from bench.suite.component import Loss, Model
from bench.suite.fields import BadKey, Count, Items, Table, absolute, canonical_keys, existing, one_of

MAX_FILE_BYTES = 1 << 40
GENERATED = ("digits", "synthetic")
PUBLISHED = ("cifar10", "fashion-mnist", "mnist")
BUILT_IN = (*GENERATED, *PUBLISHED)
CSV_KEYS = (
    *("label", "ignore", "header", "skip", "delimiter", "decimal", "text_labels"),
    *("categories", "numbers", "fill", "blank_labels", "normalize_label"),
)
PRESENTATION_KEYS = ("size", "mean", "std", "crop", "flip")
_PATH_KEYS = ("path", "labels", "test", "test_labels")
_LABEL_FILE_NAMES = [
    (r"images([-.])idx3", r"labels\1idx1"),
    (r"data(?![a-z])", "label"),
    (r"data(?![a-z])", "labels"),
    (r"(?:images|features)(?![a-z])", "labels"),
    (r"(?<![a-z])x(?![a-z])", "y"),
]
_ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


class LabelUse(StrEnum):
    """What the loss takes a label to be."""

    CLASSES = "classes"
    QUANTITY = "quantity"
    COUNT = "count"
    """A quantity that must keep its scale."""
    OTHER = "other"
    """Any other loss, or one that a model's file may define."""


_LABEL_USES = {
    "softmax_cross_entropy": LabelUse.CLASSES,
    "poisson_nll": LabelUse.COUNT,
    **dict.fromkeys(("l1", "l2", "huber"), LabelUse.QUANTITY),
}


def label_use(loss: Loss | None, model: Model) -> LabelUse:
    if loss:
        return _LABEL_USES.get(loss.name, LabelUse.OTHER)
    return LabelUse.OTHER if model.is_file else LabelUse.CLASSES


def is_new(model: Model, params: str | None) -> bool:
    """Whether the model is a built-in one with no saved weights, which expects nothing of its inputs' scale."""
    return not (model.is_file or params)


class Source(Table):
    name: str | None = None
    """One of the [named sets](data.md#by-name)."""
    path: str | None = None
    """A file or a folder."""
    labels: str | None = None
    """A file of labels. By default, one beside the inputs that is named like them, as `y.npy` is like `x.npy`."""
    test: str | None = None
    """The test split."""
    test_labels: str | None = None
    """Its labels."""
    on_nodes: bool = False
    """The paths are absolute, and on every node already."""

    shape: Annotated[Items[Count], Field(min_length=1, max_length=8)] | None = None
    """Reshapes each row, as in `[1, 28, 28]`."""
    classes: Count | None = None
    """By default, one more than the largest label."""
    rows: Count | None = None
    """Reads at most so many of each split."""
    scale: Annotated[float, Field(gt=0)] | None = None
    """Multiplies the inputs. `1` keeps pixels as they are."""
    normalize: bool | Literal["auto"] | None = None
    """`true` standardizes each channel or column, `"auto"` any table, and `false` nothing."""

    label: str | int | None = None
    """CSV: the label's column, as a name, a number from 1, `"first"` or `"last"`."""
    ignore: Annotated[Items[str | int], _ONE_OR_MORE] | None = None
    """CSV: columns to leave out. `[]` keeps indexes and identifiers."""
    header: bool | None = None
    """CSV: whether there is one."""
    skip: Annotated[int, Field(ge=0)] | None = None
    """CSV: lines to pass over first."""
    delimiter: Literal[",", ";", "\t", "|", " "] | None = None
    """CSV: what separates the cells."""
    decimal: Literal[".", ","] | None = None
    """CSV: the decimal mark."""
    text_labels: bool | None = None
    """CSV: takes every label as a class's name."""
    categories: Annotated[Items[str | int], _ONE_OR_MORE] | None = None
    """CSV: columns to encode as categories."""
    numbers: Annotated[Items[str | int], _ONE_OR_MORE] | None = None
    """CSV: columns to read as numbers."""
    fill: bool | float | dict[str, float] | None = None
    """CSV: what fills a gap: a number, `{ age = 30 }`, or `false` to stop. By default, the column's mean."""
    blank_labels: Annotated[Literal["skip", "stop"], one_of("treatment", "skip", "stop")] | None = None
    """CSV: `skip` such a row, the default, or `stop`."""
    normalize_label: bool | None = None
    """CSV: whether a regression's label is standardized."""

    size: Annotated[Count, Field(le=4096)] | None = None
    """Resizes images. Files of unequal sizes are by default cut to the median shorter side, up to 224."""
    mean: Annotated[Items[float], Field(min_length=1), _ONE_OR_MORE] | None = None
    """Subtracted after scaling: one, or one for each channel or column."""
    std: Annotated[Items[Annotated[float, Field(gt=0)]], Field(min_length=1), _ONE_OR_MORE] | None = None
    """Divided by, likewise."""
    crop: Annotated[int, Field(ge=0, le=4096)] | None = None
    """Pads by so many pixels, and cuts a random window. Only for training a classifier."""
    flip: bool | None = None
    """Mirrors half the images, likewise."""

    @model_validator(mode="before")
    @classmethod
    def _resolve(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str):
            value = as_table(value, absolute(value, info))
        if not isinstance(value, dict):
            return value
        table = canonical_keys(value, cls.model_fields)
        if isinstance(table.get("name"), str):
            table["name"] = choose(table["name"], BUILT_IN, "data set")
        for key in _PATH_KEYS:
            if not isinstance(table.get(key), str):
                continue
            if table.get("on_nodes") is not True:
                try:
                    table[key] = existing(table[key], info)
                except Invalid as error:
                    raise BadKey(key, error.cause, error.fix) from None
            elif not os.path.isabs(table[key]):
                raise BadKey(key, "a path on the nodes must be absolute")
        return table

    @field_validator("label", "ignore", "categories", "numbers", mode="before")
    @classmethod
    def _columns(cls, value: Any, info: ValidationInfo) -> Any:
        for column in value if isinstance(value, list | tuple) and info.field_name != "label" else [value]:
            if not (column is None or isinstance(column, str) or (type(column) is int and column > 0)):
                raise ValueError(f"expected a column's name, or its number counted from 1, not {column!r}")
        return value

    @field_validator("normalize", mode="before")
    @classmethod
    def _normalize(cls, value: Any) -> Any:
        if isinstance(value, str) and value.lower() == "auto":
            return "auto"
        if not isinstance(value, bool | None):
            raise ValueError(f'expected true or false, or "auto", not {value!r}')
        return value

    @field_validator("fill", mode="before")
    @classmethod
    def _fill(cls, value: Any) -> Any:
        if isinstance(value, bool | None):
            return value
        for number in value.values() if isinstance(value, dict) else [value]:
            if type(number) not in (int, float) or not abs(number) < 1e38:
                raise ValueError(f"expected a number, false, or a table such as {{ age = 30 }}, not {value!r}")
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.name or self.path):
            raise ValueError("give a name or a path")
        if self.name in GENERATED and self.path:
            raise BadKey("path", f"{self.name} data has no files", "Give a name or a path.")
        for key in (*_PATH_KEYS[1:], *CSV_KEYS):
            if self.name and getattr(self, key) is not None:
                raise BadKey(key, f"it is for data from a path, not for {self.name}")
        if self.name and self.normalize == "auto":
            raise BadKey("normalize", f'"auto" is for CSV files, not for {self.name}', "Use true or false.")
        if self.test_labels and not self.test:
            raise BadKey("test_labels", "it needs `test`, the file of the rows that they label")
        if self.labels and self.label is not None:
            raise BadKey("label", "give `label`, a column, or `labels`, a file, but not both")
        if self.normalize is not None and (self.mean or self.std):
            raise BadKey("normalize", "give `normalize`, or `mean` and `std`, but not both")
        return self

    def files(self) -> list[str]:
        """The files and folders on this machine that the data is read from."""
        return [] if self.on_nodes else self.paths()

    def paths(self) -> list[str]:
        """The files and folders that the data is read from, on the machine that reads it."""
        pairs = [(self.path, self.labels), (self.test, self.test_labels)]
        found = [file for path, labels in pairs if path for file in (path, labels or labels_beside(Path(path)))]
        return [str(file) for file in found if file]

    def __str__(self) -> str:
        options = ", ".join(f"{key}={value}" for key, value in self.model_dump(exclude_defaults=True).items())
        return options.removeprefix("name=").removeprefix("path=")


def refuse_oversized_files(paths: Iterable[str]) -> None:
    """Looks only at the sizes of the files, and of those below the folders. The reader reports any that is missing."""
    for path in paths:
        below = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
        for file in itertools.chain([path], below):
            if os.path.isfile(file) and os.path.getsize(file) > MAX_FILE_BYTES:
                raise UserError(file, f"a data file may be at most {MAX_FILE_BYTES >> 40} TB", "Use a part of it.")


def as_table(text: str, path: Path) -> dict[str, Any]:
    """The table that `data = "text"` is short for. `path` is where the text leads if it is taken for a path."""
    looks_like_path = any(mark in text for mark in "/.") or os.path.exists(path)
    is_name = text.strip().lower() in BUILT_IN or not (looks_like_path and text)
    return {"name" if is_name else "path": text}


def labels_beside(path: Path) -> Path | None:
    """The label file that usually goes with this data file, as `train_label.csv` does with `train_data.csv`."""
    stem = path.name.lower()
    names = [name for old, new in _LABEL_FILE_NAMES if (name := re.sub(old, new, stem, count=1)) != stem]
    if not (names and path.is_file() and os.access(path.parent, os.R_OK)):
        return None
    beside = {file.name.lower().removesuffix(".gz"): file for file in sorted(path.parent.iterdir(), reverse=True)}
    return next(filter(None, (beside.get(name.removesuffix(".gz")) for name in names)), None)
