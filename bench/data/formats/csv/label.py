"""Which column of a CSV file is the label. It is guessed only where the signs agree.

The first of these that applies is taken: a column named as a label; a file of labels beside the table; in a table with
gaps or several text columns, a first or last column of classes that is named like an outcome; in any other, the only
column of text, or the only end column that looks like class numbers. For a regression any column of numbers could be
the label, so the last two rules do not apply.
"""

import math
from collections import Counter

from bench.data.formats.csv import column_roles
from bench.data.formats.csv.cells import is_missing, number
from bench.data.formats.csv.layout import LABEL_NAMES, Layout
from bench.errors import UserError
from bench.suite.source import LabelUse, Source
from bench.text import listing

OPTION = "--label (data.label)"
# A column whose name ends in one of these words is often what a table is meant to predict.
_OUTCOME_WORDS = {
    *("label", "target", "class", "outcome", "result", "response", "diagnosis", "species", "survived", "churn"),
    *("quality", "rating", "grade", "price", "value", "cost", "charges", "sales", "salary"),
}
_COLUMNS_OF_AN_IMAGE = 64
_MOST_SUGGESTIONS = 5
_NOT_CLASSES, _MOSTLY_ONE_CLASS, _CLASSES = range(3)


def by_name(layout: Layout, columns: list[int]) -> int | None:
    """The column that has one of the usual names for a label, if there is one."""
    names = [name.lower() for name in layout.names]
    found = [column for column in columns if names and names[column] in LABEL_NAMES]
    if len(found) > 1 or ("x" in names and len(columns) > 2):
        found = [column for column in found if names[column] != "y"]  # Here y is probably a coordinate.
    if len(found) > 1:
        raise _question(layout, found)
    return found[0] if found else None


def choose(layout: Layout, columns: list[int], source: Source, use: LabelUse) -> tuple[int, str]:
    """The label's column, and the reason for a guess, worded for the note."""
    if source.label is not None:
        return _given(layout, columns, source.label), ""
    regression = use in (LabelUse.QUANTITY, LabelUse.COUNT)
    outcomes = [column for column in columns if _OUTCOME_WORDS.intersection(layout.name_words(column)[-1:])]
    words = [column for column in columns if column_roles.holds_words(layout, column)]
    if (named := by_name(layout, columns)) is not None:
        # "Class" is also an ordinary word, as in a passenger's class, so another likely column casts doubt on it.
        ordinary = layout.names[named].lower() == "class"
        outranked = len(outcomes) > 1 and (regression or (named != columns[-1] and set(words) - {named}))
        if not (ordinary and (outranked or (regression and named in words))):
            return named, ""
    elif regression:
        # Any column of numbers could be a regression's label. Only a final column of ratings gives itself away.
        if outcomes == columns[-1:] and not words and _class_likeness(layout, columns[-1]):
            return columns[-1], ", the last, which is named like an outcome"
    elif guess := _guess_classes(layout, columns, words, outcomes):
        return guess
    raise _question(layout, _likely(layout, columns, words, outcomes, regression))


def _given(layout: Layout, columns: list[int], label: str | int) -> int:
    word = str(label).lower()
    if word in ("first", "last") and word not in map(str.lower, layout.names):
        return columns[0 if word == "first" else -1]
    if (column := layout.find(label, OPTION)) not in columns:
        cause = f"{OPTION} names a column that is empty, or that --ignore (data.ignore) leaves out"
        raise UserError(layout.place(layout.sample[0].line, column), cause)
    return column


def _guess_classes(layout: Layout, columns: list[int], words: list[int], outcomes: list[int]) -> tuple[int, str] | None:
    unique = [column for column in words if column_roles.has_many_values(layout.cells(column))]
    identifiers = column_roles.identifiers(layout, columns)
    others = [column for column in columns if column not in (*identifiers, *unique)] or columns
    ends = (others[0], others[-1])
    has_gaps = any(is_missing(cell) for cell in {cell for row in layout.sample for cell in _of(row.cells, columns)})
    all_differ = any(column_roles.all_differ(layout.cells(column)) for column in words)
    if len(words) > 1 or has_gaps or all_differ:
        # In a table of mixed records, text and small whole numbers are as likely to be inputs. Only a name tells.
        if len(outcomes) == 1 and outcomes[0] in set(ends) - set(unique):
            is_classes = outcomes[0] in words or _class_likeness(layout, outcomes[0])
            return (outcomes[0], ", which is named like an outcome") if is_classes else None
        return None
    if words:
        guess, why = words[0], ", the only one of text"
        if column_roles.are_dates(Counter(layout.cells(guess))):
            return None
        if guess not in outcomes and guess != columns[-1]:
            first = next((column for column in columns if column not in identifiers), None)
            if guess != first or _ends_in_the_only_classes(layout, columns):
                return None
    else:
        first, last = (_class_likeness(layout, column) for column in (columns[0], columns[-1]))
        # The corners of images are blank, or nearly so. In a narrow table, such a column may well be a rare class.
        if first == last or (first and last and len(columns) < _COLUMNS_OF_AN_IMAGE):
            return None
        guess, why = columns[-1 if last > first else 0], ", which looks like class numbers"
    final_yes_or_no = guess == columns[-1] and len(set(layout.cells(guess))) == 2
    return (guess, why) if not outcomes or guess in outcomes or final_yes_or_no else None


def _of(cells: list[str], columns: list[int]) -> list[str]:
    return [cells[column] for column in columns if column < len(cells)]


def _ends_in_the_only_classes(layout: Layout, columns: list[int]) -> bool:
    """Whether the last column looks like class numbers, while most of the columns just before it do not."""
    before = [bool(_class_likeness(layout, column)) for column in columns[1:-1][-8:]]
    return bool(_class_likeness(layout, columns[-1])) and 2 * sum(before) <= len(before)


def _class_likeness(layout: Layout, column: int) -> int:
    """How much a column looks like class numbers, which are small whole numbers with few gaps between them."""
    read = (number(cell, "," if "," in cell else ".") for cell in layout.cells(column))
    values = Counter(value for value in read if value is not None and math.isfinite(value))
    if not values or any(value % 1 for value in values) or not -1 <= min(values) < 10:
        return _NOT_CLASSES
    if max(values) >= max(10, 2 * len(values)):
        return _NOT_CLASSES
    return _CLASSES if max(values.values()) < 0.8 * values.total() else _MOSTLY_ONE_CLASS


def _likely(layout: Layout, columns: list[int], words: list[int], outcomes: list[int], regression: bool) -> list[int]:
    """The columns to suggest, with the likeliest first."""
    unfit = set(column_roles.identifiers(layout, columns))
    unfit |= {column for column in words if regression or column_roles.has_many_values(layout.cells(column))}
    fit = [column for column in columns if column not in unfit] or columns
    classes = [] if regression else [column for column in fit if column in words or _class_likeness(layout, column)]
    values = {column: len(set(filter(None, layout.cells(column)))) for column in classes}
    # Any column of classes could be the label, wherever it stands. Those with the fewest classes are the likeliest.
    fewest = sorted((column for column in classes if values[column] > 1), key=values.__getitem__)
    ranked = [*outcomes, fit[-1], fit[0], *fewest]
    return list(dict.fromkeys(ranked))[:_MOST_SUGGESTIONS]


def _question(layout: Layout, likely: list[int]) -> UserError:
    place = f"{layout.path}:{(layout.header or layout.sample[0]).line}"
    fix = (
        f"Likely: {listing(map(layout.describe, likely))}. "
        f'Give {OPTION} a name, a number from 1, "first" or "last"; or name a file of labels with data.labels.'
    )
    return UserError(place, "there is no telling which column is the label", fix)
