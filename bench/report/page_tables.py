"""A workload's tables in report.html, laid out from the summary's columns."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from bench.analysis.checks import Check, CheckResult
from bench.analysis.intervals import Estimate
from bench.analysis.tables import OnPage, plain_value
from bench.report import columns, formats
from bench.report.columns import CheckRow, SummaryRow


class Bar(NamedTuple):
    """Lengths, as percentages of the room for the bar."""

    value: float
    low: float | None
    high: float | None


class Cell(NamedTuple):
    heading: str
    text: str
    look: str
    """Classes of the style sheet."""
    sorts_by: float | str | None = None
    """None for a text, which sorts by itself, and "" for a figure that was not measured."""
    interval: str = ""
    bar: Bar | None = None


class PageTable(NamedTuple):
    columns: list[OnPage[SummaryRow]]
    rows: list[tuple[SummaryRow, list[Cell]]]


def of_section(section: str, rows: Sequence[SummaryRow]) -> PageTable | None:
    """Without its empty columns. None if all are empty."""
    shown = []
    for column in columns.SUMMARY:
        page = column.page
        if page and page.section == section and (not page.needed or any(map(page.needed, rows))):
            cells = [_cell(page, row, column.value(row)) for row in rows]
            if any(cell.text != formats.NOTHING for cell in cells):
                shown.append((page, cells))
    shown.sort(key=lambda pair: not pair[0].leads)
    by_row = [(row, [cells[index] for _, cells in shown]) for index, row in enumerate(rows)]
    return PageTable([page for page, _ in shown], by_row) if shown else None


def of_checks(rows: Sequence[CheckRow]) -> list[tuple[CheckResult, str, list[str]]]:
    """Check by check: each result and reason, with the variants that have them."""
    alike: dict[tuple[Check, str], list[CheckRow]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: list(Check).index(row.result.check)):
        alike[row.result.check, row.reason].append(row)
    return [(each[0].result, reason, [row.variant for row in each]) for (_, reason), each in alike.items()]


def standing(row: SummaryRow) -> tuple[str, str] | None:
    """The word to put beside a variant's name, and whether it is `good` or `bad`."""
    assessment = row.assessment
    if assessment.is_only_different(row.variant):
        return "different", "" if assessment.is_a_harmless_change(row.variant) else "bad"
    if faults := assessment.faults(row.variant):
        return faults[0], "bad"
    if (state := assessment.state(row.variant)) in ("caution", "unchecked"):
        return state, ""
    if not row.variant.position and any(variant.is_other_code for variant in row.workload.variants):
        return None  # That new code is no faster is no reason to stay with the old.
    if row.recommended and state == "sound" and not assessment.unknown:
        return "use this", "good"
    return (
        ("fastest", "") if row.recommended and assessment.ranked[1:] and assessment.ranked[0] is row.variant else None
    )


def alignment(page: OnPage[SummaryRow]) -> str:
    """A class of the style sheet. Figures that an interval follows line up only if they are set left."""
    return "" if page.style == "text" or page.interval else "n"


def _cell(page: OnPage[SummaryRow], row: SummaryRow, found: Any) -> Cell:
    value = plain_value(found)
    look = "bad" if page.alarming and page.alarming(row) else "soft" if page.soft else ""
    if page.style == "text":
        return Cell(page.heading, formats.NOTHING if value is None else value, look)
    text = formats.STYLES[page.style](found)
    if page.out_of:
        text = f"{value} of {total}" if (total := page.out_of(row)) else formats.NOTHING
    interval = formats.interval(found, page.style) if page.interval and found and found.low != found.high else ""
    bar = _bar(found, page.bar_up_to(row)) if page.bar_up_to and found else None
    return Cell(page.heading, text, f"{alignment(page)} {look}".strip(), "" if value is None else value, interval, bar)


def _bar(estimate: Estimate, room: float) -> Bar:
    def length(value: float) -> float:
        return round(100 * min(value / room, 1), 1)

    low, high = (None if end is None else length(end) for end in (estimate.low, estimate.high))
    return Bar(length(estimate.value), low, high)
