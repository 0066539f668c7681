"""What comes back from a match."""

from dataclasses import dataclass

from bench.store.records import MatchRecord


@dataclass(frozen=True)
class Outcome:
    record: MatchRecord
    log: str
    """All that its processes printed."""
