"""What all pages share. Each is one file that opens offline."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from bench.report import formats
from bench.store.files import write_atomically
from bench.suite.variant import BUILT_IN
from bench.text import printable

_FOLDER = Path(__file__).parent
# Okabe and Ito's colours and Paul Tol's muted ones, which readers with any common colour blindness can tell apart.
_COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#d55e00",
    "#56b4e9",
    "#882255",
    "#999933",
    "#332288",
    "#777777",
)
_DASHES: tuple[list[int], ...] = ([], [8, 4], [2, 4], [10, 4, 2, 4])


def styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour and a dash for each variant. A built-in one has the same colour on every page."""
    names = list(dict.fromkeys(names))
    places = {name: place for place, name in enumerate(BUILT_IN) if name in names}
    free = (place for place in range(len(names) + len(BUILT_IN)) if place not in places.values())
    places |= {name: next(free) for name in names if name not in places}
    return {
        name: {"colour": _COLOURS[place % len(_COLOURS)], "dash": _DASHES[place % len(_DASHES)]}
        for name, place in places.items()
    }


def _prose(text: str) -> Markup:
    """Escaped, with `names` set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (formats.number, formats.signed, formats.percent, formats.ratio, formats.interval)
    environment.filters.update({function.__name__: function for function in filters}, prose=_prose)
    environment.globals["static"] = lambda name: Markup((_FOLDER / "static" / name).read_text())
    environment.globals["NOTHING"] = formats.NOTHING
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def write_page(template: str, path: Path, **context: Any) -> None:
    write_atomically(path, _environment().get_template(template).render(**context))
