"""The server's page in a real browser. CHROMIUM names one, if there is none on the PATH."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.serving import Shouter, serving

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)
PHONE, DESKTOP = {"width": 320, "height": 640}, {"width": 1280, "height": 800}

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium: install it, or set CHROMIUM")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    memory = tmp_path_factory.mktemp("memory") / "memory.tsv"
    memory.write_text("de\ten\nGuten Tag\tHello\n")
    models = Shouter(("de", "en"), ("en", "de")), Shouter(("en", "fr"))
    with serving(*models, memory=[memory]) as url:
        yield url


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[offline])
        yield browser.new_page(permissions=["clipboard-read", "clipboard-write"])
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
    tab.unroute_all(behavior="ignoreErrors")
    tab.evaluate("sessionStorage.clear()")
    tab.goto("about:blank")
    assert not errors and all(each.startswith(url) for each in requests)


def box(page, name):
    return page.get_by_role("textbox", name=name, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name)


def enter(page, text, translation=None):
    """Types without the usual pause, and waits for `translation` if one is given."""
    box(page, "Text").fill(text)
    box(page, "Text").press("Control+Enter")
    if translation is not None:
        expect(box(page, "Translation")).to_have_value(translation)


def hold(page, text):
    """Keeps the requests to translate `text` waiting, in the list that it returns."""
    held = []

    def handle(route):
        held.append(route) if route.request.post_data_json["q"] == text else route.fallback()

    page.route("**/translate", handle)
    return held


def release(page, held):
    """Lets the latest request go on. The page has cancelled any earlier one."""
    page.evaluate("fetch('health').then((response) => response.json())")
    held[-1].continue_()
    page.unroute_all(behavior="ignoreErrors")


def expect_input(page, source, text):
    expect(page.get_by_label("From")).to_have_value(source)
    expect(box(page, "Text")).to_have_value(text)


def test_everything_works_by_keyboard(page):
    expect(box(page, "Text")).to_be_focused()
    page.keyboard.type("Ein Hund")
    expect(box(page, "Translation")).to_have_value("EIN HUND")
    expect(page.locator("#back")).to_have_text("ein hund")

    for key in ("Tab", "Tab", "Tab", "ArrowDown"):
        page.keyboard.press(key)
    expect(box(page, "Translation")).to_have_value("EIN HUND!")
    expect(page.locator("#back")).to_have_text("ein hund!")

    for key in [*["Shift+Tab"] * 5, "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_label("From")).to_have_value("en")
    expect(box(page, "Text")).to_have_value("EIN HUND!")
    expect(box(page, "Translation")).to_have_value("ein hund!")


def test_text_stays_text_and_fits_a_phone(page):
    page.set_viewport_size(PHONE)
    text = f"</textarea><img src=x onerror=alert(1)><b>{'w' * 200}</b>"
    enter(page, text)
    expect(page.locator("#back")).to_have_text(text)
    expect(page.locator("#alternatives label").last).to_contain_text("<IMG SRC=X")
    assert page.locator("img, b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    above, below = (box(page, name).bounding_box() for name in ("Text", "Translation"))
    assert below["y"] >= above["y"] + above["height"] and below["width"] > 0.85 * PHONE["width"]


def test_a_direction_without_a_way_back_offers_none(page):
    page.get_by_label("From").select_option("en")
    page.locator("#target").select_option("fr")
    enter(page, "a dog", "A DOG")
    expect(button(page, "Swap")).to_be_disabled()
    expect(page.get_by_text("Translated back")).to_be_hidden()


def test_a_late_answer_does_not_replace_a_newer_one(page):
    held = hold(page, "alt")
    enter(page, "alt")
    enter(page, "neu", "NEU")
    held[0].fulfill(json={"translatedText": "ALT", "alternatives": []})
    page.evaluate("fetch('health').then((response) => response.json())")
    assert box(page, "Translation").input_value() == "NEU"


def test_it_shows_that_it_is_working_and_an_old_alternative_does_not_stop_it(page):
    enter(page, "alt", "ALT")
    held = hold(page, "neu")
    enter(page, "neu")
    page.get_by_label("ALT!!", exact=True).check()
    expect(page.get_by_role("status")).to_have_text("Translating…")
    expect(button(page, "Copy")).to_be_disabled()
    release(page, held)
    expect(box(page, "Translation")).to_have_value("NEU")
    expect(page.locator("#back")).to_have_text("neu")
    expect(page.get_by_role("status")).not_to_contain_text("Translating")


@pytest.mark.parametrize("is_quick", [False, True])
def test_swapping_twice_brings_back_what_was_typed(page, is_quick):
    enter(page, "Ein Hund", "EIN HUND")
    if is_quick:
        hold(page, "EIN HUND")
    button(page, "Swap").click()
    expect_input(page, "en", "EIN HUND")
    expect(box(page, "Translation")).to_have_value("" if is_quick else "ein hund")
    button(page, "Swap").click()
    expect_input(page, "de", "Ein Hund")
    expect(box(page, "Translation")).to_have_value("EIN HUND")


@pytest.mark.parametrize(("swaps", "source", "text"), [(1, "en", "NEU"), (2, "de", "Neu")])
def test_a_swap_waits_for_the_translation_under_way(page, swaps, source, text):
    enter(page, "alt", "ALT")
    held = hold(page, "Neu")
    enter(page, "Neu")
    button(page, "Swap").click(click_count=swaps)
    expect_input(page, "de", "Neu")
    release(page, held)
    expect(page.locator("#back")).to_have_text("NEU" if swaps == 1 else "neu")
    expect_input(page, source, text)


def test_going_back_restores_the_text_with_its_languages(page, url):
    enter(page, "Ein Hund", "EIN HUND")
    button(page, "Swap").click()
    page.goto(f"{url}health")
    page.go_back()
    expect_input(page, "en", "EIN HUND")
    expect(box(page, "Translation")).to_have_value("ein hund")
    button(page, "Swap").click()
    expect_input(page, "de", "Ein Hund")


@pytest.mark.parametrize("has_clipboard", [True, False])
def test_the_chosen_translation_is_copied(page, has_clipboard):
    page.evaluate("window.clipboard = navigator.clipboard")
    if not has_clipboard:
        page.evaluate("Object.defineProperty(navigator, 'clipboard', {value: undefined})")
    text = f"{has_clipboard}".upper()
    enter(page, text, text)
    page.get_by_label(f"{text}!", exact=True).check()
    button(page, "Copy").click()
    expect(button(page, "Copied")).to_be_visible()
    assert page.evaluate("clipboard.readText()") == f"{text}!"


def test_characters_are_counted_against_the_limit(page):
    enter(page, "😀" * 499 + "a", "😀" * 499 + "A")
    expect(page.locator("#count")).to_have_text("500 / 500 characters")
    enter(page, "lang " * 250, "")
    expect(page.locator("#count")).to_have_text("1,250 / 500 characters")
    expect(page.get_by_role("alert")).to_contain_text("over the limit by 750")
    button(page, "Swap").click()
    expect_input(page, "de", "lang " * 250)


def test_a_translation_too_long_to_go_back_is_no_error(page):
    enter(page, "Maß " * 125, "MASS " * 125)
    expect(page.get_by_text("too long to be translated back")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize(
    ("status", "message"),
    [(502, "cannot be reached"), (413, "too long"), (200, "unexpected answer")],
)
def test_a_proxys_own_page_becomes_a_plain_message(page, status, message):
    enter(page, "alt", "ALT")
    page.route("**/translate", lambda route: route.fulfill(status=status, body="<h1>nginx</h1>"))
    enter(page, "neu", "")
    expect(page.get_by_role("alert")).to_contain_text(message)
    page.unroute_all(behavior="ignoreErrors")
    if status != 502:  # which is tried again unasked
        button(page, "Try again").click()
    expect(box(page, "Translation")).to_have_value("NEU")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_page_that_opened_while_the_server_was_away_catches_up(page):
    page.route("**/languages", lambda route: route.abort())
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    enter(page, "Hund")
    page.unroute_all(behavior="ignoreErrors")
    expect(box(page, "Translation")).to_have_value("HUND")


def test_the_result_box_grows_and_shrinks_with_its_text(page):
    result = box(page, "Translation")
    height = result.bounding_box()["height"]
    enter(page, "zeile\n" * 40, "ZEILE\n" * 40)
    assert result.evaluate("box => box.scrollHeight <= box.clientHeight")
    enter(page, "zeile", "ZEILE")
    assert result.bounding_box()["height"] == height


def test_it_says_how_far_the_translation_can_be_trusted(page):
    enter(page, "Guten Tag", "Hello")
    expect(page.get_by_role("status")).to_have_text("From the translation memory")
    enter(page, "Wer?", "WER?")
    expect(page.get_by_role("status")).to_have_text("Confidence 0.25")
    expect(page.get_by_role("listitem")).to_contain_text("repeated itself")
    page.get_by_label("WER?!", exact=True).check()  # of which the server has said nothing
    expect(page.get_by_role("status")).to_be_empty()
    expect(page.get_by_role("listitem")).to_have_count(0)
