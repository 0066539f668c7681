"""Print the path of a uv that can read the lock file, fetching one into .tools/ if there is none.

This runs on whatever Python 3 the machine has, with or without pip.
"""

import hashlib
import io
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import urllib.parse
import urllib.request
import zipfile

VERSION = "0.13.15"
OLDEST = (0, 10)
TOOLS = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), ".tools")
OWN = os.path.join(TOOLS, "bin", "uv")


def is_usable(path: str) -> bool:
    try:
        version = subprocess.check_output([path, "--version"]).decode()
    except (OSError, subprocess.CalledProcessError):
        return False
    return tuple(map(int, re.findall(r"\d+", version)[:2])) >= OLDEST


def fetch_with_pip() -> None:
    """pip knows the user's mirror and certificates."""
    command = [sys.executable, "-m", "pip", "install", "--upgrade", "--only-binary=uv", "--target", TOOLS]
    subprocess.call([*command, "uv==" + VERSION], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def fetch_wheel() -> None:
    request = urllib.request.Request(
        "https://pypi.org/simple/uv/", headers={"Accept": "application/vnd.pypi.simple.v1+json"}
    )
    files = json.loads(urllib.request.urlopen(request, timeout=60).read().decode())["files"]
    wanted = re.compile("uv-" + re.escape(VERSION) + "-.*manylinux.*" + platform.machine())
    wheel = next(file for file in files if wanted.match(file["filename"]))
    content = urllib.request.urlopen(urllib.parse.urljoin(request.full_url, wheel["url"]), timeout=300).read()
    if hashlib.sha256(content).hexdigest() != wheel["hashes"]["sha256"]:
        raise OSError("the download is damaged")
    archive = zipfile.ZipFile(io.BytesIO(content))
    os.makedirs(os.path.dirname(OWN), exist_ok=True)
    with open(OWN, "wb") as binary:
        binary.write(archive.read(next(name for name in archive.namelist() if name.endswith("scripts/uv"))))
    os.chmod(OWN, 0o755)


def main() -> str:
    for path in (OWN, shutil.which("uv")):
        if path and is_usable(path):
            return path
    print("Fetching uv " + VERSION, file=sys.stderr)
    fetch_with_pip()
    if not is_usable(OWN):
        try:
            fetch_wheel()
        except (OSError, ValueError, StopIteration) as error:
            sys.exit("Cannot fetch uv (" + str(error) + "). Install it yourself: https://docs.astral.sh/uv/")
    return OWN


if __name__ == "__main__":
    print(main())
