"""Rewrites the tables in docs/ that are made from the code: the columns and the causes. `make generated` runs it."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bench.analysis.tables import Column
from bench.causes import Cause
from bench.report import columns

DOCS = Path(__file__).parent.parent / "docs"
_MARKED = re.compile(r"(<!-- made from the code: (?P<name>.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *rows))


def _of_columns(listed: Sequence[Column[Any]]) -> str:
    return _table(["Column", "Meaning"], ([f"`{column.name}`", column.meaning] for column in listed if column.name))


def _of_causes() -> str:
    rows = (
        [f"`{cause}`", cause.about.meaning, ". ".join(propose.__doc__ or "" for propose in cause.about.remedies)]
        for cause in Cause
    )
    return _table(["`cause`", "Meaning", "Remedies tried"], rows)


def with_current_tables(page: str) -> str:
    tables = {
        "summary.csv": _of_columns(columns.SUMMARY),
        "checks.csv": _of_columns(columns.CHECKS),
        "runs.csv": _of_columns(columns.RUNS),
        "findings.csv": _of_columns(columns.FINDINGS),
        "profile.csv": _of_columns(columns.PROFILE),
        "pairs.csv": _of_columns(columns.PAIRS),
        "causes": _of_causes(),
    }
    return _MARKED.sub(lambda found: found[1] + tables[found["name"]] + found[3], page)


if __name__ == "__main__":
    for file in DOCS.glob("*.md"):
        file.write_text(with_current_tables(file.read_text()))
