"""The commands of the README and the tutorial, run as they are written."""

import re
import subprocess
from pathlib import Path

from tests.support.helpers import COMMAND, ROOT, Marked


def follow(page, folder):
    """Save each block that names its file, run each command, and hold the output that is shown against the real one.

    Returns the exit statuses. The advice depends on the timings, so only findings and tables' headings are compared.
    """

    def words(text):
        steady = (line for line in text.splitlines() if re.match(r"variant |  \w", line))
        return set(re.findall(r"[A-Za-z_]{4,}", " ".join(steady)))

    marked, statuses, printed = Marked(), [], ""
    env = marked.env | {"PATH": f"{Path(COMMAND).parent}:{marked.env['PATH']}"}
    for language, text in re.findall(r"```(\w*)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        if language in ("python", "toml"):
            (folder / text.split()[1]).write_text(text)
        elif not language:
            assert set() < words(text) <= words(printed), printed
        elif not text.startswith("make"):  # .ci/run has run those.
            done = subprocess.run(text, shell=True, cwd=folder, env=env, capture_output=True, text=True, check=False)
            statuses.append(done.returncode)
            printed = done.stdout
    assert not marked.processes()
    return statuses


def test_the_readme(tmp_path):
    for name in (".venv", "jobs"):
        (tmp_path / name).symlink_to(ROOT / name)
    assert follow("README.md", tmp_path) == [0]


def test_the_tutorial(tmp_path):
    assert follow("docs/tutorial.md", tmp_path) == [1, 0, 0]
