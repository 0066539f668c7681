"""What a reader does with report.html: sorting, filtering, going back, reading a chart and copying a command."""

import pytest

from bench.report.derived import rebuild
from tests.support import reports
from tests.support.browser import PHONE, TABLET, drawn, read, shown
from tests.support.helpers import made_result

BY_SPEED = ["imperative", "hybridized", "static", "symbolic"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return rebuild(reports.varied(tmp_path_factory.mktemp("varied"))).path / "report.html"


def is_in_view(element):
    box = element.bounding_box()
    return 0 <= box["y"] <= box["y"] + box["height"] <= element.page.viewport_size["height"]


def test_rows_sort_by_a_heading_and_on_a_phone_by_a_menu(opened, report):
    page = opened(report)
    table = page.locator(".speed").first
    for _ in range(2):
        table.get_by_role("button", name="speed-up").click()
    assert shown(table, ".variant") == [*reversed(BY_SPEED), "amp"]
    page.set_viewport_size(PHONE["viewport"])
    table.locator("select").select_option("speed-up, ascending")
    assert shown(table, ".variant") == [*BY_SPEED, "amp"]


def test_filtering_from_far_down_shows_the_top_of_the_matches_and_typing_moves_nothing(opened, report):
    page = opened(report)
    page.locator("#environment").scroll_into_view_if_needed()
    page.locator("#filter").click()
    places = set()
    for key in "faulty":
        page.keyboard.press(key)
        places.add(page.evaluate("scrollY"))
    assert len(places) == 1 and is_in_view(page.locator("#filtered"))
    assert page.locator("#filtered").bounding_box()["y"] > page.locator("nav").bounding_box()["height"]


def test_back_brings_the_filter_back_with_its_text(opened, report):
    page = opened(report)
    page.fill("#filter", "faulty")
    page.locator("nav").get_by_text("Notes").click()
    page.goto("about:blank")
    page.go_back()
    assert (page.input_value("#filter"), shown(page, ".answers li > a")) == ("faulty", ["faulty"])


def test_a_loss_chart_opens_on_the_seed_that_went_wrong_and_marks_that_step(opened, tmp_path):
    def runs(plan):
        odd = reports.DIVERGING if plan.seed == 3 else {}
        return [reports.usual_run(name, plan.seed, **odd if name == "symbolic" else {}) for name in BY_SPEED]

    page = opened(rebuild(made_result(tmp_path, runs, variants=BY_SPEED)).path / "report.html")
    chart = drawn(page.locator(".chart"))
    assert (chart.locator("select").input_value(), chart.locator(".series").count()) == ("seed 3", 4)
    assert shown(chart, ".coinciding") == ["imperative, hybridized and static coincide."]
    mark, grid = (
        chart.locator(".mark"),
        chart.locator(".axes line").evaluate_all("all => all.map((x) => x.y1.baseVal.value)"),
    )
    assert mark.get_attribute("x1") == mark.get_attribute("x2")
    assert float(mark.get_attribute("y1")) < min(grid) < max(grid) < float(mark.get_attribute("y2"))


@pytest.mark.parametrize("options", [PHONE, {}], ids=["390", "1200"])
def test_the_keyboard_reads_a_value_in_view_and_copies_a_command(opened, report, options):
    page = opened(report, **options)
    chart = drawn(page.locator(".chart").first)
    chart.locator(".plot").evaluate("plot => plot.scrollIntoView({block: 'end'})")
    assert "loss 1.98" in read(chart, "Home") and is_in_view(chart.locator("output"))

    finding = page.locator(".finding").first
    command = finding.locator(".command").first.inner_text()
    finding.get_by_role("button", name="Copy").first.press("Enter")
    page.locator("#filter").press("Control+V")
    assert page.input_value("#filter") == command and command.startswith("matchbench run")


@pytest.mark.parametrize("options", [PHONE, TABLET], ids=["390", "768"])
def test_a_narrow_page_labels_its_heat_map_and_bars_and_has_a_way_up(opened, report, options):
    page = opened(report, **options)
    label = "cell => getComputedStyle(cell, '::before').content"
    assert page.locator(".heat tbody th").first.evaluate(label) == '"optimizer.learning_rate"'
    assert page.locator(".drawn").first.evaluate(label) == '"speed-up, drawn to scale"'
    page.locator("#environment").scroll_into_view_if_needed()
    assert is_in_view(page.get_by_role("link", name="Top", exact=True))
    page.get_by_role("link", name="Top", exact=True).tap()
    assert is_in_view(page.locator("h1"))
