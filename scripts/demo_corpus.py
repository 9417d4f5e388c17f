"""Build the demo's German-English corpus from Home Assistant's interface strings.

The strings are the work of the Home Assistant project and its translators
(https://www.home-assistant.io, Apache-2.0). The wheel is read as a zip and never installed.
"""

import hashlib
import json
import random
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

VERSION = "2026.12.2"
SHA256 = "ba1da4daddd82935861078a7dfd118e8e9565b0e0a38bc670c9aa559870ef6e6"
LANGUAGES = ("de", "en")
MAX_WORDS = 30
# Whole components go to each part, so that no part repeats another's wording about one device.
# The pairs are few, so that a few minutes are enough to learn them and then back-translate.
SHARES = {"valid": 0.015, "test": 0.03, "mono.de": 0.42, "mono.en": 0.42, "train": 0.115}

Pair = tuple[str, str]


def fetch_wheel(folder: Path) -> Path:
    wheel = folder / f"homeassistant-{VERSION}-py3-none-any.whl"
    if not wheel.is_file():
        flags = ["--quiet", "--no-deps", "--only-binary", ":all:", "--ignore-requires-python"]
        command = ["pip", "download", *flags, "--dest", str(folder), f"homeassistant=={VERSION}"]
        subprocess.run([sys.executable, "-m", *command], check=True)
    if hashlib.sha256(wheel.read_bytes()).hexdigest() != SHA256:
        sys.exit(f"{wheel} does not have the expected sha256: delete it and try again")
    return wheel


def join_by_key(german: Any, english: Any) -> Iterator[Pair]:
    if isinstance(german, dict) and isinstance(english, dict):
        for key in sorted(german.keys() & english.keys()):
            yield from join_by_key(german[key], english[key])
    elif isinstance(german, str) and isinstance(english, str):
        yield " ".join(german.split()), " ".join(english.split())


def is_usable(line: str) -> bool:
    """[%key:...%] refers to another string, and is no text."""
    return 0 < len(line.split()) <= MAX_WORDS and "[%" not in line


def read_components(wheel: Path) -> list[list[Pair]]:
    """Each component's pairs. No line appears twice in the corpus, in either language."""
    components, seen = [], set[str]()
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        folders = sorted(n.removesuffix("de.json") for n in names if n.endswith("/de.json"))
        for folder in folders:
            if not folder.endswith("/translations/") or f"{folder}en.json" not in names:
                continue
            trees = (json.loads(archive.read(f"{folder}{name}.json")) for name in LANGUAGES)
            pairs = []
            for pair in join_by_key(*trees):
                if all(map(is_usable, pair)) and seen.isdisjoint(pair):
                    seen.update(pair)
                    pairs.append(pair)
            components.append(pairs)
    return components


def split(components: list[list[Pair]]) -> dict[str, list[Pair]]:
    """Deal the components, each to the part that is furthest below its share."""
    total = sum(map(len, components))
    parts: dict[str, list[Pair]] = {name: [] for name in SHARES}
    for pairs in random.Random(0).sample(components, len(components)):
        roomy = [name for name in SHARES if len(pairs) <= 0.1 * SHARES[name] * total]
        roomy = roomy or ["mono.de", "mono.en"]
        parts[min(roomy, key=lambda name: len(parts[name]) / SHARES[name])] += pairs
    return parts


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, pairs in split(read_components(fetch_wheel(folder))).items():
        stem, _, only = name.partition(".")
        for side, language in enumerate(LANGUAGES):
            if only in ("", language):
                text = "".join(pair[side] + "\n" for pair in pairs)
                (folder / f"{stem}.{language}").write_text(text, encoding="utf-8")
        print(f"{name}: {len(pairs):,} lines")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
