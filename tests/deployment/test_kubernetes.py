"""The manifests against their schemas, and the CronJob's command against a real Ray. No Kubernetes is run."""

import os
import re
import shlex
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

from bench.cluster import environment
from bench.store.folder import Folder
from tests.support.helpers import COMMAND, ROOT, Marked, wait_until

FOLDER = ROOT / "jobs" / "kubernetes"
# Ray treats 127.x.x.x specially. This one is on the loopback interface of the test's own network namespace.
HEAD_ADDRESS = "10.99.0.2"


def closed(required, **properties):
    return {"type": "object", "required": required, "properties": properties, "additionalProperties": False}


# The fields that we use of KubeRay's RayCluster (github.com/ray-project/kuberay, Apache-2.0), with the names and types
# given in ray-operator/config/crd/bases/ray.io_rayclusters.yaml at 1184bc8 and apis/ray/v1/raycluster_types.go at
# 017710c. Any other field is refused, so look it up there before adding it. Templates are Kubernetes' own.
TEXT, WHOLE, TEMPLATE = {"type": "string"}, {"type": "integer"}, {"type": "object"}
START = {"type": "object", "additionalProperties": TEXT}
HEAD = closed(["rayStartParams", "template"], rayStartParams=START, template=TEMPLATE)
WORKERS = closed(
    ["groupName", "minReplicas", "maxReplicas", "rayStartParams", "template"],
    groupName=TEXT,
    replicas=WHOLE,
    minReplicas=WHOLE,
    maxReplicas=WHOLE,
    rayStartParams=START,
    template=TEMPLATE,
)
RAY_CLUSTER = closed(
    ["apiVersion", "kind", "metadata", "spec"],
    apiVersion={"const": "ray.io/v1"},
    kind=TEXT,
    metadata={"type": "object"},
    spec=closed(
        ["headGroupSpec"], rayVersion=TEXT, headGroupSpec=HEAD, workerGroupSpecs={"type": "array", "items": WORKERS}
    ),
)


def manifests(old="", new="", cluster="raycluster.yaml"):
    texts = [(FOLDER / name).read_text().replace(old, new) for name in ("cronjob.yaml", cluster)]
    return {document["kind"]: document for text in texts for document in yaml.safe_load_all(text)}


def ray_templates(cluster):
    return [group["template"] for group in (cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"])]


def job_pod():
    return manifests()["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]


def validate(document, release):
    parts = [document]
    if document["kind"] == "RayCluster":
        jsonschema.validate(document, RAY_CLUSTER)
        wrapper = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": document["metadata"]}
        parts = [wrapper | {"template": template} for template in ray_templates(document)]
    return {kubernetes_validate.validate(part, release, strict=True) for part in parts}


@pytest.mark.parametrize("release", ["1.31", "1.37"])
@pytest.mark.parametrize(("cluster", "more"), [("raycluster.yaml", []), ("raycluster-gpu.yaml", ["ConfigMap"])])
def test_the_manifests_fit_their_schemas(release, cluster, more):
    checked = {kind: validate(document, release) for kind, document in manifests(cluster=cluster).items()}
    assert checked == {kind: {release} for kind in ("CronJob", "PersistentVolumeClaim", "RayCluster", *more)}


@pytest.mark.parametrize(
    ("kind", "old", "new", "complaint"),
    [
        ("CronJob", "concurrencyPolicy", "concurencyPolicy", "concurencyPolicy"),
        ("CronJob", "backoffLimit: 2", "backoffLimit: twice", "twice"),
        ("RayCluster", "minReplicas", "minimumReplicas", "minReplicas|minimumReplicas"),
        ("RayCluster", 'num-cpus: "0"', "num-cpus: 0", "string"),
        ("RayCluster", "containerPort", "port", "[pP]ort"),
    ],
)
def test_a_broken_manifest_is_refused(kind, old, new, complaint):
    with pytest.raises(jsonschema.ValidationError, match=complaint):
        validate(manifests(old, new)[kind], "1.37")


def test_gpu_workers_have_a_gpu_and_its_image_and_the_job_insists_on_them():
    documents, (job,) = manifests(cluster="raycluster-gpu.yaml"), job_pod()["containers"]
    (worker,) = ray_templates(documents["RayCluster"])[1]["spec"]["containers"]
    assert worker["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert f"-t {worker['image']} --build-arg MXNET=gpu" in (FOLDER / "Dockerfile").read_text()
    source = next(each for each in job["env"] if each["name"] == "MATCHBENCH_DEVICE")["valueFrom"]["configMapKeyRef"]
    settings = documents["ConfigMap"]
    assert (settings["metadata"]["name"], settings["data"][source["key"]]) == (source["name"], "gpu")


@pytest.mark.parametrize("file", ["raycluster.yaml", "raycluster-gpu.yaml"])
def test_the_manifests_agree_with_each_other_and_the_checkout(file):
    documents, pod = manifests(cluster=file), job_pod()
    cluster, (job,) = documents["RayCluster"], pod["containers"]
    for template in ray_templates(cluster):
        (container,) = template["spec"]["containers"]
        assert (container["image"].removesuffix("-gpu"), container["env"]) == (job["image"], job["env"][:2])
    assert {"name": "RAY_AUTH_MODE", "value": "token"} in job["env"]
    assert job["args"][0] == f"{cluster['metadata']['name']}-head-svc:6379"
    assert (
        pod["volumes"][0]["persistentVolumeClaim"]["claimName"]
        == documents["PersistentVolumeClaim"]["metadata"]["name"]
    )
    assert cluster["spec"]["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]


def test_the_image_copies_only_what_the_build_is_sent():
    lines = (FOLDER / "Dockerfile").read_text().splitlines()
    copied = {source for line in lines if line.startswith("COPY") for source in line.split()[1:-1]}
    assert copied == {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    assert all((ROOT / source).exists() for source in copied)


@pytest.mark.needs("namespaces", "strace")
def test_the_jobs_command_joins_a_cluster_runs_the_suite_and_leaves_with_no_route_looked_up(tmp_path):
    (job,) = job_pod()["containers"]
    (tmp_path / "tiny.toml").write_text(
        'model = "mlp"\nvariants = ["imperative"]\nseeds = 1\nsteps = 5\nconfirm = false\n'
    )
    command = shlex.join([*job["command"], *job["args"]])
    for shipped, ours in {
        "matchbench-head-svc": HEAD_ADDRESS,
        "jobs/nightly.toml": tmp_path / "tiny.toml",
        "/results": tmp_path,
    }.items():
        command = command.replace(shipped, str(ours))
    script = f"""
        ip link set lo up
        ip addr add {HEAD_ADDRESS}/32 dev lo
        ray start --block --head --node-ip-address={HEAD_ADDRESS} --num-cpus=1 \
            --include-dashboard=false --object-store-memory=100000000 --min-worker-port=0 --max-worker-port=0 &
        head=$!
        trap 'kill $head; wait $head' EXIT
        python {ROOT}/jobs/slurm/await_nodes.py {HEAD_ADDRESS}:6379 1
        {command}
    """
    marked = Marked()
    # Not below tmp_path, which is too long for Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="mb") as short:
        env = {
            **marked.env,
            **environment.QUIET,
            **environment.private_home(tmp_path / "home"),
            "PATH": f"{FOLDER}/bin:{Path(COMMAND).parent}:{os.environ['PATH']}",
            "RAY_TMPDIR": short,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": marked.mark,
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
        }
        traced = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendto", "-o", tmp_path / "trace"]
        assert subprocess.run(["unshare", "-rn", *traced, "bash", "-c", script], env=env, cwd=ROOT).returncode == 0
        wait_until(lambda: not marked.processes(), 30)
    (match,) = Folder(tmp_path / "nightly" / "latest").read().matches
    assert match.runs[0].status == "ok"
    # The namespace has no way out, so a look-up would fail. None may even be tried.
    reached = set(re.findall(r'sin6?_port=.*?"(?:::ffff:)?([\d.a-f:]+)"', (tmp_path / "trace").read_text()))
    assert {HEAD_ADDRESS} <= reached <= {HEAD_ADDRESS, "127.0.0.1", "::1"}
