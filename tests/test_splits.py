"""scripts/splits, on imitations of the two public corpora."""

import gzip
import json
import random

import pytest
from click.testing import CliRunner

from scripts import splits

CHUNK = """<ParallelChunk><en>
  <Alignment>
    <DiscourseConnective>However</DiscourseConnective>
  </Alignment>, line {0}.</en><fr>Ligne {0} <DiscourseConnective>donc</DiscourseConnective>.</fr>
</ParallelChunk>"""


def lines_of(path):
    return gzip.decompress(path.read_bytes()).decode().splitlines()


def images(path):
    return {int(line.split()[-1]) for line in lines_of(path)}


@pytest.fixture
def multi30k(tmp_path):
    def write(task, name, lines):
        path = tmp_path / f"clone/data/task{task}/raw/{name}.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress("".join(f"{line}\n" for line in lines).encode()))

    for language in ("de", "en", "fr"):
        write(1, f"train.{language}", (f"{language} {image}" for image in range(29_000)))
        for split in ("val", "test_2016_flickr"):
            write(1, f"{split}.{language}", [f"{language} {split}"])
    for language in ("de", "en"):
        for number in range(1, 6):  # the fourth and the fifth description are the same
            described = (f"{language} {min(number, 4)} {image}" for image in range(29_000))
            write(2, f"train.{number}.{language}", described)
    write(2, "val.1.en", (f"en 1 {image}" for image in range(29_000)))
    return tmp_path / "clone"


def test_multi30k_is_cut_by_image_without_repeats_or_held_out_lines(multi30k, tmp_path):
    printed = CliRunner().invoke(splits.main, [str(tmp_path), "--multi30k", str(multi30k)]).output
    order = list(range(29_000))
    random.Random(0).shuffle(order)
    main, captions = tmp_path / "multi30k-10k", tmp_path / "captions-en-fr"
    assert lines_of(main / "train.fr.gz") == [f"fr {image}" for image in order[:10_000]]
    assert images(main / "mono.en.gz") == images(captions / "mono.en.gz") == {*order[10_000:19_500]}
    assert images(main / "mono.de.gz") == set(order[19_500:])
    assert images(captions / "mono.fr.gz") == {*order[:10_000], *order[19_500:]}
    assert "multi30k-10k/mono.en.gz: 28,500 lines, NOT the same" in printed
    assert "multi30k-10k/mono.de.gz: 47,500 lines" in printed
    expected = json.loads(splits.CHECKSUMS.read_text())
    assert {path.stem for path in captions.iterdir()} == set(expected["captions-en-fr"])


def test_europarl_is_cut_by_line_and_loses_its_markup(tmp_path):
    ranges = {"train": slice(0, 2), "valid": slice(2, 3), "test": slice(3, 4)}
    monolingual = {"en": slice(4, 6), "fr": slice(6, 8)}
    (tmp_path / "xml-files").mkdir()
    for name, numbers in (("ep-00", [0, 1, 2, 3]), ("ep-01", [4, 2, 6, 7])):
        chunks = "".join(map(CHUNK.format, numbers))
        (tmp_path / f"xml-files/{name}.xml").write_text(f"<DOCUMENT>{chunks}</DOCUMENT>")
    files = splits.europarl(tmp_path, ranges, monolingual)["europarl-20k"]
    assert files["train.en"] == ["However, line 0.", "However, line 1."]
    assert files["mono.en"] == ["However, line 4."]
    assert files["mono.fr"] == ["Ligne 6 donc.", "Ligne 7 donc."]
