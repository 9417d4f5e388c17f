"""The manual's links lead somewhere, and its examples run."""

import re
from pathlib import Path

import pytest

from tests.support.doc_examples import Reader, lay_out_files

ROOT = Path(__file__).parent.parent
PAGES = [
    *map(ROOT.joinpath, ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")),
    *sorted(ROOT.glob("docs/*.md")),
]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
NOT_CODE = {"", "text", "json"}  # formulas, files and output


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them: lower case, no punctuation, and a number after a repeated one."""
    titles = re.findall(r"^#+ +(.*)$", prose(page), re.MULTILINE)
    slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    repeats = [slugs[:index].count(slug) for index, slug in enumerate(slugs)]
    return {f"{slug}-{n}" if n else slug for slug, n in zip(slugs, repeats, strict=True)}


def broken_links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def examples(page):
    blocks = FENCED.findall(page.read_text(encoding="utf-8"))
    return [(language, code) for language, code in blocks if language not in NOT_CODE]


def name_of(page):
    return page.name


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_resolves(page):
    assert list(broken_links(page)) == []


def test_a_missing_page_or_heading_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# The `mgnmt` command's use\n## Twice\n## Twice\n```sh\n# comment\n```\n"
        "[1](#the-mgnmt-commands-use) [2](a.md#twice-1) [3](https://example.org/x) `[4](code)`\n"
        "[5](b.md) [over two\nlines](a.md#twice-2) [7](#comment)\n"
    )
    assert list(broken_links(page)) == ["b.md", "a.md#twice-2", "#comment"]


@pytest.mark.parametrize("page", filter(examples, PAGES), ids=name_of)
def test_the_examples_run_in_order(page, text, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lay_out_files(text, model)
    earlier = [code for other in PAGES[: PAGES.index(page)] for _, code in examples(other)]
    reader = Reader("".join(earlier))
    for language, code in examples(page):
        reader.follow(language, code)


@pytest.mark.parametrize(
    ("language", "code", "complaint"),
    [
        ("ruby", "puts 1", "cannot run a ruby block"),
        ("sh", "make install", "cannot place"),
        ("sh", "mgnmt --version && mgnmt --help", "cannot place"),
        ("sh", "scripts/gone", "no such script"),
        ("sh", "mgnmt translate --form de", "No such option"),
        ("sh", "fairseq-train ... --distributed-rank 0 --no-such-flag", "--no-such-flag"),
        ("python", "mgnmt_fairseq.open('model/')", "no attribute open"),
    ],
)
def test_a_wrong_example_is_noticed(language, code, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((AssertionError, AttributeError), match=complaint):
        Reader().follow(language, code)
