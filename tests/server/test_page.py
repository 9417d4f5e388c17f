"""The server's page in a real browser. CHROMIUM names one, if there is none on the PATH."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.serving import serving
from tests.support.shouting import Shouter

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)
PHONE, DESKTOP = {"width": 320, "height": 640}, {"width": 1280, "height": 800}

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium: install it, or set CHROMIUM")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def url():
    with serving(Shouter(("de", "en"), ("en", "de")), Shouter(("en", "fr"))) as url:
        yield url


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[offline])
        yield browser.new_page()
        browser.close()


@pytest.fixture
def page(tab, url):
    """Afterwards, it must have raised no error and asked no other server."""
    requests, errors = [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
    tab.set_viewport_size(DESKTOP)
    tab.goto(url)
    expect(tab.get_by_label("From")).to_have_value("de")
    yield tab
    assert not errors and all(each.startswith(url) for each in requests)


def box(page, name):
    return page.get_by_role("textbox", name=name, exact=True)


def test_everything_works_by_keyboard(page):
    expect(box(page, "Text")).to_be_focused()
    page.keyboard.type("Ein Hund")
    expect(box(page, "Translation")).to_have_value("EIN HUND")
    expect(page.locator("#back")).to_have_text("ein hund")

    for key in ("Tab", "Tab", "ArrowDown"):
        page.keyboard.press(key)
    expect(box(page, "Translation")).to_have_value("EIN HUND!")
    expect(page.locator("#back")).to_have_text("ein hund!")

    for key in [*["Shift+Tab"] * 4, "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_label("From")).to_have_value("en")
    expect(box(page, "Text")).to_have_value("EIN HUND!")
    expect(box(page, "Translation")).to_have_value("ein hund!")


def test_text_stays_text_and_fits_a_phone(page):
    page.set_viewport_size(PHONE)
    text = f"</textarea><img src=x onerror=alert(1)><b>{'w' * 200}</b>"
    box(page, "Text").fill(text)
    expect(page.locator("#back")).to_have_text(text)
    expect(page.locator("#alternatives label").last).to_contain_text("<img src=x")
    assert page.locator("img, b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    above, below = (box(page, name).bounding_box() for name in ("Text", "Translation"))
    assert below["y"] >= above["y"] + above["height"] and below["width"] > 0.85 * PHONE["width"]


def test_a_direction_without_a_way_back_offers_none(page):
    page.get_by_label("From").select_option("en")
    page.locator("#target").select_option("fr")
    box(page, "Text").fill("a dog")
    expect(box(page, "Translation")).to_have_value("A DOG")
    expect(page.get_by_role("button", name="Swap")).to_be_disabled()
    expect(page.get_by_text("Translated back")).to_be_hidden()


def test_an_error_replaces_the_last_translation(page):
    box(page, "Text").fill("kurz")
    expect(box(page, "Translation")).to_have_value("KURZ")
    box(page, "Text").fill("lang " * 200)
    expect(page.get_by_role("alert")).to_contain_text("exceeds text limit")
    expect(box(page, "Translation")).to_have_value("")


def test_a_late_answer_does_not_replace_a_newer_one(page):
    held = []
    page.route("**/translate", lambda route: held.append(route), times=1)
    with page.expect_request("**/translate"):
        box(page, "Text").fill("alt")
    box(page, "Text").fill("neu")
    expect(page.locator("#back")).to_have_text("neu")
    held[0].fulfill(json={"translatedText": "ALT", "alternatives": []})
    page.evaluate("fetch('health').then((response) => response.json())")
    assert box(page, "Translation").input_value() == "NEU"
