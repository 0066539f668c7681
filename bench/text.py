"""Small helpers for reading and writing human text."""

import codecs
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def detect_encoding(head: bytes) -> str:
    """The encoding of a text file that begins with `head`."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if head.count(0) > len(head) // 3:
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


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
    if isinstance(document, list | tuple):
        return [with_texts_changed(item, change) for item in document]
    return change(document) if isinstance(document, str) else document


def say(text: object) -> None:
    """On standard error."""
    print(printable(text), file=sys.stderr)


def listing(items: Iterable[object], most: int | None = None) -> str:
    """'a, b and c'; or where there are more than `most`, 'a, b and 7 more'."""
    words = [str(item) for item in items]
    if most and len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def count(number: int, noun: str, plural: str = "") -> str:
    """'1 seed', '3 seeds'."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
