"""CSV files."""

from pathlib import Path

import pandas as pd

from bench.store.files import write_atomically


def _as_text(cell: object) -> object:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    formula = isinstance(cell, str) and (
        cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    )
    return f"'{cell}" if formula else cell


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    text = {name: frame[name].map(_as_text) for name in frame.columns if frame[name].dtype == object}
    write_atomically(path, frame.assign(**text).to_csv(index=False, float_format="%.10g", lineterminator="\r\n"))
