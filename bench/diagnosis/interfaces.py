"""Where a model's Python works on NDArrays and fails on Symbols, and what to write instead."""

import re

from bench.diagnosis import wording
from bench.protocol.evidence import Failure
from bench.protocol.spec import BROADCASTING_FORMS, Operator
from bench.store.records import Finding
from bench.text import listing

_RENAMED = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "true_divide": "div", "modulo": "mod"}
_RENAMED |= {name: name for name in ("equal", "not_equal", "greater", "greater_equal", "lesser", "lesser_equal")}
_RENAMED |= {name: name for name in ("logical_and", "logical_or", "logical_xor")}
# What the error says, and the suggestion.
_SUGGESTIONS = {
    **{f"has no attribute '{name}'": f"write F.broadcast_{form}" for name, form in _RENAMED.items()},
    "has no attribute 'moveaxis'|has no attribute 'T'": "write F.transpose or F.swapaxes",
    "has no attribute 'concatenate'": "write F.concat",
    "has no attribute 'array'|NDArray'> not supported": "hold a constant array in self.params.get_constant()",
    "has no attribute '(context|ctx|dtype)'": "use F.zeros_like or F.ones_like, which take over device and dtype",
    "must have NDArray type": "call operators through F, not through mx.nd",
    r"Function __i\w+__": "write `a = a + b` in place of `a += b`, and likewise for the other operators",
    "does not support item assignment": "build a new array with F.where or F.concat",
    "Function __bool__": "choose with F.where or F.contrib.cond in place of `if`",
    "Function (asnumpy|asscalar|wait_to_read)": "a Symbol has no values, so keep the result as an array",
    "Function detach": "write F.stop_gradient",
    "Function copy": "write F.identity",
    "integer index|^IndexError|index < nreturn|too many values to unpack|not enough values to unpack": (
        "indexing a Symbol picks one of its outputs, so slice an array with F.slice_axis or F.split"
    ),
    "Invalid Parameter format for reverse": "give reshape its shape as one tuple",
}
_NO_SHAPE = "a Symbol has no shape or values, so use operators in their place, such as reshape((0, -1))"


def fails_when_traced(finding: Finding, failure: Failure, what: str) -> Finding:
    suggestion = next((text for error, text in _SUGGESTIONS.items() if re.search(error, failure.message)), _NO_SHAPE)
    message = f"The model's Python fails when it is traced: {what}"
    return finding.but(cause="tracing", message=message, suggestion=suggestion)


def graph_is_invalid(finding: Finding, what: str) -> Finding:
    message = (
        "The model's Python means something else when it is given Symbols. Its graph fails even when it is run one "
        f"operator at a time: {what}"
    )
    suggestion = (
        "look before that line for indexing, len() or a loop over an array, which on a Symbol count its outputs"
    )
    return finding.but(cause="tracing", message=message, suggestion=suggestion)


def does_not_broadcast(finding: Finding, operators: tuple[Operator, ...]) -> Finding:
    names = listing([wording.operator(each.name, each.site) for each in operators], 4)
    message = f"The operands of {names} differ in shape. Between NDArrays they are broadcast, and between Symbols not."
    first = operators[0]
    return finding.but(
        cause="tracing",
        message=message,
        operator=first.name,
        layer=first.site.layer,
        source=first.site.source,
        suggestion=broadcasting_forms(operators),
    )


def broadcasting_forms(operators: tuple[Operator, ...]) -> str:
    places = (f"F.{BROADCASTING_FORMS[each.name]} at {each.site.source or each.site.layer}" for each in operators)
    return f"write {listing(dict.fromkeys(places))}"


def first_call_raises(failure: Failure, cured_by_a_call: bool) -> Finding:
    message = (
        "As written, initialize(), hybridize() and a first call raise, although the model runs here, where every "
        f"shape is known beforehand: {failure.message.rstrip('.')}."
    )
    cure = "call the network once on a batch before hybridize()"
    return Finding(
        cause="tracing",
        phase="build",
        message=message,
        source=failure.source,
        detail=failure.detail,
        tested=[cure] if cured_by_a_call else [],
        failed=[] if cured_by_a_call else [cure],
        suggestion="give every layer its input size, as with in_units, and remove any layer that is never called",
    )
