"""Links within a page, and from one page to another."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from bench.errors import Unfinished
from bench.store import ownership
from bench.store.files import slug, write_atomically

_RELATED = {
    "compare.html": "Comparison",
    f"{ownership.AGAINST_THE_PINNED}/compare.html": "Against the pinned result",
    "../index.html": "History",
}


def anchor(workload: str) -> str:
    """The id of a workload's section. It depends on the name alone, so that other pages can link to it."""
    digest = hashlib.sha256(workload.encode(errors="backslashreplace")).hexdigest()[:6]
    return f"{slug(workload).replace('=', '-')}-{digest}"


def to_page(page: Path, start: Path) -> str | None:
    """A relative link from a page in the folder `start`, or None if there is no such page."""
    if not page.is_file():
        return None
    return f"./{quote(os.fsencode(os.path.relpath(page.resolve(), start.resolve())))}"


def related(result: Path) -> Markup:
    """The links from a result's report to those of its comparisons and its history that exist."""
    found = (f' · <a href="{page}">{name}</a>' for page, name in _RELATED.items() if ownership.is_ours(result / page))
    return Markup(f'<span id="related">{"".join(found)}</span>')


def refresh_related(result: Path) -> None:
    """Those pages are written after the report. Only its links are replaced, since a rebuild takes seconds."""
    with suppress(OSError, Unfinished):  # The result may have no report, or be read-only.
        page = (result / "report.html").read_bytes()
        renewed = re.sub(rb'<span id="related">.*?</span>', related(result).encode(), page, count=1)
        if renewed != page:
            write_atomically(result / "report.html", renewed)
