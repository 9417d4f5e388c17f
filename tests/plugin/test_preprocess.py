"""fairseq-preprocess with the plugin writes what it writes without."""

from itertools import product

import pytest
from fairseq.data import Dictionary

from mgnmt_fairseq.plugin.data.corpus import QuickDictionary
from tests.support.commands import PLUGIN, fairseq

LINES = ["a b  c", "", "b new <unk> a\tnew", "c"]


@pytest.fixture
def dictionary(tmp_path):
    (tmp_path / "dict.txt").write_text("a 3\nb 2\nc 1\n")
    return tmp_path / "dict.txt"


@pytest.mark.parametrize("workers", [1, 2])
def test_the_files_and_the_count_of_unknown_words_are_fairseqs(dictionary, tmp_path, workers):
    (tmp_path / "mono.de").write_text("".join(line + "\n" for line in LINES))
    flags = f"--only-source -s de --srcdict {dictionary} --trainpref {tmp_path}/mono"
    for name, task in (("stock", ""), ("ours", PLUGIN)):
        printed = fairseq(
            "preprocess", task, flags, f"--workers {workers} --destdir {tmp_path / name}"
        )
        assert "4 sents, 13 tokens, 15.4% replaced" in printed
    for name in ("dict.de.txt", "train.de-None.de.bin", "train.de-None.de.idx"):
        assert (tmp_path / "ours" / name).read_bytes() == (tmp_path / "stock" / name).read_bytes()


def test_every_way_to_encode_a_line_is_fairseqs(dictionary):
    def encoded(kind, line, **options):
        loaded, seen = kind.load(str(dictionary)), []
        tokens = loaded.encode_line(line, consumer=lambda *pair: seen.append(pair), **options)
        unknown = [symbol for symbol, index in seen if index == loaded.unk()]
        return tokens.tolist(), tokens.dtype, unknown, loaded.symbols

    lines = [*LINES, " a\u00a0b\u2028c\x1cnew\u200bc\r\n"]
    for line, add, eos, reverse in product(lines, *[(False, True)] * 3):
        options = {"add_if_not_exist": add, "append_eos": eos, "reverse_order": reverse}
        assert encoded(QuickDictionary, line, **options) == encoded(Dictionary, line, **options)
