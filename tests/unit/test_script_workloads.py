"""A script as a workload: its keys and flags, and its verdict."""

import tomllib

import pytest
import tomli_w

import bench
from bench.errors import UserError
from bench.execution import manifest_of
from bench.protocol.evidence import Failure
from bench.store.folder import Folder
from bench.store.records import MatchRecord, Slot
from bench.suite.load import load_suite
from bench.worker.core.scripts import last_lines
from tests.support.helpers import made_run, matchbench


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src").mkdir()
    (tmp_path / "src/train.py").write_text("import helper\n")
    (tmp_path / "src/helper.py").write_text("RATE = 1\n")
    return tmp_path / "src/train.py"


def test_what_follows_two_dashes_is_the_scripts(script):
    done = matchbench("run", "--script", "src/train.py", "--steps", "7", "--dry-run", "--", "--steps", "9", "a b", "--")
    assert f"script    {script} --steps 9 'a b' --\n  folder    {script.parent}\n  training  7 steps" in done.stdout
    assert "as-written, imperative, hybridized, static, symbolic, amp" in done.stdout


def test_two_dashes_may_still_come_before_a_suite(script):
    script.with_name("suite.toml").write_text('model = "mlp"')
    assert matchbench("run", "--dry-run", "--", "src/suite.toml").returncode == 0


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"script": "src/train.py", "lr": 0.1}, "--lr: a script decides that for itself. Pass the script's own flags"),
        ({"script": "src/train.py", "epochs": 2}, "--epochs: a script decides that for itself. Give `steps`."),
        ({"script": "src/trian.py"}, "Did you mean 'train.py'?"),
        ({"model": "mlp", "args": ["-x"]}, "the arguments after --: it is for a training script"),
        ({"model": "mlp", "variants": ["as-written"]}, "--variants: as-written is for a training script"),
    ],
)
def test_flags_that_do_not_fit(script, flags, said):
    with pytest.raises(UserError) as raised:
        load_suite(None, flags)
    assert said in str(raised.value)


def test_it_runs_in_the_current_folder_if_its_paths_are_from_there(script, tmp_path):
    (tmp_path / "rows").mkdir()

    def folder(*args):
        return load_suite(None, {"script": "src/train.py", "args": args}).entries[0].workload.spec().script.folder

    assert (folder("--data", "other"), folder("--data=rows")) == (str(script.parent), str(tmp_path))


def test_scripts_and_models_share_a_suite_and_it_reads_back_the_same(script):
    workloads = [{"script": str(script), "sweep": {"args": ["--lr 1", ["--lr", 0.5]]}}, {"model": "mlp"}]
    suite = load_suite({"batch_size": 8, "workload": workloads})
    assert [entry.workload.args for entry in suite.entries] == [("--lr", "1"), ("--lr", "0.5"), None]
    again = load_suite(tomllib.loads(tomli_w.dumps(suite.resolved())))
    assert [entry.workload for entry in again.entries] == [entry.workload for entry in suite.entries]


def test_the_fingerprint_follows_the_arguments_and_the_imports(script):
    def fingerprint(*args):
        return manifest_of(load_suite({"script": str(script), "args": args})).workloads[0].fingerprint

    first, with_arguments = fingerprint(), fingerprint("-v")
    script.with_name("helper.py").write_text("RATE = 2\n")
    assert len({first, with_arguments, fingerprint()}) == 3


def verdict(script, tmp_path, runs, unmatched=None):
    suite = load_suite({"script": str(script), "variants": list(runs), "seeds": 2, "confirm": False})
    folder = Folder(tmp_path / "result")
    folder.create(manifest_of(suite), "")
    for seed in range(2):
        made = [made_run(name, **fields) for name, fields in runs.items()]
        folder.save(MatchRecord(workload="train", seed=seed, runs=made, slots=[Slot()], unmatched=unmatched))
    return bench.load(folder.path).verdicts["train"]


AS_WRITTEN = {"seconds": 0.02, "agreement": "baseline", "script_lines": [], "data_wait": 0.75}
HYBRIDIZED = {"seconds": 0.01, "script_lines": ["net.hybridize()"], "data_wait": 6 / 7}


def test_the_verdict_names_a_slow_loader_and_ends_with_the_lines(script, tmp_path):
    found = verdict(script, tmp_path, {"as-written": AS_WRITTEN, "hybridized": HYBRIDIZED})
    assert found.sentence.startswith("The loader is the limit: 86% of each step is spent waiting for data")
    assert found.sentence.endswith("Get hybridized with these lines:")
    assert found.script_lines == ("net.hybridize()",)


def test_runs_that_could_not_be_matched_are_said_to_be(script, tmp_path):
    runs = {"as-written": AS_WRITTEN, "hybridized": HYBRIDIZED}
    found = verdict(script, tmp_path, runs, unmatched="a and b were given different batches at step 3")
    assert "could not be matched in 2 of 2 seeds: a and b were given different batches at step 3." in found.sentence


def test_a_scripts_last_lines_are_what_a_terminal_would_show():
    printed = "\x1b[32mLoading\x1b[0m\r\n  0%|    |\r 50%|##  |\r100%|####|\x1b[K\r\nNo rows\n"
    assert last_lines.added(Failure("error", ""), printed).last_lines == ("Loading", "100%|####|", "No rows")
