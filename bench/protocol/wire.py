"""Messages as bytes: a JSON document, followed by the contents of the arrays that it refers to.

    8 bytes    the length of the document, little-endian
    document   {"protocol": 1, "arrays": [{"dtype": "<f4", "shape": [2, 3]}], "message": ...}
    arrays     the bytes of each array, in C order

Null, booleans, finite numbers, strings and lists are written as JSON writes them. Any other value is an object with
one key, which says what it is: {"tuple": [...]}, {"set": [...]}, {"dict": {...}}, {"float": "nan"}, {"path": "/a"},
{"array": 0}, or the name of a Message, as in {"Train": {"steps": 5}}.
"""

from __future__ import annotations

import json
import math
import selectors
import socket
import struct
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.protocol.arrays import Array
from bench.protocol.message import TYPES, VERSION, Message

_LENGTH = struct.Struct("<Q")


class ProtocolError(Exception):
    """The other side sent something that this version of the protocol does not have."""


def write_message(message: Any, write: Callable[[Any], object]) -> None:
    """`write` takes a buffer, and must write all of it."""
    arrays: list[Array] = []
    body = to_json(message, arrays)
    layouts = [{"dtype": array.dtype.str, "shape": array.shape} for array in arrays]
    document = json.dumps({"protocol": VERSION, "arrays": layouts, "message": body}, allow_nan=False).encode()
    write(_LENGTH.pack(len(document)) + document)
    for array in arrays:
        if array.size:
            write(_bytes_of(np.ascontiguousarray(array)))


def read_message(read_into: Callable[[memoryview], int]) -> Any:
    """`read_into` fills the start of a buffer and returns how many bytes that took. Raises EOFError if they run out."""

    def fill(buffer: Any) -> Any:
        rest = memoryview(buffer)
        while rest:
            size = read_into(rest)
            if not size:
                raise EOFError
            rest = rest[size:]
        return buffer

    (length,) = _LENGTH.unpack(fill(bytearray(_LENGTH.size)))
    document = json.loads(fill(bytearray(length)))
    if document.get("protocol") != VERSION:
        raise ProtocolError(f"the other side speaks protocol {document.get('protocol')}, and this side {VERSION}")
    arrays = [np.empty(layout["shape"], layout["dtype"]) for layout in document["arrays"]]
    for array in arrays:
        fill(_bytes_of(array))
    return from_json(document["message"], arrays)


def _bytes_of(array: Array) -> Array:
    """A view of a contiguous array."""
    return array.reshape(-1).view(np.uint8)


def to_json(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": repr(value)}
    if value is None or isinstance(value, (int, str)):
        return value
    if isinstance(value, (list, tuple, frozenset)):
        items = [to_json(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple" if isinstance(value, tuple) else "set": items}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: to_json(item, arrays) for key, item in value.items()}}
    if isinstance(value, Path):
        return {"path": str(value)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, Message) and is_dataclass(value):
        return {type(value).__name__: {f.name: to_json(getattr(value, f.name), arrays) for f in fields(value)}}
    raise TypeError(f"a {type(value).__name__} cannot be part of a message")


def from_json(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, list):
        return [from_json(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return arrays[content]
    if kind in _SIMPLE_KINDS:
        return _SIMPLE_KINDS[kind](from_json(content, arrays))
    if kind != "dict" and kind not in TYPES:
        raise ProtocolError(f"protocol {VERSION} has no message named {kind}")
    items = {key: from_json(item, arrays) for key, item in content.items()}
    return items if kind == "dict" else TYPES[kind](**items)


_SIMPLE_KINDS: dict[str, Callable[[Any], Any]] = {"tuple": tuple, "set": frozenset, "float": float, "path": Path}


class Wire:
    """One end of a socket that carries messages."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end

    def send(self, message: Any) -> None:
        write_message(message, self.socket.sendall)

    def receive(self) -> Any:
        """Raises EOFError if the other side has hung up."""
        return read_message(self.socket.recv_into)

    def wait(self, seconds: float) -> bool:
        """Whether a message began to arrive, or the other side hung up, within this time."""
        with selectors.PollSelector() as selector:
            selector.register(self.socket, selectors.EVENT_READ)
            return bool(selector.select(seconds))

    def close(self) -> None:
        self.socket.close()
