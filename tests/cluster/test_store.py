"""Results on disk, and the files derived from them."""

import subprocess

import pytest

import bench
from tests.support.helpers import COMMAND
from tests.support.stored import result

__all__ = ["result"]  # Fixtures.


@pytest.mark.needs("namespaces")
def test_a_full_disk_is_named_and_leaves_no_half_written_file(result, tmp_path):
    disk, kept = tmp_path / "disk", tmp_path / "kept"
    disk.mkdir()
    script = """
        mount -t tmpfs -o size=64k none "$1" && cp -r "$2" "$1/r" || exit
        "$4" report "$1/r"; status=$?
        cp -r "$1/r" "$3"; exit $status
    """
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, "-", disk, result, kept, COMMAND], capture_output=True, text=True
    )
    assert done.returncode == 3
    assert "report.html: No space left on device" in done.stderr
    assert not list(kept.glob("*report*"))
    assert bench.load(kept).complete
