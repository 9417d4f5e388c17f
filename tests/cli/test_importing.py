import io
import shutil
from pathlib import Path

import pytest
import sentencepiece

import mgnmt_fairseq
from mgnmt_fairseq.store.checkpoints import Checkpoint
from mgnmt_fairseq.text.subwords import (
    PLACEHOLDER_SYMBOLS,
    PLACEHOLDERS,
    Preprocessed,
    Preprocessing,
    SentencePiece,
    is_tokenised,
)
from tests.support import cli
from tests.support.commands import generate, texts

STORED = Path(__file__).parents[1] / "formats"


def flags(stock, out):
    return f"--subwords {stock}/codes --tokenizer moses --out {out}"


def test_it_translates_raw_text_as_fairseq_generate_did(stock, tmp_path):
    cli.mgnmt("import", stock / "de-en.pt", flags(stock, tmp_path / "one"))
    plain = "--task translation --post-process --tokenizer moses"
    printed = generate(stock / "data-bin", stock / "de-en.pt", plain)
    lines = cli.lines_of(stock / "raw.valid.de")
    assert cli.translate(tmp_path / "one", lines) == texts(printed, "D")
    assert cli.lines_of(tmp_path / "one/text/valid.de") == lines
    assert "only from de to en" in cli.error_of("translate", tmp_path / "one", "--from en --to de")
    assert str(stock) not in str(Checkpoint.read(tmp_path / "one/model.pt").state["cfg"])

    cli.mgnmt("export", tmp_path / "one", "--from de --to en --out", tmp_path / "exported")
    assert cli.translate(tmp_path / "exported", lines) == texts(printed, "D")


def test_two_checkpoints_with_other_codes_and_fastbpe(stock, tmp_path):
    _, *merges = cli.lines_of(stock / "codes")
    (tmp_path / "codes").write_text("".join(f"{merge} 7\r\n" for merge in merges))
    subwords = f"--subwords de={tmp_path}/codes --subwords fr={stock}/codes --langs nl,fr"
    checkpoints = f"{stock}/de-en.pt {stock}/en-de.pt"
    cli.mgnmt("import", checkpoints, subwords, f"--out {tmp_path}/both")
    assert mgnmt_fairseq.load(tmp_path / "both").directions == (("nl", "fr"), ("fr", "nl"))
    converted = tmp_path / "both/data-bin/subword-nmt.nl.codes"
    assert converted.read_text() == (stock / "codes").read_text()


def test_adapting_reads_monolingual_text_as_the_model_does(stock, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    cli.mgnmt("import", stock / "de-en.pt", stock / "en-de.pt", flags(stock, old))
    lines = [line.replace(".", ", Elch!").title() for line in cli.lines_of(stock / "raw.train.en")]
    (tmp_path / "mono.en").write_text("".join(f"{line}\n" for line in lines[:100]))
    given = f"--mono en={tmp_path}/mono.en --max-updates 2 --threads 1 --insist"
    cli.mgnmt("adapt", old, given, "--out", new)
    assert cli.lines_of(new / "subwords/mono.en")[0].endswith(" , elch !")
    added = {line.split()[0] for line in cli.lines_of(new / "subwords/added.en.txt")}
    assert "!" in added and not any(map(str.isupper, added))
    for name in ("data-bin/preprocessing.de.json", "data-bin/preprocessing.en.json"):
        assert (new / name).read_text() == (old / name).read_text()


def test_a_model_of_one_direction_can_be_tuned(stock, tmp_path):
    cli.mgnmt("import", stock / "de-en.pt", flags(stock, tmp_path / "one"))
    printed = cli.mgnmt("tune", tmp_path / "one").stderr
    assert "de-en: BLEU" in printed and "en-de" not in printed


def test_a_checkpoint_of_the_plugin_needs_no_options(tmp_path):
    cli.mgnmt("import", STORED / "2/model.pt", "--out", tmp_path / "model")
    printed = generate(STORED / "2/data-bin", STORED / "2/model.pt", "--post-process sentencepiece")
    pairs = zip(texts(printed, "S"), texts(printed, "D"), strict=True)
    untagged = {line: output for line, output in pairs if "<" not in line + output}
    assert cli.translate(tmp_path / "model", untagged) == list(untagged.values()) != []
    assert len(mgnmt_fairseq.load(tmp_path / "model").directions) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("{stock}/de-en.pt", "give --subwords"),
        ("{stock}/en-de.pt {stock}/en-de.pt --subwords {stock}/codes", "both checkpoints"),
        ("{stock}/codes", "not a fairseq checkpoint"),
        ("{stock}/de-en.pt --subwords {stock}/train.de", "does not hold BPE codes"),
        ("{stock}/de-en.pt --subwords {stock}/de-en.pt", "does not hold BPE codes"),
        ("{stock}/de-en.pt --subwords {tmp}/other", "did not make the subwords"),
        ("{stock}/de-en.pt --data {stored}/2/data-bin", "symbols, but"),
        ("{stock}/de-en.pt --subwords {stock}/codes --truecased", "has no capitals"),
        ("{stored}/2/model.pt --subwords {stock}/codes", "not a sentencepiece model"),
        ("{stored}/2/model.pt --langs nl,fr", "cannot rename"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(stock, tmp_path, arguments, cause):
    (tmp_path / "other").write_text("#version: 0.2\nq q\n")
    given = arguments.format(stock=stock, stored=STORED, tmp=tmp_path)
    assert cause in cli.error_of("import", given, "--out", tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["other"]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # in fairseq
@pytest.mark.parametrize("name", ["train.de-en.de.bin", "valid.de-en.en.idx"])
def test_a_binarised_file_that_is_cut_short_is_refused(stock, tmp_path, name):
    data = shutil.copytree(stock / "data-bin", tmp_path / "data")
    (data / name).write_bytes((data / name).read_bytes()[:12])
    given = f"{stock}/de-en.pt --data {data} {flags(stock, tmp_path / 'model')}"
    assert f"cannot read the binarised {name[:5]}" in cli.error_of("import", given)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({",": 500, "&apos;s": 9, "@-@": 9, "A": 9}, Preprocessing(True, True, True)),
        ({",": 500, "'s": 9, "&": 9, "a": 9}, Preprocessing(True, case="lower")),
        ({",": 500, "s,": 90, "A": 9}, Preprocessing()),
        ({"▁,": 500, ",": 3, "▁A": 9}, Preprocessing(True)),
        ({"▁.": 500, "@": 18, "-": 10, "▁A": 9}, Preprocessing(True, splits_hyphens=True)),
        ({"▁,": 3, ",": 500, "▁a": 9, "<0xA0>": 1}, Preprocessing(case="lower")),
    ],
)
def test_a_dictionary_shows_how_its_text_was_prepared(counts, expected):
    assert Preprocessing.evident_from(counts, is_tokenised(counts)) == expected


@pytest.mark.parametrize("counts", [{"▁,": 1, ",": 1}, {"▁": 600, ",": 500}, {"a": 9, "。": 50}])
def test_a_dictionary_may_not_show_it(counts):
    assert is_tokenised(counts) is None


def test_text_survives_moses_and_a_sentencepiece_model_without_bytes(tmp_path):
    written, line = io.BytesIO(), "the man &apos;s T @-@ shirt , &quot; Rex &quot; ."
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([line] * 9), model_writer=written, model_type="bpe", vocab_size=60
    )
    (tmp_path / "model").write_bytes(written.getvalue())
    inner = SentencePiece(tmp_path / "model")
    subwords = Preprocessed(inner, Preprocessing(True, True, True, "true"), "en")
    assert subwords.split('The man\'s T-shirt, "Rex".') == inner.split(line)
    assert subwords.hidden_characters(inner.split(line)) == ["'", '"', "&"]

    text = f"The {PLACEHOLDERS[1]}'s T-shirt, {PLACEHOLDERS[0]}."
    pieces = subwords.split(text)
    assert [piece for piece in pieces if "slot" in piece] == [
        PLACEHOLDER_SYMBOLS[1],
        PLACEHOLDER_SYMBOLS[0],
    ]
    assert subwords.join(pieces) == text
