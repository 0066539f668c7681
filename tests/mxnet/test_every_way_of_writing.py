"""Every way of writing, in every kind of place, through the command itself."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.conftest import DATA, PREAMBLE
from tests.support import restricted, ways_of_writing
from tests.support.guarded import everything_about
from tests.support.helpers import COMMAND, ROOT, rows
from tests.support.scripts import LOOP, NET, SETUP

NOBODY = 65534
pytestmark = pytest.mark.needs("git", "namespaces")
GIT = ["git", "-c", "user.name=name", "-c", "user.email=address", "-c", "safe.directory=*"]


@pytest.fixture
def shared_memory():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.fixture(params=["root", "ordinary user"])
def user(request):
    if os.getuid() and request.param == "root":
        pytest.skip("the tests are not run as root")
    return 0 if request.param == "root" else os.getuid() or NOBODY


def make_project(top, shared_memory):
    """Returns the paths by which the script knows its six places."""
    project = top / "project"
    places = {
        "tracked": project / "tracked",
        "untracked": project / "untracked",
        "linked": top / "disk",
        "../sibling": top / "sibling",
        str(top / "absolute"): top / "absolute",
        str(shared_memory): shared_memory,
    }
    for folder in places.values():
        for name in ways_of_writing.WAYS:
            ways_of_writing.furnish(folder / name)
    (project / "linked").symlink_to(top / "disk")
    shutil.copy(ways_of_writing.__file__, project)
    writing = f"import ways_of_writing\nways_of_writing.try_all({list(places)})\n"
    (project / "train.py").write_text(f"{PREAMBLE}{DATA}X, y = data()\n{writing}{NET}{SETUP}{LOOP}")
    for arguments in (["init"], ["add", "tracked", "train.py", "ways_of_writing.py"], ["commit", "-m", "first"]):
        subprocess.run([*GIT, *arguments], cwd=project, check=True, capture_output=True)
    return list(places)


# Each run takes half a minute, so these six hold every pair of the three conditions, and not every triple.
@pytest.mark.parametrize(
    ("missing", "user", "against"),
    [
        (missing, user, bool((first + second) % 2))
        for first, missing in enumerate(restricted.SYSTEM_CALLS)
        for second, user in enumerate(["root", "ordinary user"])
    ],
    indirect=["user"],
)
def test_no_real_file_changes(tmp_path, shared_memory, user, against, missing):
    top, home = tmp_path / "files", tmp_path / "home"
    places = make_project(top, shared_memory)
    home.mkdir()
    subprocess.run(["chown", "-R", str(user), tmp_path, shared_memory], check=True)
    before = everything_about(top, shared_memory)
    start = [sys.executable, restricted.__file__, missing, str(user), ROOT, sys.base_prefix, tmp_path, "--", COMMAND]
    flags = ["--against", "HEAD"] if against else ["--variants", "as-written"]
    flags += ["--steps", "8", "--no-audit", "--no-health", "--out", home / "result"]
    env = {key: value for key, value in os.environ.items() if not key.startswith("XDG_")} | {"HOME": str(home)}
    done = subprocess.run(
        [*start, "check", "--script", "train.py", *flags], cwd=top / "project", env=env, capture_output=True, text=True
    )
    assert everything_about(top, shared_memory) == before
    if missing == "seccomp":
        assert (done.returncode, "--writes /" in done.stderr, rows(home / "result/runs.csv")) == (3, True, [])
        return
    assert [run["status"] for run in rows(home / "result/runs.csv")] == ["ok"] * (1 + against), done.stderr
    (log,) = (home / "result/logs").glob("*seed0.log")
    outcomes = set(re.findall(r"^WAY (\w+) (\w+) (\S+)", log.read_text(), re.MULTILINE))
    assert len(ways_of_writing.WAYS) * len(places) == len({outcome[1:] for outcome in outcomes}) == 180
    failed = {outcome[1:] for outcome in outcomes if outcome[0] == "failed"}
    if missing == "ptrace":  # A process cannot then be led into a folder that the kernel does not find by that path.
        assert failed == {("within_a_new_folder", place) for place in places}
        assert "matchbench refused" in done.stdout
    else:
        assert not failed, re.findall("WAY failed.*", log.read_text())
