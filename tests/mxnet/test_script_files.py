"""What a match does about the files and the connections of the code that it runs."""

import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from bench.errors import Unfinished
from bench.match.processes.host import LocalHost
from bench.protocol.hello import Interpreter
from bench.protocol.node import NodePaths
from bench.protocol.spec import Device
from bench.store.records import Slot
from tests.support import restricted
from tests.support.guarded import everything_about
from tests.support.helpers import COMMAND, matchbench, rows, statuses
from tests.support.scripts import LOOP, NET, SETUP, TWO_MODES, are_matched

BRIEF = {"variants": ["as-written"], "steps": 3, "audit": False}
NETWORK = "def model():\n    return nn.Dense(3)\n"


@pytest.fixture
def unguarded(host, monkeypatch):
    monkeypatch.setattr(host, "facts", replace(host.facts, why_no_guard="It is too old"))


def test_every_run_starts_from_the_same_files(play, script_file, tmp_path):
    resuming = f"""
    import os
    CHECKPOINT = {str(tmp_path / "last.params")!r}
    if os.path.exists(CHECKPOINT):
        raise SystemExit("it resumed")
    after_epoch = lambda: net.save_parameters(CHECKPOINT)
    """
    record = play(script=script_file(resuming, NET, SETUP, LOOP), variants=TWO_MODES)
    assert statuses(record) == {"imperative": "ok", "hybridized": "ok"}
    assert are_matched(record)
    assert os.listdir(tmp_path) == ["project"]


def test_a_loaders_workers_leave_nothing_in_shared_memory(play, script_file):
    loader = "loader = gluon.data.DataLoader(gluon.data.ArrayDataset(X, y), 16, num_workers=2)"
    check = (
        "import os\nassert os.path.realpath(f'/proc/self/fd/{os.open(\"/dev/shm/own\", os.O_CREAT)}') != '/dev/shm/own'"
    )
    record = play(script=script_file(loader, check, NET, SETUP, LOOP), variants=TWO_MODES, steps=100, audit=False)
    assert [len(run.losses) for run in record.runs] == [100, 100]
    assert are_matched(record)
    assert not os.path.exists("/dev/shm/own")


def test_only_the_places_in_writes_are_real(play, script_file, tmp_path):
    source = (
        "import os\nos.makedirs('cache', exist_ok=True)\nfor name in ('cache/a', 'b'): open(name, 'w').write('new')"
    )
    project = Path(script_file(source, NET, SETUP, LOOP)).parent
    play(script=str(project / "train.py"), writes=str(project / "cache"), **BRIEF)
    assert sorted(str(path.relative_to(project)) for path in project.rglob("*")) == ["cache", "cache/a", "train.py"]


def test_a_model_file_is_guarded_too(play, model_file, tmp_path):
    path = model_file(f"np.save('cache.npy', [1])\nassert np.load('cache.npy') == [1]\n{NETWORK}")
    assert statuses(play(model=path, variants=["imperative"])) == {"imperative": "ok"}
    assert os.listdir(tmp_path) == ["net.py"]


def test_a_download_into_mxnets_cache_stays_and_is_made_once(play_with_log, script_file, host, tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    usual = host.back_end
    monkeypatch.setattr(host, "back_end", lambda interpreter: usual(interpreter).but(download_cache=str(cache)))
    source = f"""
    import os
    os.makedirs("{cache}/models", exist_ok=True)
    if not os.path.exists("{cache}/models/zoo.params"):
        print("DOWNLOADING")
        open("{cache}/models/zoo.params", "w").write("weights")
    after_epoch = lambda: net.save_parameters("{cache}/models/checkpoint.params")
    """
    outcome = play_with_log(script=script_file(source, NET, SETUP, LOOP), variants=TWO_MODES, audit=False)
    assert outcome.log.count("DOWNLOADING") == 1
    assert os.listdir(cache / "models") == ["zoo.params"]


def test_the_back_end_names_mxnets_cache(host):
    assert host.back_end(Interpreter()).download_cache == os.environ.get("MXNET_HOME", str(Path.home() / ".mxnet"))


def test_a_refused_write_is_named_and_is_no_finding(play, script_file, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    record = play(script=script_file(f"import os\nos.system('echo > {pipe}')", NET, SETUP, LOOP), **BRIEF)
    assert not record.findings
    assert [note for note in record.notes if f"matchbench refused the run's use of {pipe}," in note]
    with pytest.raises(Unfinished, match=f"matchbench refused the run's use of {pipe},"):
        play(script=script_file(f"after_epoch = lambda: open('{pipe}', 'w')", NET, SETUP, LOOP), variants=TWO_MODES)


def test_without_a_guard_a_script_waits_for_leave_and_a_model_file_gets_a_note(
    play, script_file, model_file, tmp_path, unguarded
):
    script = script_file("open('written', 'w').close()", NET, SETUP, LOOP)
    before = everything_about(tmp_path)
    for writes in (None, [str(tmp_path)]):
        with pytest.raises(Unfinished, match=r"(?s)It is too old.*--writes /"):
            play(script=script, **BRIEF | ({"writes": writes} if writes else {}))
    assert everything_about(tmp_path) == before
    assert statuses(play(script=script, writes="/", **BRIEF)) == {"as-written": "ok"}
    assert (tmp_path / "project" / "written").exists()
    assert [note for note in play(model=model_file(NETWORK), variants=["imperative"]).notes if "cannot protect" in note]


def test_doctor_says_when_files_cannot_be_protected():
    command = [sys.executable, restricted.__file__, "seccomp", str(os.getuid()), "--", COMMAND, "doctor"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "cannot protect your files, so runs a script only with --writes /" in printed
    assert "seccomp: Function not implemented" in printed


def test_trackers_are_off_unless_a_variant_says_otherwise_and_a_connection_is_named(play_with_log, script_file):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        source = f"""
        import os, socket
        print("WANDB", os.environ["WANDB_MODE"])
        socket.create_connection(("127.0.0.1", {port})).close()
        """
        variant = {"tracked": {"mode": "hybridized", "env": {"WANDB_MODE": "offline"}}}
        keys = BRIEF | {"variants": ["as-written", "tracked"], "variant": variant}
        outcome = play_with_log(script=script_file(source, NET, SETUP, LOOP), **keys)
    assert "== as-written\nWANDB disabled" in outcome.log
    assert "== tracked\nWANDB offline" in outcome.log
    assert [note for note in outcome.record.notes if f"opened a connection to 127.0.0.1:{port}." in note]


def test_a_script_that_connects_nowhere_gets_no_such_note(play, script_file):
    assert not [note for note in play(script=script_file(NET, SETUP, LOOP), **BRIEF).notes if "connection" in note]


def test_the_inputs_are_the_users_files_however_they_are_read(play_with_log, script_file, tmp_path):
    for name in ("settings.json", "rows.csv", "shards/0.txt", "by_the_shell.txt", "appended.log", "unread.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("1\n")
    source = """
    import glob, json, os, scipy.special
    json.load(open("../settings.json")), [open(name) for name in glob.glob("../shards/*")], open("../appended.log", "a")
    mx.io.CSVIter(data_csv="../rows.csv", data_shape=(1,), batch_size=1), os.system("cat ../by_the_shell.txt")
    """
    outcome = play_with_log(script=script_file(source, NET, SETUP, LOOP), **BRIEF)
    # MXNet lists a folder to find a file in it.
    names = ["", "by_the_shell.txt", "project/train.py", "rows.csv", "settings.json", "shards/", "shards/0.txt"]
    own = sorted(path for path, _ in outcome.inputs if path[-1] != "/" or path.startswith(str(tmp_path)))
    assert own == [f"{tmp_path}/{name}" for name in names]


@pytest.mark.needs("root")
def test_a_full_temporary_folder_is_no_finding_and_the_match_is_run_again(script_file, tmp_path):
    filling = "after_epoch = lambda: mx.nd.save(f'{epoch}.params', [mx.nd.ones(3_000_000)])"
    small, result = tmp_path / "small", tmp_path / "result"
    small.mkdir()
    line = f'mount -t tmpfs -o size=20m none {small} && TMPDIR={small} exec "$@"'
    check = [COMMAND, "check", "--script", script_file(filling, NET, SETUP, LOOP), "--variants", "as-written"]
    check += ["--steps", "24", "--no-health", "--out", result]
    done = subprocess.run(["unshare", "-m", "sh", "-c", line, "sh", *check], capture_output=True, text=True)
    assert (done.returncode, f"no room in the temporary folder {small} " in done.stderr) == (3, True)
    assert rows(result / "findings.csv") == []
    assert matchbench("resume", result).returncode == 0
    assert [run["status"] for run in rows(result / "runs.csv")] == ["ok"]


@pytest.mark.parametrize("writes", [[], ["/"]], ids=["guarded", "writable"])
def test_on_another_node_the_files_that_were_sent_take_the_place_of_older_ones(
    play, script_file, tmp_path, tmp_path_factory, writes
):
    on_the_node = "" if writes else "assert open('data.txt').read() == 'on the node'"
    path = Path(script_file("import helper", on_the_node, NET, SETUP, LOOP))
    (path.parent / "data.txt").write_text("on the node")
    scratch = tmp_path_factory.mktemp("node")
    sent = scratch / "files" / path.parent.relative_to("/")
    sent.mkdir(parents=True)
    (sent / "helper.py").write_text("")
    (sent / path.name).write_text(path.read_text())
    path.write_text("raise ValueError('an older copy')")
    host = LocalHost(NodePaths(scratch, scratch / "files"), Device("cpu"), Slot(cores=[0]))
    try:
        assert statuses(play(host, script=str(path), writes=writes, **BRIEF)) == {"as-written": "ok"}
    finally:
        host.close()
    assert not [name for folder in scratch.glob("slot-*") for name in os.listdir(folder) if "server" not in name]
