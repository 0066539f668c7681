"""What a column is, and how a list of columns becomes a pandas table. `report/columns.py` has the columns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import pandas as pd

from bench.analysis.intervals import Estimate

Row = TypeVar("Row")


@dataclass(frozen=True)
class OnPage(Generic[Row]):
    """Where and how report.html shows a column of the summary. A workload's table leaves out a column that is empty."""

    section: Literal["speed", "latency", "scaling", "loss", "agreement"]
    heading: str
    style: str = "number"
    """`text`, or a key of `formats.STYLES`."""
    out_of: Callable[[Row], int] | None = None
    """For a count: the total, which makes it read '2 of 5'."""
    alarming: Callable[[Row], object] | None = None
    """Whether to set it in bold red."""
    soft: bool = False
    interval: bool = False
    """Follow it with its interval. Its values must then be Estimates, as they must for a bar."""
    bar_up_to: Callable[[Row], float] | None = None
    """Follow it with a bar, whose full length stands for this value."""
    needed: Callable[[Row], object] | None = None
    """With this, the column is shown only if it holds for one of the table's rows."""
    leads: bool = False
    """Put it before the table's other columns."""


@dataclass(frozen=True)
class Column(Generic[Row]):
    name: str | None
    """Its heading in the CSV file. With None, only the page has it."""
    meaning: str
    """For the docs."""
    value: Callable[[Row], Any]
    """None means not measured. Of an Estimate, the CSV file has the value; `bounds` adds columns for its interval."""
    whole: bool = False
    """Its values are whole numbers, of which some may be missing."""
    page: OnPage[Row] | None = None


def bounds(name: str, estimate: Callable[[Row], Estimate | None]) -> list[Column[Row]]:
    """The columns `NAME_low` and `NAME_high`."""
    return [
        Column(f"{name}_low", f"The lower end of the 95% interval of `{name}`", lambda row: _end(estimate(row), "low")),
        Column(f"{name}_high", "Its upper end", lambda row: _end(estimate(row), "high")),
    ]


def _end(estimate: Estimate | None, end: str) -> float | None:
    return getattr(estimate, end, None)


def table_of(columns: Sequence[Column[Row]], rows: Iterable[Row]) -> pd.DataFrame:
    named = {column.name: column for column in columns if column.name}
    cells = [{name: plain_value(column.value(row)) for name, column in named.items()} for row in rows]
    return table(cells, list(named), [name for name, column in named.items() if column.whole])


def plain_value(value: Any) -> Any:
    return value.value if isinstance(value, Estimate) else value


def table(rows: list[dict[str, Any]], columns: list[str], whole: Sequence[str] = ()) -> pd.DataFrame:
    """The `whole` columns stay whole where some values are missing. A column with no values at all is numeric."""
    frame = pd.DataFrame(rows, columns=columns)
    empty = {name: "float64" for name in columns if len(frame) and frame[name].isna().all()}
    return frame.astype(empty | dict.fromkeys(whole, "Int64"))


def spread(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    """An estimate as three cells of a row."""
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high} if estimate else {}
