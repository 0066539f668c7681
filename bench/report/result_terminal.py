"""A result in the terminal."""

import textwrap
from pathlib import Path

from rich.console import Console
from rich.text import Text

from bench.report import brief_tables, traces
from bench.report.brief_tables import BriefTable
from bench.report.outline import Outline, Section
from bench.report.result import Result
from bench.report.terminal import console, table, text
from bench.report.words.findings import FindingGroup, reproducer_command
from bench.report.words.verdict import Verdict

_MOST_SECTIONS = 100
_STANDINGS = {
    "unusable": "bold red",
    "unhealthy": "bold red",
    "caution": "yellow",
    "unchecked": "yellow",
    "not run": "dim",
    "sound": "green",
}
_ROLES = {"plain": "", "strong": "bold", "alarm": "bold red", "cause": "bold yellow"}
_MARGIN = max(map(len, _STANDINGS)) + 2


def show(result: Result) -> None:
    out, outline = console(), Outline(result)
    out.print()
    if tally := outline.tally:
        out.print(text(tally, "bold"))
    for sweep in result.sweeps:
        _line(out, text("sweep"), text(f"{sweep.name}: ", "bold") + text(sweep.sentence))
    for verdict in outline.verdicts:
        _line(out, text(verdict.standing, _STANDINGS[verdict.standing]), _answer(verdict))
    for warning in result.warnings:
        out.print(text(f"Warning: {warning}", "yellow"))
    if in_full := len(outline.sections) <= _MOST_SECTIONS:
        for sweep in result.sweeps:
            out.print(text(f"\n{sweep.name}", "bold") + text(f"  by {sweep.key}", "dim"))
            _table(out, brief_tables.of_sweep(sweep))
    for section in outline.sections:
        if in_full:
            _section(out, section, result.path)
        elif section.findings:
            out.print(text(f"\n{section.workload.name}", "bold"))
        for group in section.findings:
            _finding(out, group, result.path)
    out.print()
    for note in outline.notes:
        out.print(text(note.text, "dim"))
    if not in_full:
        out.print(text(f"With over {_MOST_SECTIONS} workloads, the tables are only in the report.", "dim"))
    out.print(text(f"Report: {result.path / 'report.html'}"), soft_wrap=True)


def _answer(verdict: Verdict) -> Text:
    pieces = (text(piece.text, _ROLES[piece.role]) for piece in verdict.pieces)
    return Text.assemble(text(f"{verdict.workload}: ", "bold"), *pieces)


def _line(out: Console, label: Text, words: Text) -> None:
    """The label stands in the margin, and the words wrap beside it."""
    lines = words.wrap(out, max(out.width - _MARGIN, 20))
    for line in lines:
        line.rstrip()
    out.print(label + Text(" " * (_MARGIN - len(label))) + Text("\n" + " " * _MARGIN).join(lines), soft_wrap=True)


def _table(out: Console, brief: BriefTable) -> None:
    rows = ([text(cell.text, "red" if cell.alarming else "") for cell in row] for row in brief.rows)
    out.print(table(brief.headings, rows, left=brief_tables.TEXT_HEADINGS))


def _section(out: Console, section: Section, result: Path) -> None:
    workload, verdict = section.workload, section.verdict
    seeds, device, *others = section.facts
    out.print(text(f"\n{workload.name}", "bold") + text(f"  {seeds}, {device}", "dim"))
    out.print(text("\n".join(others), "dim"))
    if verdict.how_to_get:
        out.print(text(verdict.how_to_get))
    for line in verdict.script_lines:
        out.print(text(f"    {line}"), soft_wrap=True)
    _table(out, brief_tables.of_workload(section.assessment))
    _table(out, brief_tables.of_checks(section.assessment))
    if verdict.explanation:
        out.print(text(verdict.explanation))
    if trace := traces.path_of(workload):
        out.print(text(f"Trace, for Perfetto: {result / trace}", "dim"), soft_wrap=True)
    for note in section.notes:
        out.print(text(note, "dim"))


def _finding(out: Console, group: FindingGroup, result: Path) -> None:
    out.print(text(f"\n  {group.example.cause}", "bold yellow") + text(f"  {group.scope}", "dim"))
    for paragraph in filter(None, [group.message, group.remedy, group.why_no_reproducer]):
        filled = textwrap.fill(
            paragraph, out.width, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
        )
        out.print(text(filled))
    for command in filter(None, [group.command, reproducer_command(result, group)]):
        out.print(text(f"  $ {command}", "dim"), soft_wrap=True)
