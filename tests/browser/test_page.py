"""report.html: its order, and how it serves on a phone, on paper, in the dark and under the filter."""

import itertools
import json
import re
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from bench.report.derived import rebuild
from tests.support import reports
from tests.support.browser import PHONE, TABLET, cut_off, drawn, read, shown, ticks
from tests.support.colours import VISIONS, contrast, distance

WORKLOADS = ["plain", "faulty", "dead", "scored", "edge[learning_rate=0.1]", "edge[learning_rate=9]"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return rebuild(reports.varied(tmp_path_factory.mktemp("varied"))).path / "report.html"


def section(page, name):
    return page.locator(f'.workload[data-name="{name}"]')


def linked_file(link):
    return Path(unquote(urlparse(link.evaluate("link => link.href")).path))


def test_the_top_answers_for_each_workload_and_its_section_holds_the_rest(opened, report):
    page = opened(report)
    assert shown(page, ".answers li > a") == WORKLOADS
    assert shown(page, ".answers .standing") == ["sound", "caution", "unhealthy", "caution", "sound", "unusable"]
    assert shown(page, ".answers .cause") == ["wrong_gradient", "dead_units", "metric", "divergence"]
    assert page.locator(".answers li").last.bounding_box()["y"] < 600

    plain, faulty = section(page, "plain"), section(page, "faulty")
    titles = ["Speed", "Where a step's time goes", "Loss curves", "Loss", "Agreement and NaN incidence", "Checks"]
    assert shown(plain, "h3") == titles
    assert shown(plain, ".speed thead th") == [
        "variant",
        "speed-up",
        "measured",
        "samples/s",
        "setup, s",
        "payback, steps",
        "peak host MB",
    ]
    assert shown(plain, ".speed tbody th")[3:] == ["symbolic use this", "amp emulated"]
    assert shown(section(page, "dead"), ".speed tbody th")[3] == "symbolic fastest"
    assert page.inner_text("main").count("An emulated variant computes in 16 bits on a CPU") == 1

    assert shown(plain, ".profile dt") == ["Python and dispatch", "Convolution", "sgd_update"]
    assert shown(plain, ".profile dd")[0] == "13 ms 3.0 ms"
    slow, fast = (bar.bounding_box()["width"] for bar in plain.locator(".profile dd i").all()[:2])
    assert slow / fast == pytest.approx(13 / 3, rel=0.02)
    assert plain.inner_text().count("It spends about 10 ms less in Python and dispatch") == 1
    trace = json.loads(linked_file(plain.get_by_role("link", name="The trace")).read_text())
    assert "Convolution" in {event["name"] for event in trace["traceEvents"]}

    assert shown(faulty, ".finding h4") == ["wrong_gradient static and symbolic; seeds 0, 1 and 2"]
    assert linked_file(faulty.get_by_role("link", name="its reproducer")).read_text() == reports.REPRODUCER
    assert faulty.locator("details pre").text_content() == reports.REPRODUCER


@pytest.mark.parametrize("options", [PHONE, TABLET, {}], ids=["390", "768", "1200"])
def test_every_figure_fits_the_window_and_links_land_on_their_targets(opened, report, options):
    page = opened(report, **options)
    assert cut_off(page) == []
    assert shown(section(page, "edge[learning_rate=9]"), ".agreement tbody tr")[0] == (
        "imperative non-finite baseline 3 of 3 100% (44% to 100%) 4"
    )
    for link in page.locator(".answers a, nav a").all():
        link.dispatch_event("click")
        on_top = """() => {
          const target = document.getElementById(location.hash.slice(1)), box = target.getBoundingClientRect();
          const hit = document.elementFromPoint(box.left + 20, box.top + 3);
          return target.contains(hit) || hit.contains(target);
        }"""
        assert page.evaluate(on_top), link.inner_text()


def test_the_filter_takes_a_workload_or_a_variant(opened, report):
    page = opened(report)
    page.fill("#filter", "rate=9")
    assert shown(page, ".answers li > a") == ["edge[learning_rate=9]"]
    assert shown(page, ".workload h2") == ["edge[learning_rate=9] unusable"]
    assert shown(page, ".heat tbody tr") == ["9" + " 3 of 3" * 5]
    page.fill("#filter", "FAULTY")
    assert shown(page, ".heat") == [] and len(shown(page, ".speed tbody tr")) == 5

    page.fill("#filter", "hybridized")
    assert shown(page, ".answers li > a") == WORKLOADS
    assert {row.split()[0] for row in shown(page, ".workload tbody th:has(.variant)")} == {"hybridized"}
    assert all("hybridized" in row for row in shown(page, ".checks tbody tr"))
    assert shown(page, ".finding .cause") == ["dead_units", "metric", "divergence"]
    assert drawn(page.locator(".chart").first).locator(".series").count() == 1
    assert shown(page, ".heat tr") == ["optimizer.learning_rate hybridized", "0.1 0 of 3", "9 3 of 3"]
    page.locator(".answers .cause").first.click()
    assert "wrong_gradient" in shown(page, ".finding .cause")

    page.fill("#filter", "no such thing")
    assert shown(page, "#filtered") == ["Nothing here has “no such thing” in its name."]
    assert shown(page, ".workload") == []


def test_a_chart_is_read_by_keyboard_and_by_touch(opened, report):
    page = opened(report, **PHONE)
    chart = section(page, "plain").locator(".chart")
    assert read(chart, "ArrowRight").startswith("imperative, seed 0, mean of steps 0 to 1: loss 1.98 (also hybridized,")
    assert read(chart, "ArrowRight", "ArrowDown").startswith("hybridized, seed 0, mean of steps 2 to 3: loss 1.902 ")
    chart.get_by_role("button", name="imperative").tap()
    chart.locator("select").select_option("seed 2")
    box = chart.locator(".plot").bounding_box()
    chart.locator(".plot").tap(position={"x": box["width"] - 2, "y": 180})
    assert chart.locator("output").inner_text() == (
        "hybridized, seed 2, mean of steps 198 to 199: loss 0.03626 (also static, symbolic and amp)"
    )


def test_a_loss_above_1e32_has_axis_labels_and_a_chart_can_be_zoomed(opened, report):
    page = opened(report)
    chart = section(page, "edge[learning_rate=9]").locator(".chart")
    assert ticks(chart, "y") == ["1", "1e7", "1e14", "1e21", "1e28", "1e35"]
    assert read(chart, "End").startswith("imperative, seed 0, step 4: first non-finite step")
    assert read(chart, "ArrowLeft").startswith("imperative, seed 0, step 3: loss 3e38")

    box = chart.locator(".plot").bounding_box()
    page.mouse.move(box["x"] + 0.1 * box["width"], box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 100)
    page.mouse.up()
    assert ticks(chart, "x") == ["1", "2"]
    chart.locator(".plot").dblclick()
    assert ticks(chart, "x") == ["0", "1", "2", "3", "4", "5"]


def test_print_keeps_every_row_mark_and_chart(opened, report):
    page = opened(report, color_scheme="dark")
    rows, charts = len(shown(page, "tbody tr")), page.locator(".chart").count()
    assert page.locator(".plot svg").count() < charts == 6
    page.pdf(page_ranges="1")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})
    assert page.locator(".plot svg:visible").count() == charts
    assert len(shown(page, "tbody tr")) == rows == 6 * 3 * 5 - 5 + 2 + len(shown(page, ".checks tbody tr"))
    assert shown(section(page, "faulty"), ".tag.bad") == ["wrong"] * 4
    assert cut_off(page) == []
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_theme_is_followed_and_variants_are_distinct_in_it(opened, report, scheme):
    def rgb(colour):
        return [int(part) for part in re.findall(r"\d+", colour)]

    page = opened(report, color_scheme=scheme)
    body = "(name) => getComputedStyle(document.body)[name]"
    paper, ink = (rgb(page.evaluate(body, name)) for name in ("backgroundColor", "color"))
    assert (max(paper) < 40) == (scheme == "dark") and contrast(paper, ink) > 7

    chart = drawn(page.locator(".chart").first)
    chart.locator("select").select_option("seed 0")
    looks = chart.locator(".series").evaluate_all("""all => all.map((series) => {
      const line = getComputedStyle(series.querySelector(".line"));
      return [line.stroke, line.strokeDasharray, series.querySelector(".point").getAttribute("d")];
    })""")
    colours, dashes, shapes = zip(*looks, strict=True)
    assert len(set(dashes)) == len(set(shapes)) == 5
    for vision, (first, second) in itertools.product(VISIONS, itertools.combinations(colours, 2)):
        assert distance(rgb(first), rgb(second), vision) > 20, (vision, first, second)
