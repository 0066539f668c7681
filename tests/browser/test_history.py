"""The page of `matchbench history`, on made-up results."""

from urllib.parse import unquote

from bench.analysis.history import History
from bench.report import history_page
from bench.report.derived import rebuild
from tests.support.browser import PHONE, cut_off, read, shown, ticks
from tests.support.helpers import matchbench, played_result, rows
from tests.support.nights import edit, night

HOSTILE = "=1</script><img src=x onerror=alert(1)>"
SLEEPY = """
import os, time
from mxnet.gluon import nn

def model():
    return nn.Dense(10)

def after_step(step, params):
    time.sleep(0.002 + float(os.environ.get("SLEEP", 0)))
"""


def index(root):
    history_page.write(History(root))
    return root / "index.html"


def test_the_page_opens_offline_draws_and_links_to_reports(opened, tmp_path):
    keys = {"name": HOSTILE, "second": HOSTILE, "variant": {HOSTILE: {}}}
    for day in range(1, 5):
        changed = {"seconds": 0.015, "mxnet": HOSTILE} if day > 2 else {}
        rebuild(night(tmp_path, day, folder=f'javascript:"#{day}', **changed, **keys))
    page = opened(index(tmp_path))
    assert rows(tmp_path / "history.csv")[0]["workload"] == f"'{HOSTILE}"
    assert shown(page, ".headline") == ["1 regression found; none began at the latest result."]
    cells = shown(page, "#changes tbody tr > *")
    assert cells[:2] == [HOSTILE, HOSTILE] and cells[4].endswith(HOSTILE) and not page.locator("img").count()
    chart = page.locator(".chart").first
    assert ticks(chart, "x") == ["2 Jan", "3 Jan", "4 Jan"]
    assert read(chart, "Home") == "imperative, 2026-01-01 02:00:00 UTC: speed-up 1.00x"
    page.set_viewport_size(PHONE["viewport"])
    assert cut_off(page) == []
    page.locator("#changes a").click()
    assert page.inner_text(":target h2").startswith(HOSTILE)
    assert unquote(page.url).startswith(f'file://{tmp_path}/javascript:"#3/report.html#')


def test_one_result_has_nothing_to_compare_and_no_axis_of_time(opened, tmp_path):
    night(tmp_path, 1)
    page = opened(index(tmp_path))
    assert shown(page, ".headline") == ["Nothing to compare yet."]
    assert shown(page, ".tally div") == ["Regressed none", "Inconclusive none", "Never compared 1 mlp"]
    assert page.locator(".chart").count() == 0


def test_every_section_follows_the_filter(opened, tmp_path):
    for day in range(1, 5):
        edit(night(tmp_path, day, name="early" if day < 3 else "late"), suite="nightly")
    page = opened(index(tmp_path))
    page.fill("#filter", "early")
    assert shown(page, "#results tbody th") == ["r97", "r98"]
    assert shown(page, ".chart h3") == ["early: speed-up", "early: samples/s"] and shown(page, "#latest") == []
    page.fill("#filter", "static")
    assert shown(page, "#latest .variant") == ["static"] and set(shown(page, ".legend button")) == {"static"}


def test_a_real_slowdown_is_marked_and_its_report_links_to_the_comparison_and_the_history(opened, tmp_path, host):
    """The timings are MXNet's. In the last result, the variant's environment makes its every step sleep."""
    (tmp_path / "net.py").write_text(SLEEPY)
    for day, seconds in enumerate(["0", "0", "0.004"]):
        variant = {"static": {"env": {"SLEEP": seconds}}}
        keys = {"variants": ["imperative", "static"], "variant": variant, "seeds": 3, "steps": 40, "audit": False}
        played_result(tmp_path / f"day{day}", host, model=str(tmp_path / "net.py"), **keys)
    assert matchbench("compare", tmp_path / "day1", tmp_path / "day2").returncode == 1
    page = opened(index(tmp_path))
    assert shown(page, ".tally div")[0] == "Regressed 1 static in net"
    assert read(page.locator(".chart").first, "End", "ArrowDown", "End").endswith("clear change")
    page.fill("#filter", "imperative")
    assert shown(page, ".tally div")[0] == "Regressed none" and shown(page, ".tally .is-bad") == []
    page.locator("#results").get_by_role("link", name="day2").click()
    assert shown(page, "header p")[0].endswith("day2 \u00b7 Comparison \u00b7 History")
    page.get_by_role("link", name="Comparison").click()
    assert shown(page, ".headline")[0].startswith("1 regression")
    page.go_back()
    page.get_by_role("link", name="History").click()
    assert shown(page, "h1") == ["History"]
