"""What a job tells its client. A job's log is the only thing that Ray Jobs hands back, so these travel in it."""

import json
from typing import Any

_MARK = "matchbench-event "
HEADER = "header.json"
"""In the job's folder: the manifest and suite of the result, with the paths of the machine that submitted it."""


def say(kind: str, content: Any) -> None:
    print(_MARK + json.dumps([kind, content]), flush=True)


def heard(line: str) -> tuple[str, Any] | None:
    if not line.startswith(_MARK):
        return None
    try:
        kind, content = json.loads(line.removeprefix(_MARK))
    except ValueError:
        return None  # Cut short, as the job died.
    return kind, content
