"""A real browser, and what the report's page must do in it."""

import html
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_browser = pytest.mark.skipif(not CHROMIUM, reason="no Chromium")
WIDTHS = [400, 1280, 1920]
OVERFLOWING = """selector => [...document.querySelectorAll(selector)]
    .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.parentNode.id)"""


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        # It can reach nothing but loopback.
        only = "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"
        yield (browser := playwright.chromium.launch(executable_path=CHROMIUM, args=[only]))
        browser.close()


def as_in_mlflow(browser, report, width):
    """In a frame that allows scripts, and where an address with # would leave the page."""
    page = browser.new_page(viewport={"width": width, "height": 800})
    source = html.escape(report.read_text(encoding="utf-8"))
    style = "position: fixed; inset: 0; width: 100%; height: 100%; border: 0"
    page.set_content(f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{source}"></iframe>')
    return page.frames[1]


def check_layout(frame, width):
    assert frame.evaluate("document.documentElement.scrollWidth") <= width
    assert bool(frame.evaluate(OVERFLOWING, ".table > div")) == (width < 1000), frame.evaluate(
        OVERFLOWING, ".table > div"
    )
    if frame.locator("nav ul").is_visible():
        menu, table = (frame.locator(each).first.bounding_box() for each in ("nav ul", "main"))
        assert menu["x"] + menu["width"] <= table["x"]


def check_navigation(frame):
    frame.locator("main li a").first.click()
    expect(frame.locator("#section-functions")).to_be_in_viewport()
    if not frame.locator("nav ul").is_visible():
        frame.get_by_text("Contents").click()
    frame.locator("nav li a").last.click()
    expect(frame.locator("h2").last).to_be_in_viewport()
    frame.locator("#back").click()
    expect(frame.locator("#section-functions")).to_be_in_viewport()
    frame.get_by_text("↑ Summary").click()
    expect(frame.locator("h1").first).to_be_in_viewport()


def check_figures(frame):
    picture, enlarged = frame.locator("#answer img"), frame.locator("dialog img")
    assert "A chart of verdicts. functions: " in picture.get_attribute("alt")
    small = picture.bounding_box()["width"]
    picture.click()
    assert enlarged.bounding_box()["width"] > 1.3 * small
    frame.locator("dialog").click()
    expect(enlarged).to_be_hidden()
