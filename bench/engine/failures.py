"""Exceptions as plain data. A pickled MXNetError would make its receiver import MXNet."""

import errno
import re
import sys
import traceback

import mxnet as mx

from bench.data.batches import EmptyEpoch
from bench.engine import sites
from bench.engine.tracing import TracingFailed
from bench.errors import Unfinished, UserError
from bench.protocol.evidence import Failure
from bench.protocol.exhaustion import says_out_of_memory
from bench.protocol.frames import source_line
from bench.protocol.node import Breadcrumb

_callback_errors: list[BaseException] = []


def keep_callback_errors() -> None:
    """MXNet prints the exception of a CustomOp or an autograd.Function, and raises one of its own that says nothing."""

    def print_and_keep(*words: object) -> None:
        print(*words)
        if error := sys.exception():
            _callback_errors.append(error)

    mx.operator.print = mx.autograd.print = print_and_keep


def describe(error: BaseException, breadcrumb: Breadcrumb) -> Failure:
    step, phase = breadcrumb.read()
    tracing = isinstance(error, TracingFailed)
    if tracing and error.__cause__:
        error = error.__cause__
    if _callback_errors and _is_native(error):
        error = _callback_errors[0]
    frames = traceback.extract_tb(error.__traceback__)
    source = source_line((frame.filename, frame.lineno) for frame in reversed(frames))
    detail = "".join(traceback.format_exception(error))
    message = _headline(error)
    if isinstance(error, MemoryError) or any(says_out_of_memory(str(each)) for each in (error, error.__context__)):
        return Failure("out_of_memory", message, detail, step, phase, source=source)
    if isinstance(error, EmptyEpoch):
        return Failure("error", str(error), "", step, "input", "empty_epoch")
    if isinstance(error, UserError):
        return Failure("error", str(error), "", step, phase, "data")
    if isinstance(error, Unfinished) or (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)):
        return Failure("error", str(error), "", step, phase, "machine")
    if tracing:
        return Failure("error", message, detail, step, phase, "tracing", source)
    # An operator that a callback misuses is the model's own affair.
    if not _is_native(error) or _callback_errors:
        return Failure("error", message, detail, step, phase, "other", source)
    if (node := re.search(r"Error in operator (\w+)", message)) and (made := sites.named(node[1])):
        return Failure("error", message, detail, step, phase, "mxnet", made.site.source, made.name, made.site.layer)
    # The functions of mx.nd are generated from text, and each is named after its operator.
    operator = next((frame.name for frame in reversed(frames) if frame.filename == "<string>"), None)
    if any(frame.name == "has_overflow" for frame in frames) and "data type" in message:
        operator = "multi_all_finite"  # The loss scaler's one operator fails only when its result is read.
    return Failure("error", message, detail, step, phase, "mxnet", source, operator)


def _is_native(error: BaseException) -> bool:
    """Binding a Module wraps MXNet's error in a RuntimeError, and deferred initialization in a ValueError."""
    return isinstance(error, mx.MXNetError) or isinstance(error.__context__, mx.MXNetError)


def _headline(error: BaseException) -> str:
    """MXNet puts a C++ stack before its message, and a time and a source path within it."""
    if str(error).startswith("simple_bind error") and error.__context__:
        error = error.__context__
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    noise = re.compile(r"Traceback \(most|File \"|\[bt\]|Stack trace|\d+: ")
    text = " ".join(line for line in lines if not noise.match(line))
    text = re.sub(r"\[\d\d:\d\d:\d\d\] \S+:\d+: |MXNetError: ", "", text)
    return f"{type(error).__name__}: {text[:400]}".rstrip(": ")
