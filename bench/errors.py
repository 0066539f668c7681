"""The errors that users see."""

from __future__ import annotations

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
        return f"{self.place}: {self.cause}{'.' * (not self.cause.endswith('?'))} {self.fix}".rstrip()


class Invalid(ValueError):
    """A bad value, found by code that does not know its place. The caller turns it into a UserError."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause)
        self.cause, self.fix = cause, fix


class Unfinished(Exception):
    """The input was sound but the work could not be finished. What was done is kept."""


def closest(name: str, valid: Iterable[str]) -> str | None:
    """The valid name that a wrong one was probably meant to be."""
    spelt = {option.lower(): option for option in sorted(valid)}
    if meant := [word for word in LEARNING_RATE if word in spelt and name.lower() in LEARNING_RATE]:
        return meant[0]
    # In a long list, a name such as `resnet50` is closer to `resnest50` than to `resnet50_v1`, so versions go first.
    versions = [word for word in spelt if word.startswith(f"{name.lower()}_v")]
    if close := versions or difflib.get_close_matches(name.lower(), spelt, 5, 0.6 if len(spelt) <= _LISTED else 0):
        # difflib gives a low score to two swapped letters, which is the commonest slip.
        return spelt[next((option for option in close if sorted(option) == sorted(name.lower())), close[0])]
    return None


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the valid ones."""
    options = sorted(valid)
    if meant := closest(name, options):
        return f"Did you mean {meant!r}?"
    return f"Choose from: {', '.join(options)}." if options else ""


def choose(name: str, valid: Iterable[str], kind: str) -> str:
    """The valid name that `name` spells, in any letter case. Raises Invalid if there is none."""
    options = list(valid)
    if name in options:
        return name
    for option in options:
        if option.lower() == name.strip().lower():
            return option
    raise Invalid(f"unknown {kind} {name!r}", nearest(name, options))
