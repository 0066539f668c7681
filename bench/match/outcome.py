"""What comes back from a match."""

from dataclasses import dataclass, field

from bench.store.records import MatchRecord, Search


@dataclass(frozen=True)
class Outcome:
    record: MatchRecord
    log: str
    """All that its processes printed."""
    inputs: frozenset[tuple[str, str]] = frozenset()
    """The path and version of each of the user's files that they read. A file that changed is here twice."""
    search: Search | None = None
    """What `tune` found, if that was the work."""
    exports: dict[str, dict[str, bytes]] = field(default_factory=dict)
    """By variant and name: the files of each export that passed."""
