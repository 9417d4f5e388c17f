"""LibreTranslate's API, with a stand-in for the models."""

import logging

import pytest
from libretranslatepy import LibreTranslateAPI

from mgnmt_fairseq.server.access import Access
from mgnmt_fairseq.server.models import Models
from tests.support.serving import ask, detector, serving
from tests.support.shouting import Shouter

GERMAN, ENGLISH = "Ein Hund läuft über die Wiese.", "A dog is running across the meadow."
DE_EN = {"source": "de", "target": "en"}
SITE = "https://tools.example"


class Fragile(Shouter):
    def translate(self, lines, *direction, fast=False):
        if "secret" in lines:
            raise ValueError(f"cannot translate {lines}")
        return super().translate(lines, *direction)


@pytest.fixture(scope="module")
def url():
    models = Fragile(("de", "en"), ("en", "de")), Shouter(("en", "fr"))
    with serving(*models, origins=[f"{SITE}:443/"]) as url:
        yield url


def test_a_client_from_pypi_connects(url):
    client = LibreTranslateAPI(url, api_key="any")
    assert client.translate(GERMAN, "de", "en") == GERMAN.upper()
    assert client.translate(GERMAN, "auto", "en") == GERMAN.upper()
    assert client.detect(ENGLISH)[0]["language"] == "en"
    assert client.languages() == [
        {"code": "de", "name": "German", "targets": ["en"]},
        {"code": "en", "name": "English", "targets": ["de", "fr"]},
        {"code": "fr", "name": "French", "targets": []},
    ]


@pytest.mark.parametrize(
    ("fields", "answer"),
    [
        ({"q": "a\r\n\n b &lt;"}, {"translatedText": "A\r\n\n B &LT;"}),
        ({"q": ["a", "", "b"]}, {"translatedText": ["A", "", "B"]}),
        ({"q": " ", "format": None, "alternatives": ""}, {"translatedText": " "}),
        ({"q": "a", "source": "DE-at", "target": "en-GB"}, {"translatedText": "A"}),
        ({"q": "a", "source": "en"}, {"translatedText": "a"}),
        (
            {"q": "a\nb", "alternatives": "1"},
            {"translatedText": "A\nB", "alternatives": ["A!\nB!"]},
        ),
        (
            {"q": ["a", " "], "alternatives": 2},
            {"translatedText": ["A", " "], "alternatives": [["A!", "A!!"], []]},
        ),
        (
            {
                "q": '<p title="a">b &lt; <i translate="no">c</i><script>d</script>',
                "format": "html",
            },
            {"translatedText": '<p title="a">B &lt; <i translate="no">c</i><script>d</script>'},
        ),
        (
            {"q": "12 😀", "source": "auto"},
            {"translatedText": "12 😀", "detectedLanguage": {"language": "en", "confidence": 0}},
        ),
    ],
)
def test_answers_have_libretranslates_shape(url, fields, answer):
    assert ask(url, "/translate", DE_EN | fields)[:2] == (200, answer)


def test_parameters_may_come_in_a_form_or_the_url(url):
    def translation(*arguments, **options):
        return ask(url, *arguments, **options).content["translatedText"]

    assert translation("/translate", "q=b%C3%A4r+x&source=de&target=en") == "BÄR X"
    assert translation("/translate?q=a&source=de&target=en", method="POST") == "A"
    assert translation("/translate?target=en", "q=a&q=b&source=de") == ["A", "B"]
    assert translation("/translate", "q[]=a&source=de&target=en") == ["A"]
    part = '--x\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'
    form = "".join(part.format(*field) for field in (DE_EN | {"q": "bär"}).items()) + "--x--\r\n"
    kind = "multipart/form-data; boundary=x"
    assert translation("/translate", form.encode(), Content_Type=kind) == "BÄR"


def test_the_source_is_detected_among_the_servers_languages(url):
    html = {"q": [f"<script>{ENGLISH * 5}</script>{GERMAN}", "OK"], "format": "html"}
    found = ask(url, "/translate", {**html, "source": "auto", "target": "en"}).content
    assert [each["language"] for each in found["detectedLanguage"]] == ["de", "de"]
    found = ask(url, "/translate", {"q": ENGLISH, "source": "auto", "target": "en"}).content
    assert found["translatedText"] == ENGLISH and found["detectedLanguage"]["confidence"] > 90
    dutch = ask(url, "/detect", {"q": "De hond loopt door het gras."}).content
    assert {each["language"] for each in dutch} <= {"de", "en", "fr"}
    assert sum(each["confidence"] for each in dutch) == pytest.approx(100, abs=0.2)


def test_a_language_that_the_identifier_lacks_is_detected_by_elimination():
    sorbian = "Pos běži přez łuku a dźěći sej w zahrodźe hraja."
    assert detector().confidences(sorbian, ["de", "hsb"])[0][0] == "hsb"
    assert detector().confidences(GERMAN, ["hsb", "de"])[0][0] == "de"
    with serving(Shouter(("hsb", "de")), Shouter(("dsb", "de"))) as url:
        answer = ask(url, "/translate", {"q": sorbian, "source": "auto", "target": "de"})
    assert answer.status == 400 and "may be in dsb or hsb" in answer.content["error"]


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (DE_EN, 400, "Invalid request: missing q parameter"),
        ("q=a&source=de", 400, "missing target parameter"),
        (DE_EN | {"q": 1}, 400, "$.q"),
        (DE_EN | {"q": ["a", None]}, 400, "$.q[1]"),
        (DE_EN | {"q": "a", "source": "xx"}, 400, "xx is not supported"),
        (
            DE_EN | {"q": "a", "target": "fr"},
            400,
            "fr is not available as a target language from de",
        ),
        (DE_EN | {"q": "a", "format": "pdf"}, 400, "$.format"),
        (DE_EN | {"q": "a", "alternatives": 11}, 400, "$.alternatives"),
        (DE_EN | {"q": "\ud800"}, 400, "Invalid request"),
        (b"[1]", 400, "Expected `object`"),
        (b'{"q": "\xff"}', 400, "can't decode"),
        ("q=b%E4r&source=de&target=en", 400, "can't decode"),
        pytest.param(
            b'{"q":' + b"[" * 7000 + b"]" * 7000 + b"}", 400, "Invalid request", id="deep"
        ),
        (DE_EN | {"q": "a" * 501}, 400, "request (501) exceeds text limit (500)"),
        (DE_EN | {"q": ["a" * 300] * 2}, 400, "request (600) exceeds"),
        (DE_EN | {"q": [""] * 501}, 400, "request (501) exceeds"),
        (iter([b" " * 20_000]), 413, "body size"),  # sent in chunks, with no length
    ],
)
def test_a_bad_request_gets_an_error_that_names_the_cause(url, body, status, message):
    answer = ask(url, "/translate", body)
    assert answer.status == status and list(answer.content) == ["error"]
    assert message in answer.content["error"]


def test_the_longest_text_passes_however_it_is_escaped(url):
    assert ask(url, "/translate", DE_EN | {"q": "😀" * 500}).status == 200


def test_an_oversized_request_is_refused_before_its_body_is_sent(url):
    assert ask(url, "/translate", b"", Content_Length=str(10**10)).status == 413


def test_other_paths_and_methods_get_errors_of_the_same_shape(url):
    assert ask(url, "/suggest", {}).content == {"error": "404: Not Found"}
    assert ask(url, "/translate")[:2] == (405, {"error": "405: Method Not Allowed"})


def test_a_failure_is_logged_without_its_text(url, caplog):
    with caplog.at_level(logging.DEBUG, "mgnmt_fairseq"):
        answer = ask(url, "/translate", DE_EN | {"q": "secret"})
    assert answer.status == 500 and "ValueError at test_api.py" in caplog.text
    assert "secret" not in caplog.text + answer.content["error"]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *[(name, 200) for name in ("localhost:80", "[::1]:80", "a.localhost", "tools.example")],
        *[(name, 403) for name in ("other.example", "localhost.other.example", "[")],
    ],
)
def test_a_local_server_answers_only_to_its_own_names(url, host, status):
    assert ask(url, "/languages", Host=host).status == status


@pytest.mark.parametrize(
    ("origin", "is_allowed"),
    [
        *[(origin, True) for origin in ("own", SITE, "moz-extension://1234")],
        *[(origin, False) for origin in ("https://other.example", "http://127.0.0.1:1", "null")],
    ],
)
def test_only_allowed_sites_can_use_it_from_a_browser(url, origin, is_allowed):
    origin = origin.replace("own", url.rstrip("/"))
    for body, method in ((None, "OPTIONS"), ("q=a&source=de&target=en", "POST")):
        answer = ask(url, "/translate", body, method=method, Origin=origin)
        assert (answer.status < 300) == is_allowed
        assert answer.headers["Access-Control-Allow-Origin"] == (origin if is_allowed else None)


def test_wrong_settings_are_refused():
    with pytest.raises(ValueError, match="a and b both translate from de to en"):
        Models([("a", Shouter(("de", "en"))), ("b", Shouter(("en", "de"), ("de", "en")))])
    with pytest.raises(ValueError, match="--allow-origin takes"):
        Access("127.0.0.1", ["tools.example"])
