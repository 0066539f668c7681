"""MXNet is imported in a quicker way than usual, and must then be the same MXNet."""

import subprocess
import sys

PROGRAM = """
import contextlib, inspect, sys
from bench.worker.mxnet import importing, old_numpy
old_numpy.restore_names()
with importing.quickly() if sys.argv[1] == "quickly" else contextlib.nullcontext():
    import mxnet as mx
for module in (mx.nd, mx.sym, mx.nd.contrib, mx.sym.contrib, mx.npx):
    for name, function in inspect.getmembers(module, inspect.isfunction):
        print(name, inspect.signature(function))
x, out, relu = mx.nd.array([[1, -2], [-3, 4]]), mx.nd.zeros((2, 2)), mx.nd.relu
first_code = relu.__code__
for _ in range(2):
    print(relu(x, out=out) is out, out, mx.nd.concat(x, x, dim=0), mx.nd.clip(x, 0, a_max=2))
    print(mx.npx.relu(x.as_np_ndarray()))
    print(mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=2, name="a", lr_mult=3).tojson())
    try:
        mx.nd.softmax([1])
    except AssertionError as error:
        print(error)
print(relu.__module__, relu.__code__.co_code, relu.__doc__)
print(first_code is relu.__code__)
"""


def test_operators_that_are_compiled_on_first_use_are_the_usual_ones():
    quick, usual = (
        subprocess.check_output([sys.executable, "-c", PROGRAM, way], text=True).splitlines()
        for way in ("quickly", "usual")
    )
    assert quick[:-1] == usual[:-1]
    assert (quick[-1], usual[-1]) == ("False", "True")
