"""LibreTranslate's API, with a stand-in for the models."""

import logging

import pytest
from libretranslatepy import LibreTranslateAPI

from mgnmt_fairseq.server.app import Access
from mgnmt_fairseq.server.workers import Models
from mgnmt_fairseq.text.checks import Fault
from tests.support.serving import Shouter, ask, serving

GERMAN, ENGLISH = "Ein Hund läuft über die Wiese.", "A dog is running across the meadow."
FRENCH = "Un chien court dans le pré, et les enfants jouent."
SORBIAN = "Pos běži přez łuku a dźěći sej w zahrodźe hraja."
DE_EN = {"source": "de", "target": "en"}
SITE = "https://tools.example"


class Fragile(Shouter):
    def translate_messages(self, messages, *direction, **options):
        if ("secret",) in messages:
            raise ValueError(f"cannot translate {messages}")
        return super().translate_messages(messages, *direction, **options)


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
                "q": '<p class="a">b &lt; <i translate="no">c</i><script>d</script>',
                "format": "html",
            },
            {"translatedText": '<p class="a">B &lt; <i translate="no">c</i><script>d</script>'},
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


def translate_detected(url, q, target="en"):
    return ask(url, "/translate", {"q": q, "source": "auto", "target": target})


def test_each_item_of_a_list_has_its_own_language(url):
    found = translate_detected(url, [GERMAN, ENGLISH, ENGLISH.lower(), "12"]).content
    assert found["translatedText"] == [GERMAN.upper(), ENGLISH, ENGLISH.lower(), "12"]
    assert [each["language"] for each in found["detectedLanguage"]] == ["de", "en", "en", "en"]


@pytest.mark.parametrize(("clear", "language"), [(GERMAN, "de"), (ENGLISH, "en")])
def test_an_item_that_could_be_either_follows_the_others(url, clear, language):
    found = translate_detected(url, [clear, "Status"]).content["detectedLanguage"]
    assert found[1]["language"] == language and found[1]["confidence"] < 90


def test_a_language_that_the_server_does_not_have_is_named_and_refused():
    with serving(Shouter(("de", "en"))) as url:
        for q, name in ((FRENCH, "the text"), ([GERMAN, FRENCH], "item 2 of q")):
            answer = translate_detected(url, q)
            assert answer.status == 400
            assert f"{name} seems to be in French" in answer.content["error"]
        assert translate_detected(url, "Собака бежит по лугу.").status == 400
        assert ask(url, "/detect", {"q": FRENCH}).content[0]["language"] == "fr"


def test_a_language_that_the_identifier_lacks_is_told_by_its_words():
    words = {"hsb": SORBIAN.split()[:7], "dsb": ["pjas", "a"]}
    with serving(Shouter(("hsb", "de")), Shouter(("dsb", "de")), words=words) as url:
        found = translate_detected(url, [SORBIAN, GERMAN], "de").content["detectedLanguage"]
        assert [each["language"] for each in found] == ["hsb", "de"]
        assert "French" in translate_detected(url, FRENCH, "de").content["error"]


def test_without_a_word_list_such_a_language_is_found_by_elimination():
    with serving(Shouter(("hsb", "de"))) as url:
        found = translate_detected(url, SORBIAN, "de").content
        assert found["detectedLanguage"]["language"] == "hsb"
    with serving(Shouter(("hsb", "de")), Shouter(("dsb", "de"))) as url:
        answer = translate_detected(url, SORBIAN, "de")
    assert answer.status == 400 and "may be in dsb or hsb" in answer.content["error"]


def test_a_posts_mention_and_hashtag_stay(url):
    mention = '<a href="/@garden" class="u-url mention">@<span>garden</span></a>'
    hashtag = '<a href="/tags/water" class="mention hashtag" rel="tag">#<span>water</span></a>'
    post = f"<p>%s {mention} <b>%s</b> {hashtag}</p>"
    answer = ask(url, "/translate", DE_EN | {"q": post % ("mit", "im"), "format": "html"})
    assert answer.content["translatedText"] == post % ("MIT", "IM")


@pytest.mark.parametrize("stop", [".", ""])
@pytest.mark.parametrize("form", ["text", "html"])
def test_a_long_line_reaches_the_worker_in_small_batches(stop, form):
    model, line = Shouter(("de", "en")), " ".join(f"Satz {n} endet{stop}" for n in range(3000))
    with serving(model, char_limit=50_000) as url:
        answer = ask(url, "/translate", DE_EN | {"q": line, "format": form})
    assert answer.content["translatedText"] == line.upper()
    assert len(model.batches) > 4 and all(sum(map(len, each)) < 10_000 for each in model.batches)


def test_the_memory_comes_first_and_a_reviewer_is_told(tmp_path):
    memory = tmp_path / "de.po"
    header = 'msgid ""\nmsgstr "Language: de\\n"\n'
    entries = {"a <b>": "Ja.", "Two\\n_lines": "Zwei\\n_Zeilen"}
    memory.write_text(
        header + "".join(f'\nmsgid "{x}"\nmsgstr "{y}"\n' for x, y in entries.items())
    )
    models = Shouter(("de", "en"), ("en", "de")), Shouter(("en", "fr"))
    with serving(*models, memory=[memory]) as url:
        q = ["Zwei\n_Zeilen", "Ja. Nein.", "Nein.\nWieso?"]
        assert ask(url, "/translate", DE_EN | {"q": q, "review": True}).content == {
            "translatedText": ["Two\n_lines", "a <b> NEIN.", "NEIN.\nWIESO?"],
            "origin": ["memory", "model", "model"],
            "confidence": [None, 0.75, 0.481],
            "calibrated": [False, True, True],
            "faults": [[], [], ["loop"]],
            "warnings": [[], [], [Fault.LOOP.value]],
        }
        html = ask(url, "/translate", DE_EN | {"q": "Ja.", "format": "html"}).content
        assert html == {"translatedText": "a &lt;b&gt;"}
        for target, translation in (("de", "Ja."), ("fr", "A <B>")):
            found = ask(url, "/translate", {"q": "a <b>", "source": "en", "target": target})
            assert found.content["translatedText"] == translation


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (DE_EN, 400, "Invalid request: missing q parameter"),
        ("q=a&source=de", 400, "missing target parameter"),
        (DE_EN | {"q": 1}, 400, "$.q"),
        (DE_EN | {"q": ["a", None]}, 400, "$.q[1]"),
        (DE_EN | {"q": "a", "source": "xx"}, 400, "cannot translate from xx to en"),
        (DE_EN | {"q": "a", "target": "fr"}, 400, "cannot translate from de to fr"),
        ({"q": "a", "source": "xx", "target": "xx"}, 400, "cannot translate from xx to xx"),
        ({"q": "12", "source": "auto", "target": "xx"}, 400, "xx"),
        (DE_EN | {"q": "a", "review": "perhaps"}, 400, "$.review"),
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
