"""Writes a Program as a script that needs only MXNet and NumPy, and runs that very text to see what it does."""

from __future__ import annotations

import ast
import base64
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import mxnet as mx
import numpy as np

from bench.protocol.node import Breadcrumb
from bench.protocol.program import Operand, Program
from bench.protocol.requests import TryProgram
from bench.text import listing
from bench.worker.mxnet import old_numpy, switches
from bench.worker.mxnet.graphs import rules
from bench.worker.mxnet.graphs.operators import Call

_NAMESPACES = ("contrib", "linalg", "image")
_MOST_VALUES_SPELT_OUT, _LINE_WIDTH = 24, 118
_TITLES = {
    "wrong_gradient": "gives a wrong gradient for",
    "wrong_output": "gives a wrong output for",
    "error": "raises an error on",
    "crash": "crashes on",
    "non_finite": "gives NaN or Inf from finite operands, in the result or the gradient of",
}
_MODES = {
    "imperative": "",
    "hybridized": " in a hybridized block",
    "static": " in a block hybridized with static_alloc",
    "symbolic": " in a bound Symbol",
}

_RUN = """
def handed(y):  # The gradient that comes back to an output.
    return mx.nd.array(np.random.RandomState(1).uniform(0.5, 1.5, y.shape), dtype=y.dtype)

def run(as_graph, dtype):
    arrays = [mx.nd.array(x, dtype=dtype if x.dtype == np.float64 else x.dtype) for x in OPERANDS]
    for index in WITH_GRADIENT:
        arrays[index].attach_grad()
    gradients = [arrays[index].grad for index in WITH_GRADIENT]  # Taken beforehand, as a Parameter takes its own.
"""
_RUN_IN_GLUON = """\
    block = mx.gluon.nn.HybridLambda(net)
    block.hybridize(as_graph{static})
    with mx.autograd.{scope}():
        outputs = list(block(*arrays))
        loss = sum((y * handed(y)).sum().astype(dtype) for y in outputs)
"""
_RUN_A_SYMBOL = """\
    if as_graph:
        named = {{f"x{{index}}": array for index, array in enumerate(arrays)}}
        symbol = mx.sym.Group(net(mx.sym, *map(mx.sym.var, named)))
        wanted = {{name: array.grad for name, array in named.items() if array.grad is not None}}
        statistics = [named[name] for name in symbol.list_auxiliary_states()]
        executor = symbol.bind(mx.current_context(), named, wanted, aux_states=statistics)
        outputs = executor.forward(is_train={training})
    else:
        with mx.autograd.{scope}():
            outputs = net(mx.nd, *arrays)
            loss = sum((y * handed(y)).sum().astype(dtype) for y in outputs)
"""
_RESULTS = {"wrong_gradient": "gradients", "wrong_output": "outputs"}
_COMPARE = """
def fault_stands():
    pairs = list(zip(run(False, "{reference}"), run({traced}, "float32")))
    wrong = [(a, b) for a, b in pairs if np.isfinite(a).all() and not abs(a - b).max() <= 0.01 * abs(a).max() + 1e-4]
    for expected, got in wrong:
        print("one operator at a time, in {reference}:", expected, "but got:", got, sep="\\n")
    return bool(wrong)
"""
_LOOK_FOR_NAN = """
def fault_stands():
    results = run(False, "float32")
    print("results, and then gradients:", *results, sep="\\n")
    return not all(np.isfinite(each).all() for each in results)
"""
_JUST_RUN = """
def fault_stands():
    for _ in range(3):
        run({traced}, "float32")
    return False
"""
_MAIN = """
if __name__ == "__main__":
    sys.exit(int(fault_stands()))
"""
_MAIN_FOR_A_CRASH = """
if __name__ == "__main__":  # The work is done in a second process, so that a crash too ends in a status of 1.
    sys.exit(fault_stands() if sys.argv[1:] else int(subprocess.call([sys.executable, __file__, "work"]) != 0))
"""


def spelling(operator: str) -> str | None:
    """How a script calls it through `F`."""
    if operator.startswith("_np"):
        return None
    space = next((name for name in _NAMESPACES if operator.startswith(f"_{name}_")), None)
    path = [space, operator[len(space) + 2 :]] if space else ["_internal"] * operator.startswith("_") + [operator]
    module = getattr(mx.sym, path[0]) if len(path) > 1 else mx.sym
    return ".".join(["F", *path]) if hasattr(module, path[-1]) else None


def can_write(call: Call) -> bool:
    """A script cannot make a call that takes the user's Python, that draws, or that writes into an array.

    A constant is left out too, and so becomes an operand.
    """
    if call.op == "_cond" or (call.op == "Reshape" and call.run):
        return True
    needs_more = call.run or call.out is not None or call.op == "Custom" or rules.is_random(call)
    return bool(call.inputs and spelling(call.op) and not needs_more)


def template_for(call: Call) -> str | None:
    return _branches(call.run.args[0]) if call.op == "_cond" else None  # type: ignore[union-attr]


def _branches(node: dict[str, Any]) -> str:
    """A `cond`, with its test and each of its branches as one expression."""

    def expression(graph: dict[str, Any], places: str) -> str:
        operands = iter(ast.literal_eval(places))
        written: list[str] = []
        for each in graph["nodes"]:
            inputs = [written[edge[0]] + (f"[{edge[1]}]" if edge[1] else "") for edge in each["inputs"]]
            settings = {key: value for key, value in each.get("attrs", {}).items() if not key.startswith("__")}
            written.append(f"{{{next(operands)}}}" if each["op"] == "null" else called(each["op"], inputs, settings))
        heads = [written[head[0]] for head in graph["heads"]]
        return heads[0] if len(heads) == 1 else f"[{', '.join(heads)}]"

    places = (node["attrs"][f"{part}_input_locs"] for part in ("cond", "then", "else"))
    test, then, otherwise = map(expression, node["subgraphs"], places)
    indent = "\n" + " " * 8
    return f"F.contrib.cond({indent}{test},{indent}lambda: {then},{indent}lambda: {otherwise})"


def try_program(request: TryProgram, breadcrumb: Breadcrumb) -> str | None:
    program, text = request.program, write(request.program)
    if not request.run:
        return text
    names: dict[str, Any] = {"__name__": "reproducer", "print": lambda *_, **__: None}
    breadcrumb.leave(None, "build")
    exec(text, names)
    if program.symptom == "error":
        # An error proves nothing if the cuts have left operators that do not fit together.
        for output in names["net"](mx.nd, *map(mx.nd.array, names["OPERANDS"])):
            output.wait_to_read()
    breadcrumb.leave(None, "forward")
    with np.errstate(all="ignore"):
        return text if names["fault_stands"]() else None


def write(program: Program) -> str:
    variant, is_crash = program.variant, program.symptom == "crash"
    env = {name: value for name, value in variant.env.items() if name.startswith(switches.PREFIXES)}
    modules = ["os"] * bool(env) + ["subprocess"] * is_crash + ["sys"]
    if any(_is_packed(operand) for operand in program.operands):
        modules = ["base64", *modules, "zlib"]
    with_gradient = [index for index, operand in enumerate(program.operands) if operand.wants_gradient]
    lines = [
        *_docstring(program),
        f"import {', '.join(modules)}",
        *(f"os.environ[{name!r}] = {value!r}" for name, value in env.items()),
        *old_numpy.lines(),
        "import mxnet as mx",
        "import numpy as np",
        "",
        *(["mx.test_utils.set_default_context(mx.gpu())"] if program.device.kind == "gpu" else []),
        "rng = np.random.RandomState(0)",
        *_operands(program),
        f"WITH_GRADIENT = {with_gradient}",
        "",
        *_net(program),
    ]
    check = {"non_finite": _LOOK_FOR_NAN, "error": _JUST_RUN, "crash": _JUST_RUN}.get(program.symptom, _COMPARE)
    return "".join(
        [
            "\n".join(lines) + "\n",
            _run(program, bool(with_gradient)),
            check.format(reference=program.reference_dtype, traced=variant.traced),
            _MAIN_FOR_A_CRASH if is_crash else _MAIN,
        ]
    )


def _docstring(program: Program) -> list[str]:
    names = listing(dict.fromkeys(call.operator.name for call in program.calls), 6)
    title = f"MXNet {mx.__version__} {_TITLES[program.symptom]} {names}{_MODES[program.variant.mode]}."
    data = "It holds none of the model's data or weights."
    if any(map(_is_users, program.operands)):
        data = "The fault needs some values from the model's data or weights, so OPERANDS holds those."
    return [f'"""{title}', "", f"This exits with 1 while the fault stands. {data}", '"""']


def _is_users(operand: Operand) -> bool:
    return operand.filling == "recorded" and np.unique(operand.array).tolist() not in ([0], [1], [-1])


def _is_packed(operand: Operand) -> bool:
    return _is_users(operand) and operand.array.size > _MOST_VALUES_SPELT_OUT


def _operands(program: Program) -> list[str]:
    """As many to a line as fit."""
    lines = ["OPERANDS = ["]
    for text in map(_made, program.operands):
        if len(lines[-1]) + len(text) > _LINE_WIDTH and not lines[-1].endswith("["):
            lines[-1:] = [lines[-1].rstrip(), " " * len("OPERANDS = [")]
        lines[-1] += f"{text}, "
    return [*lines[:-1], f"{lines[-1].rstrip(', ')}]"]


def _made(operand: Operand) -> str:
    """An expression for it. What is float32 in the step is float64 here, and is cast when it is used."""
    array, shape = operand.array, operand.array.shape
    if _is_packed(operand):
        packed = base64.b64encode(zlib.compress(array.tobytes())).decode()
        unpacked = f'np.frombuffer(zlib.decompress(base64.b64decode("{packed}")), "{array.dtype}").reshape({shape})'
        return unpacked + (".astype(float)" if array.dtype == np.float32 else "")
    made = {
        "normal": f"rng.standard_normal({shape})",
        "positive": f"rng.uniform(0.5, 1.5, {shape})",
        "indices": f"np.floor(rng.uniform(0, {np.nan_to_num(array).max(initial=0) + 1:.0f}, {shape}))",
        "ones": f"np.ones({shape})",
        "recorded": f"np.array({array.astype(float).tolist()})"
        if _is_users(operand)
        else f"np.full({shape}, {float(array.flat[0])})",
    }[operand.filling]
    return made if array.dtype == np.float32 else f'{made}.astype("{array.dtype}")'


def _net(program: Program) -> Iterator[str]:
    names = {operand.number: f"x{index}" for index, operand in enumerate(program.operands)}
    yield f"def net(F, {', '.join(names.values())}):"
    for index, call in enumerate(program.calls):
        operands = [names[number] for number in call.inputs]
        written = call.template and call.template.format(*operands)
        several = len(call.outputs) > 1
        names.update({number: f"y{index}[{n}]" if several else f"y{index}" for n, number in enumerate(call.outputs)})
        yield f"    y{index} = {written or called(call.operator.name, operands, call.settings)}"
    yield f"    return [{', '.join(names[number] for number in program.results)}]"


def called(operator: str, operands: Sequence[str], settings: Mapping[str, str]) -> str:
    named = [f"{key}={_literal(value)}" for key, value in settings.items() if key != "num_args"]
    return f"{spelling(operator)}({', '.join([*operands, *named])})"


def _literal(text: str) -> str:
    try:
        return repr(ast.literal_eval(text))
    except (ValueError, SyntaxError):
        return repr(text)


def _run(program: Program, has_gradients: bool) -> str:
    mode, training = program.variant.mode, program.training
    static = ", static_alloc=True, static_shape=True" if mode == "static" else ""
    forward, scope = _RUN_A_SYMBOL if mode == "symbolic" else _RUN_IN_GLUON, "record" if training else "predict_mode"
    text = _RUN + forward.format(static=static, training=training, scope=scope)
    if has_gradients:
        in_executor = "executor.backward(list(map(handed, outputs))) if as_graph else " if mode == "symbolic" else ""
        text += f"    {in_executor}loss.backward()\n"
    results = _RESULTS.get(program.symptom, "outputs + gradients")
    return f"{text}    return [array.asnumpy() for array in {results}]\n"
