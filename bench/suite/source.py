"""The `data` key: where a workload's rows come from, and how they are presented."""

import os
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, model_validator

from bench.errors import choose
from bench.suite.fields import BadKey, Count, Items, Table, absolute, canonical_keys, existing

BUILT_IN = ("digits", "synthetic")


class Source(Table):
    name: str | None = None
    path: str | None = None
    on_nodes: bool = False
    """The path is on every node already, and need not be on the machine that starts the run."""

    # Synthetic data.
    shape: Items[Count] | None = None
    classes: Count | None = None
    rows: Count | None = None

    # Applied to each batch of images.
    size: Annotated[Count, Field(le=4096)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _resolve(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str):
            looks_like_path = any(mark in value for mark in "/.") or absolute(value, info).exists()
            value = {"path" if looks_like_path and value.lower() not in BUILT_IN else "name": value}
        if not isinstance(value, dict):
            return value
        table = canonical_keys(value, cls.model_fields)
        if isinstance(table.get("name"), str):
            table["name"] = choose(table["name"], BUILT_IN, "data set")
        if isinstance(table.get("path"), str):
            if table.get("on_nodes") is not True:
                table["path"] = existing(table["path"], info)
            elif not os.path.isabs(table["path"]):
                raise BadKey("path", "a path on the nodes must be absolute")
        return table

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.name) == bool(self.path):
            raise ValueError("give a name or a path")
        if self.shape is not None and self.name != "synthetic":
            raise BadKey("shape", "only synthetic data takes a shape. Use `size` to resize images")
        return self

    def files(self) -> list[str]:
        """The files and folders of this machine that it reads."""
        return [self.path] if self.path and not self.on_nodes else []

    def __str__(self) -> str:
        options = ", ".join(f"{key}={value}" for key, value in self.model_dump(exclude_defaults=True).items())
        return options.removeprefix("name=").removeprefix("path=")
