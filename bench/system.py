"""The system libraries that MXNet's wheels need and do not ship.

Run it to check that MXNet loads; or with a command, to run that command where it will.
"""

import ctypes.util
import importlib.util
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# Library: (Debian and Ubuntu, Fedora and RHEL).
_PACKAGES = {
    "libquadmath": ("libquadmath0", "libquadmath"),
    "libgomp": ("libgomp1", "libgomp"),
    "libstdc++": ("libstdc++6", "libstdc++"),
    "libgfortran": ("libgfortran5", "libgfortran"),
    "libarmpl_lp64_mp": ("libopenblas0", "openblas-serial"),
    "libamath": ("liblapacke", "lapack"),
}
# The aarch64 wheel links to Arm Performance Libraries. These offer the same functions.
_ARM_STAND_INS = {"libarmpl_lp64_mp.so": "openblas", "libamath.so": "lapacke", "libastring.so": "m"}


def explain(error: str) -> str:
    """An import error, with the way to mend it if a library is missing."""
    missing = re.search(r"(lib[\w+-]+)\.so[.\d]*: cannot open shared object", error)
    if not missing:
        return error
    if missing[1] in _PACKAGES:
        debian, fedora = _PACKAGES[missing[1]]
        return f"{missing[1]} is missing. Install it: `apt-get install {debian}`, or `dnf install {fedora}`."
    if missing[1] == "libcuda":
        return "libcuda is missing. The CUDA build of MXNet needs NVIDIA's driver; without a GPU, use `make setup`."
    return f"{missing[1]} is missing ({error})."


def library_path() -> dict[str, str]:
    """LD_LIBRARY_PATH for a process that imports MXNet, if it needs one."""
    folders = []
    if nvidia := importlib.util.find_spec("nvidia"):
        # The CUDA wheel searches only its own folder, and NVIDIA's wheels each have theirs.
        folders += [str(lib) for root in nvidia.submodule_search_locations or () for lib in Path(root).glob("*/lib")]
    if platform.machine() == "aarch64":
        folders.append(str(_arm_links()))
    if not folders:
        return {}
    return {"LD_LIBRARY_PATH": ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *sorted(folders)]))}


def _arm_links() -> Path:
    folder = Path(sys.prefix, "lib", "matchbench-arm")
    if not folder.exists() and not os.access(folder.parent, os.W_OK):
        folder = Path(tempfile.mkdtemp(prefix="matchbench-arm-"))
    folder.mkdir(exist_ok=True)
    for link, library in _ARM_STAND_INS.items():
        name = ctypes.util.find_library(library)
        roots = ("/usr/lib/aarch64-linux-gnu", "/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib")
        target = next((path for root in roots if name and (path := Path(root, name)).exists()), None)
        if target and not (folder / link).exists():
            staged = folder / f"{link}.{os.getpid()}"
            staged.symlink_to(target)
            staged.replace(folder / link)
    return folder


def main() -> int:
    if sys.argv[1:]:
        return subprocess.call(sys.argv[1:], env=os.environ | library_path())
    check = subprocess.run(
        [sys.executable, "-c", "import mxnet"],
        env=os.environ | library_path(),
        capture_output=True,
        text=True,
        check=False,
    )
    if check.returncode:
        lines = check.stderr.strip().splitlines() or [f"exit status {check.returncode}"]
        print(f"MXNet cannot be imported: {explain(lines[-1])}", file=sys.stderr)
    return check.returncode and 1


if __name__ == "__main__":
    sys.exit(main())
