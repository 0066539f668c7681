"""summary.md: a result in brief, for a pull request."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from bench.report import brief_tables, markdown, traces
from bench.report.brief_tables import BriefTable
from bench.report.markdown import escape, prose
from bench.report.outline import Outline, Section
from bench.report.words.findings import FindingGroup
from bench.report.words.sweeps import Sweep
from bench.report.words.verdict import Piece, Verdict
from bench.store.files import write_atomically

# GitHub refuses a comment of more than 65,536 characters. These limits leave room for the rest.
_ROOM_FOR_ANSWERS, _ROOM_FOR_REMARKS, _ROOM_IN_ALL = 30_000, 5_000, 60_000


def write(outline: Outline, path: Path) -> None:
    result = outline.result
    lines = [
        *(f"- Sweep of **{escape(s.name)}**: {escape(s.sentence)}" for s in result.sweeps),
        *map(_answer, outline.verdicts),
    ]
    top = [
        f"## matchbench: {escape(result.stored.manifest.suite)}",
        outline.tally,
        "\n".join(_within(_ROOM_FOR_ANSWERS, lines, "- The other lines are in report.html.")),
        *_within(
            _ROOM_FOR_REMARKS,
            (f"**Warning:** {prose(each)}" for each in result.warnings),
            "More warnings are in report.html.",
        ),
    ]
    notes = list(
        _within(
            _ROOM_FOR_REMARKS, (f"Note: {prose(note.text)}" for note in outline.notes), "More notes are in report.html."
        )
    )
    room = _ROOM_IN_ALL - sum(len(part or "") for part in (*top, *notes))
    sections = _within(room, _sections(outline), "The other sections are in report.html.")
    write_atomically(path, "\n\n".join(filter(None, [*top, *sections, "---" if notes else None, *notes])) + "\n")


def _within(room: int, parts: Iterable[str], instead: str) -> Iterator[str]:
    """The parts that fit in so many characters, and then `instead` if any is left out."""
    for part in parts:
        room -= len(part) + 2
        if room < 0:
            yield instead
            return
        yield part


def _answer(verdict: Verdict) -> str:
    return f"- **{escape(verdict.workload)}** ({verdict.standing}): {''.join(map(_piece, verdict.pieces))}"


def _piece(piece: Piece) -> str:
    if piece.role == "cause":
        return f"`{piece.text}`"
    return escape(piece.text) if piece.role == "plain" else f"**{escape(piece.text)}**"


def _table(brief: BriefTable) -> str:
    return markdown.table(brief.headings, ([cell.text for cell in row] for row in brief.rows))


def _sections(outline: Outline) -> Iterator[str]:
    yield from map(_sweep, outline.result.sweeps)
    yield from ("\n\n".join(_section(section)) for section in outline.sections)


def _sweep(sweep: Sweep) -> str:
    return f"### {escape(sweep.name)}, by {escape(sweep.key)}\n\n{_table(brief_tables.of_sweep(sweep))}"


def _section(section: Section) -> Iterator[str]:
    workload, verdict = section.workload, section.verdict
    yield f"### {escape(workload.name)}"
    yield escape("; ".join(section.facts))
    if verdict.how_to_get:
        yield prose(verdict.how_to_get)
    if verdict.script_lines:
        yield markdown.block("\n".join(verdict.script_lines), "python")
    yield _table(brief_tables.of_workload(section.assessment))
    yield _table(brief_tables.of_checks(section.assessment))
    if verdict.explanation:
        yield prose(verdict.explanation)
    if trace := traces.path_of(workload):
        yield f"The result's `{trace}` opens in Perfetto."
    if section.notes:
        yield "\n".join(f"- Note: {prose(note)}" for note in section.notes)
    for group in section.findings:
        yield from _finding(group)


def _finding(group: FindingGroup) -> Iterator[str]:
    yield f"**`{group.example.cause}`** ({escape(group.scope)}): {prose(group.message)}"
    if group.remedy:
        yield prose(group.remedy)
    if group.reproducer_path:
        yield f"The result's `{group.reproducer_path}` shows the fault alone."
    if group.why_no_reproducer:
        yield prose(group.why_no_reproducer)
