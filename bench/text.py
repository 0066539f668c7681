"""Small helpers for reading and writing human text."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]{0,40}[A-Za-z]|\(B)|[\x00\x08]+")


def without_escapes(printed: str) -> str:
    """Without the codes that colour a terminal's text or move its cursor."""
    return _ESCAPE.sub("", printed)


def printable(text: object) -> str:
    """With control characters spelt out, so that they cannot move the cursor or reorder the line."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def encodable(text: str) -> str:
    """With the undecodable bytes of a file name spelt out. Python keeps them as characters that UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def with_texts_changed(document: Any, change: Callable[[str], str]) -> Any:
    """A copy of nested dicts and lists, with each string, keys too, passed through `change`."""
    if isinstance(document, dict):
        return {change(key): with_texts_changed(value, change) for key, value in document.items()}
    if isinstance(document, (list, tuple)):
        return [with_texts_changed(item, change) for item in document]
    return change(document) if isinstance(document, str) else document


def say(text: object) -> None:
    """On standard error."""
    print(printable(text), file=sys.stderr)


def resume_command(result: Path) -> str:
    return shlex.join(["matchbench", "resume", str(result)])


def listing(items: Iterable[object], most: int | None = None) -> str:
    """'a, b and c'; or where there are more than `most`, 'a, b and 7 more'."""
    words = [str(item) for item in items]
    if most and len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def plural(noun: str, number: int, irregular: str = "") -> str:
    """'seed' or 'seeds', as the number needs."""
    return noun if number == 1 else irregular or f"{noun}s"


def count(number: int, noun: str, irregular: str = "") -> str:
    """'1 seed', '3 seeds'."""
    return f"{number:,} {plural(noun, number, irregular)}"
