"""Chromium, and what the tests ask of a page in it."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.needs import chromium_path, need

TABLET = {"viewport": {"width": 768, "height": 1000}, "has_touch": True}
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True}

_CUT_OFF = """() => {
  const width = document.documentElement.clientWidth;
  const cells = [...document.querySelectorAll("td, th, pre, dd, .answers p, .plot")];
  const cut = cells.filter((cell) => cell.checkVisibility() && cell.getBoundingClientRect().right > width);
  const scrolling = [...document.querySelectorAll("html, .scroll")].filter((box) => box.scrollWidth > box.clientWidth);
  return [...cut, ...scrolling].map((element) => element.innerText.slice(0, 60));
}"""


@contextmanager
def chromium():
    need("Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path(), args=["--disable-quic"])
        yield browser
        browser.close()


def open_offline(browser, path, problems, **options):
    """Any console error, dialog or request for something that is not a page of ours is added to `problems`."""
    page = browser.new_page(**{"offline": True, "viewport": {"width": 1200, "height": 900}} | options)
    page.set_default_timeout(20_000)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))
    page.goto(path.as_uri())
    return page


def cut_off(page):
    """The text of all that reaches past the window's right edge, or has to be scrolled sideways."""
    return page.evaluate(_CUT_OFF)


def shown(scope, selector):
    """The text of each visible element, with its white space collapsed."""
    return [" ".join(text.split()) for text in scope.locator(selector).locator("visible=true").all_inner_texts()]


def drawn(figure):
    """The chart, once it has been scrolled to and drawn."""
    figure.scroll_into_view_if_needed()
    figure.locator(".plot svg").wait_for()
    return figure


def ticks(figure, axis):
    return drawn(figure).locator(f".axes .{axis}").all_text_contents()


def read(figure, *keys):
    """What the chart says after these keys."""
    for key in keys:
        drawn(figure).locator(".plot").press(key)
    return figure.locator("output").inner_text()
