"""Made-up results that show what a report can hold. Each function writes one in `path`, and returns that."""

import math
import random

from bench.store.records import Finding, ProfileRow, Slot, TraceEvent
from tests.support.helpers import made_result, made_run

SECONDS = {"imperative": 0.02, "hybridized": 0.016, "static": 0.0125, "symbolic": 0.01, "amp": 0.04}
REPRODUCER = 'import sys\nprint("</pre><b>")\nsys.exit(1)\n'
FALLING = [2 * 0.98**step for step in range(200)]
DIVERGING = {"status": "nonfinite", "first_bad_step": 4, "losses": [2, 1e9, 1e25, 3e38, math.inf, math.nan]}


def usual_run(name, seed=0, **fields):
    """Each variant is a little noisy, and `amp` is emulated."""
    usual = {
        "seconds": SECONDS.get(name, 0.01),
        "agreement": "baseline" if name == "imperative" else "identical",
        "emulated": name == "amp",
        "losses": FALLING,
        "setup_seconds": 0.1,
        "peak_memory_mb": 300,
    }
    return made_run(name, noise=0.0002, rng=random.Random(f"{name}{seed}"), **usual | fields)


def _profile(name):
    rows = [ProfileRow("Convolution", "conv0", "forward", 6), ProfileRow("sgd_update", None, "update", 1)]
    return {"profile": rows, "trace": [TraceEvent("Convolution", "conv0", "forward", 0, 6000)]} if name != "amp" else {}


def varied(path):
    """A sound workload, one with wrong variants, one with a health finding, one with a metric's, and a sweep."""

    def runs(plan):
        workload, seed = plan.key

        def fields(name):
            if workload == "faulty" and name in ("static", "symbolic"):
                return {"agreement": "differs"}
            if workload == "edge[learning_rate=9]":
                return DIVERGING
            return _profile(name) if workload == "plain" else {}

        return [usual_run(name, seed, **fields(name)) for name in SECONDS]

    def findings(plan):
        wrong = {"cause": "wrong_gradient", "message": "`LeakyReLU` is off.", "wrong": True, "reproducer": REPRODUCER}
        return {
            "faulty": [Finding(variant=name, **wrong) for name in ("static", "symbolic")],
            "dead": [Finding(variant="imperative", cause="dead_units", layer="dense1", message="All are at 0.")],
            "scored": [Finding(variant="hybridized", cause="metric", message="The perplexity is NaN.")],
            "edge[learning_rate=9]": [
                Finding(variant=name, cause="divergence", onset_step=1, message="The loss grew.") for name in SECONDS
            ],
        }.get(plan.key[0], [])

    workloads = [{"name": name} for name in ("plain", "faulty", "dead", "scored")]
    workloads.append({"name": "edge", "sweep": {"optimizer.learning_rate": [0.1, 9]}})
    return made_result(path, runs, findings, seeds=3, workload=workloads)


def batch_sweep(path):
    """A step takes 10 ms at any batch size, until memory runs out at 512."""

    def runs(plan):
        size = plan.workload.batch_size
        if size == 512:
            return [made_run("static", status="out_of_memory", turns=0, losses=[])]
        return [usual_run("static", plan.key[1], seconds=0.01, batch_size=size, peak_memory_mb=2 + 125 * size)]

    return made_result(path, runs, variants=["static"], seeds=3, sweep={"batch_size": [8, 32, 128, 512]})


def untimed(path):
    """As `matchbench check` leaves it."""
    names = ["imperative", "static", "amp"]
    return made_result(path, lambda plan: [usual_run(name, turns=0) for name in names], variants=names, seeds=1)


def starved_script(path):
    """A script that spends most of each step waiting for its loader."""
    (script := path.with_name("train.py")).write_text("import mxnet\n")

    def runs(plan):
        return [
            usual_run("as-written", plan.key[1], seconds=0.02, agreement="baseline", data_wait=0.6, script_lines=[]),
            usual_run("static", plan.key[1], seconds=0.01, data_wait=0.75, script_lines=["net.hybridize()  # <b>```"]),
        ]

    return made_result(path, runs, script=str(script), variants=["as-written", "static"], seeds=3)


def port(path):
    (file := path.with_name("net_torch.py")).write_text(
        "import torch\n\ndef model():\n    return torch.nn.Linear(2, 2)\n"
    )

    def runs(plan):
        ported = usual_run("torch", plan.key[1], agreement="differs", versions={"torch": "2.13.0"})
        return [usual_run("imperative", plan.key[1]), ported]

    finding = Finding(variant="torch", cause="different_model", message="Its epsilon differs.", wrong=True)
    keys = {"variants": ["imperative", "torch"], "variant": {"torch": {"model": str(file), "mode": "imperative"}}}
    return made_result(path, runs, lambda plan: [finding], seeds=3, **keys)


def horovod(path):
    seconds = {"hybridized": 0.016, "two": 0.01, "four": 0.008}

    def runs(plan):
        return [usual_run(name, plan.key[1], seconds=seconds[name]) for name in seconds]

    return made_result(path, runs, variants=list(seconds), variant={"two": {"workers": 2}, "four": {"workers": 4}})


def on_a_gpu(path):
    """Records such as a GPU would leave."""
    seconds = {"imperative": 0.02, "hybridized": 0.016, "amp": 0.008}

    def runs(plan):
        fields = {"emulated": False, "peak_device_mb": 1500}
        return [usual_run(name, plan.key[1], seconds=seconds[name], **fields) for name in seconds]

    slot = Slot(kind="gpu", name="Made-up card", node="node7", gpu="0", driver="535.1", gpu_settings={"TF32": "on"})
    return made_result(path, runs, slot=lambda plan: slot, variants=list(seconds))


def many(path, number=200):
    """Only the last workload has a finding."""

    def runs(plan):
        return [usual_run(name, plan.key[1], losses=FALLING[::10]) for name in ("imperative", "static")]

    def findings(plan):
        finding = Finding(variant="static", cause="wrong_output", message="It is off.", wrong=True)
        return [finding] if plan.key[0] == f"net{number}" else []

    workloads = [{"name": f"net{index + 1}"} for index in range(number)]
    return made_result(path, runs, findings, variants=["imperative", "static"], seeds=2, workload=workloads)
