"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bench.errors import UserError


def option(metavar: str, explanation: str) -> Any:
    return typer.Option(metavar=metavar, help=explanation, show_default=False)


Address = Annotated[
    str | None, option("RAY", "An existing Ray cluster, as HOST:PORT. Default: RAY_ADDRESS, else a Ray of its own.")
]
Out = Annotated[Path | None, option("DIR", "Where to write. Default: results/<UTC time>-<suite>.")]
ResultFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A result.", show_default=False)]
Threshold = Annotated[float, typer.Option(metavar="PERCENT", help="A smaller change is no regression.")]
GateThroughput = Annotated[
    bool, typer.Option("--gate-throughput", help="On like hardware, a fall in throughput is a regression too.")
]


def parse_threshold(percent: float) -> float:
    if not 0 <= percent < 100:
        raise UserError("--threshold", f"expected a percentage of at least 0 and under 100, not {percent:g}")
    return percent / 100
