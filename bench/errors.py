"""The errors that users see."""

import difflib
from collections.abc import Iterable

LEARNING_RATE = ("lr", "learning_rate")
_LISTED = 40


class UserError(Exception):
    """Bad input: where it is, what is wrong with it, and how to mend it."""

    def __init__(self, place: object, cause: str, fix: str = "") -> None:
        super().__init__(str(place), cause, fix)
        self.place, self.cause, self.fix = str(place), cause, fix

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}. {self.fix}".rstrip()


class Unfinished(Exception):
    """The input was sound but the work could not be finished. What was done is kept."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the valid ones."""
    options = sorted(valid)
    spelt = {option.lower(): option for option in options}
    if meant := [word for word in LEARNING_RATE if word in spelt and name.lower() in LEARNING_RATE]:
        return f"Did you mean {meant[0]!r}?"
    # Among hundreds, a name with its version left off looks more like others than like itself.
    versions = [word for word in spelt if word.startswith(f"{name.lower()}_v")]
    if close := versions or difflib.get_close_matches(name.lower(), spelt, 5, 0.6 if len(options) <= _LISTED else 0):
        # difflib thinks little of two swapped letters, which is the commonest slip.
        best = next((option for option in close if sorted(option) == sorted(name.lower())), close[0])
        return f"Did you mean {spelt[best]!r}?"
    return f"Choose from: {', '.join(options)}." if options else ""


def choose(name: str, valid: Iterable[str], kind: str) -> str:
    """The valid name that `name` spells, in any letter case. Raises ValueError with a hint if there is none."""
    options = list(valid)
    if name in options:
        return name
    for option in options:
        if option.lower() == name.strip().lower():
            return option
    raise ValueError(f"unknown {kind} {name!r}. {nearest(name, options)}")
