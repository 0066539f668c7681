"""A container's limits, from made-up control groups."""

from types import SimpleNamespace

import pytest

from bench.cluster import crew, hardware
from bench.suite.plan import Settings
from bench.system import limits
from tests.helpers import statuses

GB = 1 << 30
VERSION_2 = {
    "cpu.max": "150000 100000",
    "memory.max": GB,
    "memory.current": GB // 2,
    "memory.stat": f"anon 5\ninactive_file {GB // 8}\nactive_file {GB // 8}",
    "job/cpu.max": "max 100000",
    "job/memory.max": "max",
}
VERSION_1 = {
    "cpu,cpuacct/job/cpu.cfs_quota_us": 150000,
    "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
    "cpu,cpuacct/cpu.cfs_quota_us": -1,
    "cpu,cpuacct/cpu.cfs_period_us": 100000,
    "memory/job/memory.limit_in_bytes": GB,
    "memory/job/memory.usage_in_bytes": GB // 2,
    "memory/job/memory.stat": f"total_inactive_file {GB // 4}\ntotal_active_file 0",
}


@pytest.fixture
def container(tmp_path, monkeypatch):
    def enter(files, membership="0::/job"):
        for name, content in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        monkeypatch.setattr(limits, "CGROUPS", tmp_path)
        monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")
        limits._memory_limits.cache_clear()

    yield enter
    limits._memory_limits.cache_clear()


@pytest.mark.parametrize(
    ("files", "membership"), [(VERSION_2, "0::/job"), (VERSION_1, "4:memory:/job\n2:cpu,cpuacct:/job")]
)
def test_the_limits_are_read_from_either_version_and_from_groups_above(container, files, membership):
    container(files, membership)
    assert (limits.processor_quota(), hardware.usable_cores()) == (1.5, 1)
    assert limits.memory() == (GB, 3 * GB // 4, True)


def test_containers_that_share_a_nodes_cores_take_idle_ones_and_not_all_the_same(container, monkeypatch):
    container(VERSION_2)
    monkeypatch.setattr(hardware, "physical_cores", lambda: list(range(100, 108)))
    monkeypatch.setattr(hardware.psutil, "cpu_percent", lambda *_, **__: [100] * 104 + [2] * 4)
    taken = set()
    for _ in range(60):
        cores = hardware.Cores(1)
        taken.update(cores.numbers)
        cores.release()
    assert taken == {104, 105, 106, 107}


@pytest.mark.parametrize(("memory", "slots"), [(3 * GB, 3), (GB // 2, 1)])
def test_a_node_has_no_more_slots_than_its_memory_holds(memory, slots):
    nodes = [{"Resources": {"CPU": 16, "memory": memory}}]
    cluster = SimpleNamespace(settings=Settings(), nodes=lambda: nodes)
    assert memory // crew.slot_resources(cluster, 1)["memory"] == slots


@pytest.mark.real
def test_a_large_run_is_ended_before_its_container_is(play, model_file, container, tmp_path):
    container(VERSION_2)
    path = model_file(f"""
        import os, time

        def model():
            with open("{tmp_path}/usage", "w") as usage:
                usage.write(str({GB + GB // 4 - GB // 15}))
            os.replace("{tmp_path}/usage", "{tmp_path}/memory.current")
            time.sleep(20)
    """)
    record = play(model=path, variants=["static"])
    assert statuses(record) == {"static": "out_of_memory"}
    assert "the container's memory" in record.runs[0].error
