"""Sweeps: one workload for each combination of values."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from bench.suite.fields import BadKey, known_key
from bench.suite.plan import SuiteEntry
from bench.suite.workload import LENGTHS, Workload

MAX_POINTS = 10_000
# The fewest steps that give a speed-up its interval.
_FEWEST_STEPS = 14


def axes(sweep: Any, prefix: str = "") -> dict[str, list[Any]]:
    """Dotted keys and their values. TOML nests a dotted key that has no quotes; both spellings work."""
    if not isinstance(sweep, dict):
        raise ValueError('expected a table, as in { "optimizer.learning_rate" = [0.1, 1.0] }')
    found: dict[str, list[Any]] = {}
    for key, values in sweep.items():
        if isinstance(values, dict):
            found |= axes(values, f"{prefix}{key}.")
            continue
        head, dot, rest = f"{prefix}{key}".partition(".")
        if not isinstance(values, list) or not values:
            raise BadKey(prefix + key, f"expected a list of values to try, not {values!r}")
        found[known_key(head, set(Workload.model_fields) - {"name"}) + dot + rest] = values
    if found.keys() >= LENGTHS:
        raise BadKey("epochs", "sweep steps or epochs, not both")
    if math.prod(map(len, found.values())) > MAX_POINTS:
        raise ValueError(f"more than {MAX_POINTS:,} combinations")
    return found


def points(swept: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    for values in itertools.product(*swept.values()):
        yield dict(zip(swept, values, strict=True))


def on_equal_samples(entries: list[SuiteEntry]) -> list[SuiteEntry]:
    """In a sweep over the batch size, `steps` is for the smallest batch. Larger ones take as many rows in all.

    A percentile needs as many calls at every size, so predictions keep their steps.
    """
    if "batch_size" not in entries[0].point or LENGTHS & entries[0].point.keys() or entries[0].workload.predict:
        return entries
    smallest = min(entry.workload.batch_size or 1 for entry in entries)

    def shortened(workload: Workload) -> Workload:
        if not (workload.steps and workload.batch_size):
            return workload
        steps = round(workload.steps * smallest / workload.batch_size)
        return workload.but(steps=max(steps, min(workload.steps, _FEWEST_STEPS)))

    return [replace(entry, workload=shortened(entry.workload)) for entry in entries]


IN_A_NAME = "-"
"""What joins the items of a list in a workload's name."""


def label(point: dict[str, Any]) -> str:
    """'[learning_rate=0.5]', or nothing without a sweep."""
    short = [key.removesuffix(".name").rpartition(".")[2] for key in point]
    names = short if len(set(short)) == len(short) else list(point)
    text = ",".join(f"{name}={show(value, IN_A_NAME)}" for name, value in zip(names, point.values(), strict=True))
    return f"[{text}]" if point else ""


def show(value: Any, separator: str = " ") -> str:
    """`separator` goes between the items of a list."""
    if isinstance(value, dict):
        return " ".join(("" if key == "name" else f"{key}=") + show(item, separator) for key, item in value.items())
    if isinstance(value, list):
        return separator.join(show(item, separator) for item in value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def assign(table: dict[str, Any], key: str, value: Any) -> None:
    """Set a workload key, or with a dotted key one option of it."""
    head, dot, option = key.partition(".")
    if dot:
        default = Workload.model_fields[head].default
        current = table.get(head, default if isinstance(default, dict | str) and option.lower() != "name" else {})
        if not isinstance(current, dict):
            current = {"name": current}
        value = {**{name: item for name, item in current.items() if name.lower() != option.lower()}, option: value}
    elif head in LENGTHS:
        table.pop("epochs" if head == "steps" else "steps", None)
    table[head] = value
