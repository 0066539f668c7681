"""A history in the words that the terminal and the page share. Of a latest result, it says what `compare` does."""

from bench.analysis.changes import Change
from bench.analysis.history import Event, History
from bench.analysis.summaries import ResultSummary, VariantSummary
from bench.report.words import changes, comparison
from bench.report.words.comparison import Look
from bench.report.words.outcomes import Tally, row_name, tallies
from bench.text import count, listing


def prefix(history: History, suite: str) -> str:
    """What goes before a workload's name: its suite's, if there are several."""
    return f"{suite}: " if len(history.newest) > 1 else ""


def names_in(history: History, result: ResultSummary) -> list[str]:
    workloads = [prefix(history, result.suite) + name for name in result.workloads]
    return [*workloads, *dict.fromkeys(variant.name for _, variant in result.variants)]


def state(variant: VariantSummary) -> str:
    return ", ".join(variant.faults) or variant.state


def describe(event: Event) -> str:
    if change := event.change:
        return changes.brief(change) + (", over several results" if change.span else "")
    if event.what == "definition":
        return "the definition or its files changed, so the trend starts again"
    old, new = (side.workloads[event.workload].reference for side in (event.previous, event.result))
    return f"reference {old} \u2192 {new}"


def headline(history: History) -> str:
    latest = "the latest result of a suite" if len(history.newest) > 1 else "the latest result"
    if regressions := history.having("regression"):
        fresh = sum(event.result is history.newest[event.result.suite] for event in regressions)
        slow = sum(bool(event.change and event.change.span) for event in history.events)
        more = f" Over several results, {slow} more." if slow else ""
        return f"{count(len(regressions), 'regression')} found; {fresh or 'none'} began at {latest}.{more}"
    if crept := sum(len(history.standing_regressions(suite)) for suite in history.newest):
        return f"{count(crept, 'regression')} found over several results."
    if any(map(history.lost_checks, history.newest)):
        return f"A regression cannot be ruled out: a check that had passed is unknown in {latest}."
    if not history.outcomes:
        return "Nothing to compare yet."
    if any(not each.compared for each in history.latest.values()):
        return f"Nothing in {latest} could be compared with the one before."
    return f"No regression found{comparison.qualification(list(history.newest.values()))}."


def _names(history: History, suite: str, found: list[Change]) -> list[str]:
    return [row_name(prefix(history, suite) + change.workload, change.variant) for change in found]


def tally(history: History) -> list[Tally]:
    """A regression counts wherever it began. The other lists are of each suite's latest result."""
    events = history.having("regression")
    regressed = [name for each in events if each.change for name in _names(history, each.result.suite, [each.change])]
    inconclusive, omitted, lost, standing = [], [], [], []
    for suite, result in history.newest.items():
        before = prefix(history, suite)
        if latest := history.latest.get(suite):
            inconclusive += comparison.rows_having(latest, "inconclusive", before)
            omitted += comparison.never_compared(latest, before)
        else:
            omitted += [before + name for name in result.workloads]
        lost += _names(history, suite, history.lost_checks(suite))
        standing += _names(history, suite, history.standing_regressions(suite))
    return tallies(regressed, inconclusive, omitted, lost, standing)


def remarks(history: History) -> list[str]:
    """What else a reader should know before going by the headline."""
    found = []
    for suite, result in history.newest.items():
        latest, creep = history.latest.get(suite), history.creep.get(suite)
        said = (
            comparison.remarks(latest, "the latest result")
            if latest
            else comparison.doubts(result, "the latest result")
        )
        found += [prefix(history, suite) + remark for remark in (*said, *(suspicion(creep.suspected) if creep else ()))]
    return found


def suspicion(suspected: list[Change]) -> list[str]:
    names = dict.fromkeys(row_name(change.workload, change.variant) for change in suspected)
    return [f"Slower than in earlier results, though not yet clearly: {listing(names, 5)}."] if names else []


def look(history: History) -> Look:
    found = [each.look for each in tally(history) if each.names] + list(map(comparison.look, history.latest.values()))
    return "bad" if "bad" in found else "caution" if "caution" in found or remarks(history) else "good"


def warnings(history: History) -> list[str]:
    damaged = [damage for result in history.results for damage in result.damaged]
    return [*damaged, *(f"{error} It was left out." for error in history.unreadable)]
