"""Whether a prediction's latency is the one that a bare loop of calls sees."""

import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import bench
from jobs.selfcheck import runners
from jobs.selfcheck.figure import Figure

_MODELS = Path(__file__).with_name("served_convnet.py")
_VARIANTS = ("imperative", "hybridized", "onnx")
_STALL_MS = 20
_ROUNDS = 20


def against_a_bare_loop(scratch: Path) -> Iterator[Figure]:
    """The bare loop runs between the rounds, in a fresh process each time."""
    bare: dict[str, list[float]] = {name: [] for name in _VARIANTS}

    def after_a_round(so_far: bench.Result) -> None:
        (loader,) = so_far.path.glob("exports/*-onnx/load.py")
        for name, calls in bare.items():
            command = [sys.executable, _MODELS, loader if name == "onnx" else name]
            calls += json.loads(runners.output(command, runners.plain_env()))

    keys = {"model": str(_MODELS), "predict": True, "batch_size": 1, "variants": list(_VARIANTS), "seeds": _ROUNDS}
    for variant in runners.matchbench(keys, scratch, after_a_round)[0].workloads[0].variants:
        ours, theirs = variant.latencies_ms[50], statistics.median(bare[variant.name])
        yield Figure(f"{variant.name}: the bare loop's median latency", theirs, "{:.3f} ms")
        yield Figure(f"{variant.name}: matchbench's against that", ours / theirs, "{:.3f}", at_least=0.95, at_most=1.05)


def planted_stall(scratch: Path) -> Iterator[Figure]:
    variants = {
        name: {"mode": "imperative", "env": {"STALL_MS": ms}} for name, ms in (("even", 0), ("stalls", _STALL_MS))
    }
    keys = {"model": str(_MODELS), "predict": True, "batch_size": 1, "variants": list(variants), "variant": variants}
    found = runners.matchbench(keys, scratch)[0].workloads[0].variants
    even, stalls = (each.latencies_ms for each in found)
    added = (stalls[99] - even[50]) / _STALL_MS
    yield Figure("The share of a stall in 2% of the calls that the 99th percentile shows", added, at_least=0.9)
    yield Figure("The median with those stalls, against that without", stalls[50] / even[50], "{:.3f}", at_most=1.05)
