"""report.html for each kind of result."""

import shlex
import subprocess
import sys

import pytest

from bench.report.derived import rebuild
from bench.store.records import Finding
from tests.support import reports
from tests.support.browser import PHONE, TABLET, cut_off, drawn, read, shown, ticks
from tests.support.helpers import made_result, made_run, matchbench, rows

HOSTILE = "</script><img src=x onerror=alert(1)>\"'"


@pytest.fixture
def page_of(opened, tmp_path):
    """Every such page must fit a phone, a tablet and a desktop's window."""

    def page_of(make):
        page = opened(rebuild(make(tmp_path / "result")).path / "report.html", **PHONE)
        assert cut_off(page) == []
        for viewport in (TABLET["viewport"], {"width": 1000, "height": 900}, {"width": 1200, "height": 900}):
            page.set_viewport_size(viewport)
            assert cut_off(page) == []
        return page

    return page_of


def test_horovod_scaling(page_of):
    page = page_of(reports.horovod)
    assert shown(page, ".scaling tbody tr") == ["two 2 strong 80% (80% to 80%)", "four 4 strong 50% (50% to 50%)"]
    chart = page.locator(".chart").first
    assert ticks(chart, "x") == ["1", "2", "4"]
    assert read(chart, "End").startswith("four, workers 4: speed-up 2")


def test_a_gpus_records(page_of):
    page = page_of(reports.on_a_gpu)
    assert shown(page, ".answers b") == ["Use amp:"]
    assert "gpu: Made-up card" in page.inner_text(".facts")
    assert shown(page, '.speed [data-label="peak GPU MB"]') == ["1,500"] * 3
    assert shown(page, '.speed [data-label="over float32"]')[2].startswith("2.00x")
    assert "driver 535.1" in page.inner_text("#environment") and "TF32 on" in page.inner_text("#environment")
    assert "emulated" not in page.inner_text("main")


def test_a_script_whose_loader_is_the_limit(page_of):
    page = page_of(reports.starved_script)
    assert shown(page, ".answers b") == ["The loader is the limit:", "Use static:"]
    assert shown(page, '.speed [data-label="data wait"]') == ["60%", "75%"]
    assert shown(page, ".workload pre") == ["net.hybridize() # <b>```"]


def test_a_port(page_of):
    page = page_of(reports.port)
    assert shown(page, ".answers p")[0].endswith("Not the same as imperative: torch (different_model).")
    assert "net_torch.py" in page.inner_text(".facts")
    assert shown(page, ".agreement tbody tr")[1].startswith("torch different differs")
    assert shown(page, ".workload .notes li")[1:] == ["torch: ran with torch 2.13.0."]


def test_a_sweep_shows_running_out_of_memory_as_a_point(page_of):
    page = page_of(reports.batch_sweep)
    assert shown(page, ".answers p")[0].startswith("Use batch_size = 128, with static: 12,800 samples a second")
    assert shown(page, ".answers p")[-1] == "Do not use static (failed in 3 of 3: out of memory)."
    assert shown(page, "#sweeps .verdict") == shown(page, ".answers p")[:1]
    assert shown(page, "#sweeps tbody tr")[2:] == [
        "128 recommended static 12,800 16,002 0.04378",
        "512 out of memory \u2013 \u2013 \u2013",
    ]
    speed, memory, loss = page.locator("#sweeps .chart").all()
    colour = page.locator(".workload .variant .key").first.get_attribute("class").split()[1]
    assert drawn(loss).locator(".series").get_attribute("class") == f"series {colour}"
    assert ticks(speed, "x") == ["8", "32", "128", "512"] and speed.locator(".mark").count() == 1
    assert read(memory, "End") == "static, batch size 512: out of memory"
    assert read(memory, "ArrowLeft") == "static, batch size 128: peak host MB 16,002"


def test_a_check_claims_no_speed(page_of):
    page = page_of(reports.untimed)
    assert shown(page, ".answers p") == ["Not timed. No fault was found."]
    assert shown(page, "h3") == ["Loss curves", "Loss", "Agreement and NaN incidence", "Checks"]
    assert shown(page, ".tag.good") == []


def test_200_workloads(opened, tmp_path):
    page = opened(rebuild(reports.many(tmp_path)).path / "report.html")
    assert shown(page, ".lead") == ["200 workloads: 1 with a caution and 199 sound. The worst come first."]
    assert page.locator(".answers li").count() == page.locator(".workload").count() == 200
    page.locator(".answers li").first.get_by_text("wrong_output").click()
    assert 0 < page.locator(".finding").bounding_box()["y"] < 200
    drawn(page.locator(".chart").last)
    assert page.locator(".plot svg").count() < 20
    page.fill("#filter", "net137")
    assert shown(page, ".workload h2") == ["net137 sound"]


def test_users_text_stays_text(page_of):
    def make(path):
        finding = Finding(variant=HOSTILE, cause="unknown", message=f"`{HOSTILE}`", detail=HOSTILE)
        keys = {"name": HOSTILE, "variants": ["imperative", HOSTILE], "variant": {HOSTILE: {}}}
        runs = [made_run("imperative"), made_run(HOSTILE, note=HOSTILE, **reports.DIVERGING)]
        return made_result(path, lambda plan: runs, lambda plan: [finding], sweep={"batch_size": [8, 16]}, **keys)

    page = page_of(make)
    assert shown(page, ".answers li > a")[1] == f"{HOSTILE}[batch_size=8]"
    assert shown(page, ".finding p code")[0] == HOSTILE
    assert read(page.locator(".workload .chart").first, "Home", "ArrowUp") == f"{HOSTILE}, seed 0, step 0: loss 2"
    assert page.locator("img").count() == 0


def test_the_commands_that_a_finding_prints_show_it_again(opened, tmp_path, model_file):
    source = """
    def model():
        net = nn.HybridSequential()
        net.add(nn.Dense(3), nn.HybridLambda(lambda F, x: F.log(x)))
        return net
    """
    out = tmp_path / "it's here"
    flags = ["--variants", "imperative", "--steps", 2, "--no-health", "--no-audit", "--out", out]
    assert matchbench("check", "--model", model_file(source), *flags).returncode == 1
    again, reproducer = map(shlex.split, opened(out / "report.html").locator(".command").all_inner_texts())

    assert again[0] == "matchbench" and matchbench(*again[1:], "--out", "again", cwd=tmp_path).returncode == 0
    (first,), (second,) = rows(out / "findings.csv"), rows(tmp_path / "again/findings.csv")
    assert first["cause"] == "invalid_operation" and second["message"] == first["message"]
    done = subprocess.run([sys.executable, *reproducer[1:]], capture_output=True, text=True, check=False)
    assert (reproducer[0], done.returncode) == ("python", 1) and "Traceback" not in done.stderr
