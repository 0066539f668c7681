"""compare.csv, compare.html and compare.md."""

from pathlib import Path
from typing import Any

from bench.analysis.changes import Change
from bench.analysis.comparison import Comparison
from bench.analysis.summaries import Count
from bench.analysis.tables import spread, table
from bench.report import links, markdown
from bench.report.pages import write_page
from bench.report.spreadsheet import write_csv
from bench.report.styles import styles
from bench.report.words import changes
from bench.report.words import comparison as words
from bench.store import ownership
from bench.store.files import write_atomically

COLUMNS = """workload variant measure outcome old new change change_low change_high p_adjusted seeds_needed reference
    note""".split()  # noqa: SIM905
# GitHub refuses a comment of more than 65,536 characters.
_MOST_MARKDOWN_ROWS = 50
_LONGEST_CELL = 200


def write(comparison: Comparison, out: Path) -> None:
    ownership.check_replaceable(out, ownership.COMPARISON, "Move it, or choose another folder with --out.")
    _csv(comparison, out / "compare.csv")
    write_atomically(out / "compare.md", _markdown(comparison))
    rows: dict[tuple[str, str], dict[str, Change]] = {
        (entry.name, name): {} for entry in comparison.new.manifest.workloads for name in entry.variants
    }
    for change in comparison.changes:
        rows[change.workload, change.variant][change.measure] = change
    rows = {key: measures for key, measures in rows.items() if measures}
    variants = styles(name for entry in comparison.new.manifest.workloads for name in entry.variants)
    old, new = (links.to_page(side.path / "report.html", out) for side in (comparison.old, comparison.new))
    context = {"comparison": comparison, "rows": rows, "styles": variants, "old_page": old, "new_page": new}
    write_page("compare.html", out / "compare.html", words=words, changes=changes, **context)
    links.refresh_related(comparison.new.path)


def _cells(change: Change) -> dict[str, Any]:
    old, new = (changes.value(change, side) if isinstance(side, Count) else side for side in (change.old, change.new))
    plain = {name: getattr(change, name) for name in ("workload", "variant", "outcome", "seeds_needed", "reference")}
    figures = {"old": old, "new": new, "p_adjusted": change.p_value, **spread("change", change.relative)}
    return plain | figures | {"measure": change.measure.value, "note": changes.note(change)}


def _csv(comparison: Comparison, path: Path) -> None:
    rows = list(map(_cells, comparison.changes))
    rows += [
        each._asdict() | {"measure": "coverage", "outcome": each.kind, "note": words.omission_note(comparison, each)}
        for each in comparison.omissions
    ]
    rows += [
        {"workload": workload, "variant": variant, "measure": "coverage", "outcome": "unchecked"}
        | {"note": changes.not_checked(results)}
        for (workload, variant), results in comparison.new.unknown_checks.items()
    ]
    rows += [
        {"measure": "environment", "outcome": "differs", "old": old, "new": new, "note": what}
        for what, old, new in comparison.differences
    ]
    write_csv(table(rows, COLUMNS), path)


def _markdown(comparison: Comparison) -> str:
    old, new = (markdown.escape(side.path.resolve().name) for side in (comparison.old, comparison.new))
    said = (*words.tally(comparison), *words.remarks(comparison))
    parts = [
        f"### {markdown.escape(words.headline(comparison))}",
        "\n".join(f"- {markdown.escape(line)}" for line in said),
        f"From {old} to {new}. {words.rule(comparison.threshold, comparison.gate_throughput)}",
    ]
    sections = {
        "Changes": (
            [*words.HEADINGS, "note"],
            [[*words.row(comparison, c), changes.note(c)] for c in words.notable(comparison)],
        ),
        "Not compared in full": (words.OMISSION_HEADINGS, words.omission_rows(comparison)),
        "Environment": (["what", "old", "new"], [list(difference) for difference in comparison.differences]),
        "Warnings": (["warning"], [[warning] for warning in words.warnings(comparison)]),
    }
    for title, (headings, rows) in sections.items():
        if rows:
            shown = ([_cut(cell) for cell in row] for row in rows[:_MOST_MARKDOWN_ROWS])
            parts += [f"#### {title}", markdown.table(headings, shown)]
        if len(rows) > _MOST_MARKDOWN_ROWS:
            parts.append(f"And {len(rows) - _MOST_MARKDOWN_ROWS:,} more, in compare.html.")
    return "\n\n".join(parts) + "\n"


def _cut(cell: str) -> str:
    return cell if len(cell) <= _LONGEST_CELL else cell[:_LONGEST_CELL] + "\u2026"
