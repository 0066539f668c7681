import subprocess
import sys

from tests.support.helpers import BARE_PYTHON
from tests.support.needs import has


def run_reproducer(text, folder):
    """In an interpreter that has only MXNet and NumPy, if there is one."""
    (folder / "reproducer.py").write_text(text)
    python = BARE_PYTHON if has("Python 3.8") else sys.executable
    return subprocess.run([python, "reproducer.py"], cwd=folder, capture_output=True, text=True, check=False)


def operators_in(text):
    return text.count(" = F.")
