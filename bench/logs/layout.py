"""Where the readings are in a line.

A log repeats a few lines with other digits. So a line is parsed with its digits turned to 0, and the places found
serve for every line that looks the same.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from bench.logs.names import Kind, is_held_out, kind_of

SAMPLES = "samples/s"
_CACHED_LENGTH = 1000
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_NUMBER = r"[-+]?(?:(?:0++(?:\.0*+)?+|\.0++)(?:e[-+]?0++)?+|nan|inf(?:inity)?)"
_FIELD = re.compile(
    r"(?<![\w-])(?P<name>(?:(?:time|best|lowest|max|min|target) )?[a-z_][\w./@-]{0,60}+)[\"']?"
    r"(?P<sign> *+[=:]\s*+| is | ++)(?:(?:tensor|array)\(|[\[\"'])?"
    rf"(?P<value>{_NUMBER})(?![\w/]|[.:-]\w)",
    re.IGNORECASE,
)
_RATE = (
    r"(?P<unit>samples?|im(?:g|age)s?|examples?|words?|tokens?|it|steps?|batch(?:es)?)(?:/| per |_per_)s(?:ec(?:ond)?)?"
)
_SPEEDS = (
    re.compile(rf"(?<![\w.,])(?P<value>0[0,]*+(?:\.0*+)?+(?:e[-+]?0+)?) ?(?P<k>k)? ?(?:{_RATE}|wps)\b", re.IGNORECASE),
    re.compile(rf"(?:{_RATE}|\bwps)[\"']? ?[=:] *+(?P<value>0++(?:\.0*+)?+(?:e[-+]?0+)?)(?P<k>k)?", re.IGNORECASE),
)
_HAS_RATE = re.compile(r"/s|per[ _]s|wps")
_UNITS = {"wo": "words/s", "to": "tokens/s", "it": "steps/s", "st": "steps/s", "ba": "steps/s"}
_COUNTER = re.compile(r"\b(?:(epoch)|batch|iter|iteration|(?:global.)?step)[\"']?[ :=#\[]{0,4}(0{1,15})")
_PHASE = re.compile(
    r"\b(?:(train(?:ing)?)|val|valid|validat\w+|test(?:ing)?|dev|eval|evaluat\w+)\b(?![./-]| ?[=:] ?0+\.)"
)
_SETTINGS = re.compile(
    r"\bnamespace\(|\b(?:args|arguments|config|configuration|settings|options|hyperparameters) ?[:=]"
)
_HEADING = re.compile(
    r"\b(?:layer|stage|phase|section|block|round|fold|trial|task) (?:#|no\. )?0|(?:^|[ :])(?:[=*#-]{3,} ?|#{1,2} )[a-z]"
    r"|\bepoch 0+(?:/0+)?:?\s*$"
)


class Field(NamedTuple):
    kind: Kind
    prefix: str
    """'validation ', where the line says so and the name does not."""
    name: slice
    value: slice
    held_out: bool


class Speed(NamedTuple):
    value: slice
    factor: int
    unit: str


class Layout(NamedTuple):
    fields: tuple[Field, ...] = ()
    speed: Speed | None = None
    epoch: slice | None = None
    step: slice | None = None
    settings: bool = False
    heading: bool = False


def layout_of(line: str) -> Layout:
    # One byte for each character, so that places in the shape are places in the line.
    shape = line.encode("ascii", "replace").translate(_ZEROS)
    return _remembered(shape) if len(shape) <= _CACHED_LENGTH else _parse(shape)


def _parse(raw: bytes) -> Layout:
    shape = raw.decode()
    lower = shape.lower()
    counters = {bool(found[1]): slice(*found.span(2)) for found in reversed(list(_COUNTER.finditer(lower)))}
    if (found := _SETTINGS.search(lower)) and all(place.start > found.start() for place in counters.values()):
        return Layout(settings=True)
    phases = [(found.start(), not found[1]) for found in _PHASE.finditer(lower)][:16]

    def held_out_at(place: int) -> bool:
        return next((held_out for start, held_out in reversed(phases) if start < place), False)

    speed = _speed(lower)
    fields = []
    for found in _FIELD.finditer(shape):
        kind, name, value = kind_of(found["name"]), slice(*found.span("name")), slice(*found.span("value"))
        if kind is Kind.SPEED:
            speed = speed or Speed(value, 1, "")
        elif kind is Kind.IGNORED or (speed and speed.value.start == value.start):
            continue
        elif kind is not Kind.OTHER or (counters and found["sign"].strip() in ("=", ":")):
            named = is_held_out(found["name"])
            implied = not named and held_out_at(name.start) and not found["name"].lower().startswith("train")
            fields.append(Field(kind, "validation " * implied, name, value, named or implied))
    if speed and held_out_at(speed.value.start):
        speed = None
    heading = not speed and all(field.kind is Kind.OTHER for field in fields) and bool(_HEADING.search(lower))
    return Layout(tuple(fields), speed, counters.get(True), counters.get(False), heading=heading)


_remembered = lru_cache(20_000)(_parse)


def _speed(lower: str) -> Speed | None:
    if not _HAS_RATE.search(lower):
        return None
    speeds = [
        Speed(slice(*found.span("value")), 1000 if found["k"] else 1, _UNITS.get((found["unit"] or "wo")[:2], SAMPLES))
        for pattern in reversed(_SPEEDS)
        for found in pattern.finditer(lower)
    ]
    return min(speeds, key=lambda speed: speed.unit != SAMPLES, default=None)
