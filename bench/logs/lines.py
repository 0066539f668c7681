"""A log file as a stream of short, plain lines."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from bench.encoding import encoding_of
from bench.errors import UserError
from bench.text import without_escapes

LONGEST = 16_384
_BLOCK = 1 << 18
_PRINTED_ARRAY = re.compile(r"\r?\n(\[[^\s\]]{1,40}\])\r?\n<NDArray [^>\n]{1,40}>")
_LONGEST_PRINTED_ARRAY = 100
_OTHER_ARCHIVES = (b"PK\x03\x04", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


class Lines:
    """Yields each line with its number, which counts line feeds from 1 as `grep -n` does.

    The redraws of a progress bar and the pieces of an overlong line come one by one, under the same number.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage = ""
        """Why the file could not be read to its end."""

    def __iter__(self) -> Iterator[tuple[int, str]]:
        number, rest = 1, ""
        for block in _arrays_drawn_up(self._blocks()):
            *whole, rest = without_escapes(rest + block).replace("\xa0", " ").split("\n")
            for line in whole:
                if len(line) > LONGEST or "\r" in line:
                    for piece in _pieces(line):
                        yield number, piece
                elif line:
                    yield number, line
                number += 1
            if len(rest) > LONGEST:
                *done, rest = _pieces(rest)
                yield from ((number, piece) for piece in done)
        if not self.damage:  # Otherwise the last line may stop in the middle of a number.
            yield from ((number, piece) for piece in _pieces(rest))

    def _blocks(self) -> Iterator[str]:
        try:
            with open(self.path, "rb") as file:
                if file.peek(8).startswith(_OTHER_ARCHIVES):
                    raise UserError(self.path, "this is an archive, and only gzip is read", "Unpack it first.")
                yield from _decoded(gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.damage = "the gzip data is cut short or damaged"
        except IsADirectoryError:
            raise UserError(self.path, "this is a folder", "Name the log files in it.") from None
        except OSError as error:
            raise UserError(self.path, f"cannot read the file: {error.strerror}") from None


def _decoded(file: io.BufferedIOBase) -> Iterator[str]:
    # On meeting a damaged end, read() would throw away what it had unpacked, so read1() is used.
    block = file.read1(_BLOCK)
    decoder = codecs.getincrementaldecoder(encoding_of(block))(errors="replace")
    while block:
        yield decoder.decode(block)
        block = file.read1(_BLOCK)


def _arrays_drawn_up(blocks: Iterator[str]) -> Iterator[str]:
    """Moves a printed NDArray's value up to the line that has its name, without changing the number of lines."""
    held = ""
    for block in blocks:
        text = held + block
        if "<NDArray" in text:
            text = _PRINTED_ARRAY.sub(r"\1\n\n", text)
        yield text[:-_LONGEST_PRINTED_ARRAY]
        held = text[-_LONGEST_PRINTED_ARRAY:]
    yield held


def _pieces(line: str) -> Iterator[str]:
    """Splits a line at carriage returns, and splits any part that is still too long between two fields."""
    for part in line.split("\r"):
        start = 0
        while len(part) - start > LONGEST:
            low, high = start + LONGEST // 2, start + LONGEST
            end = max(part.rfind(mark, low, high) for mark in ",;|\t") + 1 or part.rfind(" ", low, high) + 1 or high
            yield part[start:end]
            start = end
        yield part[start:]
