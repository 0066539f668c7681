"""What a release has promised. Nothing in tests/released is ever changed, only added to."""

import json
import shutil
import tomllib

import pandas as pd
import pytest
import typer

import bench
from bench.causes import Cause
from bench.cli import gate
from bench.cli.main import app
from bench.execution import manifest_of
from bench.report.words.verdict import Verdict
from bench.suite.load import load_suite
from bench.suite.plan import Settings
from bench.suite.source import Source
from bench.suite.variant import BUILT_IN, Variant
from bench.suite.workload import Workload
from tests.support.helpers import ROOT, matchbench

RELEASED = ROOT / "tests" / "released"
PROMISED = {file.stem: tomllib.loads(file.read_text()) for file in RELEASED.glob("interface*.toml")}
RESULTS = sorted(RELEASED.glob("format-*"))
# Their wording may improve, and a command names the folder.
PROSE = ["message", "remedy", "note", "command"]
# Earlier releases estimated these apart from the speed-up, so that they disagreed with it. They are close to today's.
CORRECTED = ["throughput", "ms_per_step", "share"]
CORRECTED_BOUNDS = ["throughput_low", "throughput_high"]


def interface():
    top = typer.main.get_command(app)
    commands = {"matchbench": top, **top.commands}
    flags = {
        name: [flag for p in command.params for flag in (*p.opts, *p.secondary_opts) if flag.startswith("--")]
        for name, command in commands.items()
    }
    keys = {model.__name__.lower(): list(model.model_fields) for model in (Settings, Workload, Variant, Source)}
    names = {"variants": list(BUILT_IN), "python": bench.__all__, "causes": list(Cause), "result": dir(bench.Result)}
    names |= {"verdict": [*Verdict.__annotations__, *dir(Verdict)], "gates": list(gate.CONDITIONS)}
    return {"flags": flags, "keys": keys, "names": names}


@pytest.mark.parametrize("release", PROMISED)
def test_released_names_remain(release):
    now = interface()
    for kind, groups in PROMISED[release].items():
        for group, names in groups.items():
            assert set(names) <= set(now[kind][group]), (kind, group)


def holds(now, then):
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.fixture(params=RESULTS, ids=lambda path: path.name)
def released(request, tmp_path):
    return request.param, shutil.copytree(request.param, tmp_path / "results" / "old")


def test_a_released_result_opens_whole(released):
    original, copy = released
    stored = bench.load(copy).stored
    assert not stored.damaged
    assert not stored.missing
    matches = (*stored.all_matches, *stored.alone)
    records = {(each.workload, each.seed, bool(each.alone)): json.loads(each.model_dump_json()) for each in matches}
    files = [json.loads(file.read_text()) for file in (original / "matches").iterdir()]
    assert len(files) == len(records) > 0
    assert all(holds(records[then["workload"], then["seed"], bool(then.get("alone"))], then) for then in files)


def test_a_released_suite_is_still_the_same_training(released):
    """Or `resume` would refuse the result, and `compare` would pass over its workloads. A new key defaults to None."""
    then, now = bench.load(released[1]).stored.manifest, manifest_of(load_suite(released[1] / "suite.toml"))
    assert [(w.name, w.variants, w.fingerprint) for w in now.workloads] == [
        (w.name, w.variants, w.fingerprint) for w in then.workloads
    ]


def test_a_released_result_gives_the_same_tables(released):
    original, copy = released
    assert matchbench("report", copy).returncode == 0
    for name in [file.name for file in original.glob("*.csv")]:
        then, now = pd.read_csv(original / name), pd.read_csv(copy / name)
        assert set(then) <= set(now)
        figures = [column for column in then if column not in (*PROSE, *CORRECTED, *CORRECTED_BOUNDS)]
        pd.testing.assert_frame_equal(now[figures], then[figures])
        corrected = [column for column in then if column in CORRECTED]
        pd.testing.assert_frame_equal(now[corrected], then[corrected], rtol=0.07)
    summary = pd.read_csv(copy / "summary.csv").dropna(subset="speedup")
    first = summary.groupby("workload").throughput.transform("first")
    assert list(summary.throughput / first) == pytest.approx(list(summary.speedup))
    assert summary.throughput.between(summary.throughput_low, summary.throughput_high).all()


def test_a_released_result_can_be_compared_and_charted(released):
    original, copy = released
    assert matchbench("compare", original, copy).returncode == 0
    assert matchbench("history", copy.parent).returncode == 0
    assert len(pd.read_csv(copy.parent / "history.csv")) == len(pd.read_csv(original / "summary.csv"))
