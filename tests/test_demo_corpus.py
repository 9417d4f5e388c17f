import json
import zipfile

import pytest

from scripts import demo_corpus


def test_strings_are_joined_by_key_without_references_or_repeats(tmp_path):
    english = {"a": {"b": "Light  on", "c": "Hello {name}"}, "d": "Only English", "e": "Off"}
    english["f"] = "[%key:common::state::off%]"
    german = {"a": {"b": "Licht an", "c": "Hallo {name}"}, "e": "Aus", "f": "Ausgeschaltet"}
    with zipfile.ZipFile(tmp_path / "wheel", "w") as wheel:
        for component in ("lamp", "twin"):
            wheel.writestr(f"components/{component}/translations/en.json", json.dumps(english))
            wheel.writestr(f"components/{component}/translations/de.json", json.dumps(german))
    expected = [[("Licht an", "Light on"), ("Hallo {name}", "Hello {name}"), ("Aus", "Off")], []]
    assert demo_corpus.read_components(tmp_path / "wheel") == expected


def test_each_component_goes_whole_to_one_part():
    components = [[(f"{number}", f"{line}") for line in range(3)] for number in range(1000)]
    parts = demo_corpus.split(components)
    assert sum(len({number for number, _ in pairs}) for pairs in parts.values()) == 1000
    shares = {name: len(pairs) / 3000 for name, pairs in parts.items()}
    assert shares == pytest.approx(demo_corpus.SHARES, abs=0.01)


def test_another_wheel_is_refused(tmp_path):
    (tmp_path / f"homeassistant-{demo_corpus.VERSION}-py3-none-any.whl").write_text("other")
    with pytest.raises(SystemExit, match="sha256"):
        demo_corpus.fetch_wheel(tmp_path)
