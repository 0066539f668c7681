"""Exit statuses."""

from enum import IntEnum


class Status(IntEnum):
    FINISHED = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    UNFINISHED = 3
    INTERRUPTED = 130
