"""The `data` key: where a workload's rows come from, and how they are presented."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from bench.errors import choose
from bench.suite.fields import BadKey, Count, Items, Table

BUILT_IN = ("digits", "synthetic")


class Source(Table):
    name: str

    # Synthetic data.
    shape: Items[Count] | None = None
    classes: Count | None = None
    rows: Count | None = None

    # Applied to each batch of images.
    size: Annotated[Count, Field(le=4096)] | None = None

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="before")
    @classmethod
    def _named(cls, value: Any) -> Any:
        value = cls.expand(value)
        if isinstance(value, dict) and isinstance(value.get("name"), str):
            return {**value, "name": choose(value["name"], BUILT_IN, "data set")}
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.shape is not None and self.name != "synthetic":
            raise BadKey("shape", "only synthetic data takes a shape. Use `size` to resize images")
        return self

    def files(self) -> list[str]:
        return []

    def __str__(self) -> str:
        options = ", ".join(f"{key}={value}" for key, value in self.model_dump(exclude_defaults=True).items())
        return options.removeprefix("name=")
