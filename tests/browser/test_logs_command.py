from pathlib import Path

from bench.cli.logs import logs
from tests.support.browser import PHONE, cut_off, read, shown, ticks
from tests.support.logs import ODD_NAME, folder

__all__ = ["folder"]  # Fixtures.


def test_the_page(opened, tmp_path):
    Path("never.log").write_text("loss=nan\nloss=nan\n")
    logs([Path("good.log"), Path(ODD_NAME), Path("never.log")], tmp_path)
    page = opened(tmp_path / "logs.html")
    page.wait_for_function("() => document.querySelectorAll('.plot svg').length === 4")
    assert "<img src=x onerror=alert(1)>" in page.locator(".finding").first.inner_text()
    assert page.locator("img, .finding b, .finding i").count() == 0
    assert "not matched runs" in page.inner_text(".warning")
    first, second = (page.locator("figure").nth(index).bounding_box() for index in (0, 1))
    assert first["y"] == second["y"]
    page.set_viewport_size(PHONE["viewport"])
    assert cut_off(page) == []
    page.fill("#filter", "good")
    assert shown(page, "tbody th") == ["good.log"]


def test_a_loss_of_0_is_a_point_on_a_logarithmic_axis(opened, tmp_path):
    Path("zero.log").write_text("loss=5\nloss=0.1\nloss=0\nloss=0.02\n")
    logs([Path("zero.log")], tmp_path)
    chart = opened(tmp_path / "logs.html").locator(".chart")
    assert ticks(chart, "y") == ["0", "0.01", "0.1", "1", "10"]
    assert chart.locator(".line").get_attribute("d").count("L") == 3
    assert read(chart, "End", "ArrowLeft") == "loss, line 3: loss 0"
    assert chart.locator(".cursor").get_attribute("cy") == chart.locator(".axes line").first.get_attribute("y1")


def test_the_filter_takes_only_files_and_a_loss_that_is_one_term_is_pointed_out(opened, tmp_path):
    Path("train.log").write_text("loss=5\nloss=4\n")
    Path("terms.log").write_text("train_box_loss=5, train_cls_loss=2\ntrain_box_loss=4, train_cls_loss=1\n")
    logs([Path("train.log"), Path("terms.log")], tmp_path)
    page = opened(tmp_path / "logs.html")
    assert "several losses and no total" in page.inner_text('.finding[data-name="terms.log"]')
    page.fill("#filter", "train")
    assert shown(page, ".chart h3") == shown(page, "tbody th") == ["train.log"]
