"""Rewrites the tables of docs/reference.md from the code. `make generated` runs it."""

import ast
import inspect
import json
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel

from bench.analysis.tables import Column
from bench.causes import Cause
from bench.cli.main import app
from bench.report import columns
from bench.suite.plan import Settings
from bench.suite.source import Source
from bench.suite.variant import BUILT_IN, Variant
from bench.suite.workload import Workload

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
_MARKED = re.compile(r"(<!-- made from the code: (?P<name>.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
_INTERVAL_END = re.compile(r"_(low|high)$")


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *rows))


def _of_columns(listed: Sequence[Column[Any]]) -> str:
    """The ends of an interval share their figure's row."""
    names = [column.name for column in listed]
    rows = (
        [f"`{each.name}`" + (", `_low`, `_high`" if f"{each.name}_low" in names else ""), each.meaning]
        for each in listed
        if each.name and not _INTERVAL_END.search(each.name)
    )
    return _table(["Column", "Meaning"], rows)


def _of_keys(table: type[BaseModel]) -> str:
    """A key's meaning is the docstring below its field. A default is added if it is a number or a truth value."""
    statements = ast.parse(inspect.getsource(table)).body[0].body
    meanings = {
        field.target.id: " ".join(below.value.value.split())
        for field, below in pairwise(statements)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }
    defaults = {
        key: f" = {json.dumps(field.default)}" if isinstance(field.default, int | float) else ""
        for key, field in table.model_fields.items()
    }
    return _table(["Key", "Meaning"], ([f"`{key}{default}`", meanings[key][:-1]] for key, default in defaults.items()))


def _of_variants() -> str:
    def keys(variant: Variant) -> str:
        own = {"mode": variant.mode} | variant.model_dump(exclude_defaults=True)
        return ", ".join(f"`{key}={json.dumps(value)}`" for key, value in own.items())

    return _table(["Built in", "Keys"], ([f"`{name}`", keys(variant)] for name, variant in BUILT_IN.items()))


def _of_commands() -> str:
    commands = typer.main.get_command(app).commands.items()
    rows = ([f"`{name}`", " ".join(command.help.split()).partition(". ")[0].rstrip(".")] for name, command in commands)
    return _table(["Command", "What it does"], rows)


def with_current_tables(page: str) -> str:
    tables = {
        "commands": _of_commands(),
        "workload keys": _of_keys(Workload),
        "top-level keys": _of_keys(Settings),
        "variant keys": _of_keys(Variant),
        "variants": _of_variants(),
        "data keys": _of_keys(Source),
        "causes": _table(["Cause", "Meaning"], ([f"`{cause}`", cause.about.meaning] for cause in Cause)),
        **{
            f"{name}.csv": _of_columns(getattr(columns, name.upper()))
            for name in ("summary", "checks", "runs", "findings", "profile", "pairs")
        },
    }
    return _MARKED.sub(lambda found: found[1] + tables[found["name"]] + found[3], page)


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text()))
