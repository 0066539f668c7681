"""Which results passed the scheduled gate. Each says so with an empty file of its own."""

from pathlib import Path

from bench.store.files import write_atomically
from bench.store.folder import Folder

GOOD, REJECTED = "good", "rejected"


def mark(result: Path, good: bool) -> None:
    write_atomically(result / (GOOD if good else REJECTED), "")
    (result / (REJECTED if good else GOOD)).unlink(missing_ok=True)


def last_good(results: list[Folder]) -> Folder | None:
    """Of `results`, newest first. One that was never judged serves only if none has passed."""
    passed = [folder for folder in results if (folder.path / GOOD).exists()]
    candidates = passed or [folder for folder in results if not (folder.path / REJECTED).exists()]
    # One that passed was finished then. If it has been damaged since, what is left of it beats having no gate.
    return next((folder for folder in candidates if not folder.read().missing), passed[0] if passed else None)
