"""What can be checked of the GPU route without a GPU, a network or the CUDA wheels."""

import os
import platform
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.markers import Marker

from bench import system
from bench.cluster import hardware
from bench.system.__main__ import main as check
from tests.helpers import ROOT

# The CUDA entries of `readelf -d libmxnet.so` for mxnet-cu117 1.9.1, but for the driver's; the wheel of each; and the
# releases that have that soname.
NEEDED = {
    "libcublas.so.11": ("nvidia-cublas-cu11", "11."),
    "libcudart.so.11.0": ("nvidia-cuda-runtime-cu11", "11."),
    "libcudnn.so.8": ("nvidia-cudnn-cu11", "8."),
    "libcufft.so.10": ("nvidia-cufft-cu11", "10."),
    "libcurand.so.10": ("nvidia-curand-cu11", "10."),
    "libcusolver.so.11": ("nvidia-cusolver-cu11", "11."),
    "libcusparse.so.11": ("nvidia-cusparse-cu11", "11."),
    "libnccl.so.2": ("nvidia-nccl-cu11", "2."),
    "libnvrtc.so.11.2": ("nvidia-cuda-nvrtc-cu11", "11."),
    "libnvToolsExt.so.1": ("nvidia-nvtx-cu11", "11."),
}


@pytest.fixture(scope="module")
def lock():
    return {package["name"]: package for package in tomllib.loads((ROOT / "uv.lock").read_text())["package"]}


def brought(lock, requirements, machine):
    """The packages that locked requirements install on a machine."""
    found, waiting = set(), list(requirements)
    while waiting:
        need = waiting.pop()
        key = (need["name"], *need.get("extra", ()))
        if key not in found and (
            "marker" not in need or Marker(need["marker"]).evaluate({"platform_machine": machine})
        ):
            found.add(key)
            package = lock[need["name"]]
            waiting += package.get("dependencies", [])
            waiting += [more for extra in key[1:] for more in package["optional-dependencies"][extra]]
    return {key[0] for key in found}


def test_the_lock_has_a_wheel_for_each_library_of_the_cuda_build(lock):
    gpu = brought(lock, lock["matchbench"]["dev-dependencies"]["gpu"], "x86_64")
    assert "mxnet-cu117" in gpu
    assert lock["mxnet-cu117"]["version"] == lock["mxnet"]["version"] == "1.9.1"
    for soname, (wheel, release) in NEEDED.items():
        assert wheel in gpu, soname
        assert wheel in system.CUDA_WHEELS, soname
        assert lock[wheel]["version"].startswith(release), soname
        assert any(file["url"].endswith("x86_64.whl") for file in lock[wheel]["wheels"]), soname


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_plain_routes_bring_the_cpu_build_and_no_cuda(lock, machine):
    project = lock["matchbench"]
    wanted = project["dependencies"] + project["optional-dependencies"]["horovod"] + project["dev-dependencies"]["dev"]
    assert {name for name in brought(lock, wanted, machine) if name.startswith(("mxnet", "nvidia"))} == {"mxnet"}


def install(site, *distributions):
    for name in distributions:
        info = site / f"{name.replace('-', '_')}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")


def make(folder, *arguments):
    shutil.copy(ROOT / "Makefile", folder)
    for name in ("pyproject.toml", "uv.lock"):
        (folder / name).touch()
    env = {key: value for key, value in os.environ.items() if key != "MAKEFLAGS"}
    return subprocess.run(["make", "UV=false", *arguments], cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("target", ["bench", "bench-distributed", "test"])
@pytest.mark.parametrize("build", ["mxnet", "mxnet-cu117"])
def test_make_keeps_the_build_that_is_installed(tmp_path, target, build):
    install(tmp_path / ".venv/lib/python3.11/site-packages", build)
    syncs = [line for line in make(tmp_path, "--dry-run", target).stdout.splitlines() if " sync " in line]
    cuda = build == "mxnet-cu117"
    assert {("--group gpu" in line, "--no-install-package mxnet" in line) for line in syncs} == {(cuda, cuda)}


def test_make_refuses_to_run_with_both_builds(tmp_path):
    install(tmp_path / ".venv/lib/python3.11/site-packages", "mxnet", "mxnet-cu117")
    answer = make(tmp_path, "bench")
    assert answer.returncode
    assert "Both builds" in answer.stderr


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The only place where distributions are found."""
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/cuda-12/lib")
    return tmp_path


def test_the_cuda_builds_own_libraries_come_before_the_users(site):
    install(site, "mxnet-cu117", "nvidia-cuda-runtime-cu11", "nvidia-cufft-cu12")
    (site / "nvidia/cufft/lib").mkdir(parents=True)
    assert system.library_path() == {"LD_LIBRARY_PATH": f"{site}/nvidia/cuda_runtime/lib:/opt/cuda-12/lib"}


def test_the_cpu_build_takes_no_cuda_libraries(site):
    install(site, "mxnet", "nvidia-cudnn-cu11")
    (site / "nvidia/cudnn/lib").mkdir(parents=True)
    assert system.library_path() == {}


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """Write a shell script, into the only folder on PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return write


@pytest.mark.parametrize(("missing", "status"), [("libcuda.so.1", 0), ("libcudnn.so.8", 1)])
def test_the_check_names_what_is_missing_and_excuses_only_the_driver(site, fake, monkeypatch, capsys, missing, status):
    install(site, "mxnet-cu117")
    fake("ldd", rf"printf '\tlibm.so.6 => /lib/libm.so.6 (0x7f00)\n\t{missing} => not found\n'")
    monkeypatch.setattr(sys, "argv", ["system", "--cuda"])
    assert check() == status
    said = "".join(capsys.readouterr())
    assert "1 of the 2" in said
    assert missing.split(".")[0] in said


def test_name_driver_and_processes_are_read_for_the_gpu_asked_about(fake):
    fake(
        "nvidia-smi",
        r"""case "$*" in
        "--id=1 --query-gpu=name,driver_version --format=csv,noheader,nounits")
            echo "NVIDIA A100-SXM4-40GB, 535.104.05";;
        "--id=1 --query-compute-apps=pid,process_name,used_memory --format=csv,noheader,nounits")
            printf '41, /usr/bin/python3, 1024\n\n977, my trainer, 300\n';;
        *) exit 2;;
        esac""",
    )
    assert hardware.gpu_name_and_driver("1") == ("NVIDIA A100-SXM4-40GB", "535.104.05")
    assert hardware.gpu_processes("1") == ["/usr/bin/python3 (pid 41, 1024 MB)", "my trainer (pid 977, 300 MB)"]


@pytest.mark.parametrize("script", [None, "echo 'Failed, sorry'; exit 9", "echo 'No devices were found'", "true"])
def test_an_absent_or_failing_nvidia_smi_leaves_the_gpu_unknown(fake, script):
    if script:
        fake("nvidia-smi", script)
    assert hardware.gpu_name_and_driver("0") == ("unknown GPU", None)
    assert hardware.gpu_processes("0") == []
