import re

import pytest
import sacrebleu

from tests.support.commands import PLAIN, fairseq, generate, logs, texts, train


@pytest.mark.parametrize(
    ("scheme", "pieces"), [("sentencepiece", r"▁\1 \2"), ("subword_nmt", r"\1@@ \2")]
)
def test_validation_bleu_is_sacrebleus_on_whole_words(data, tmp_path, scheme, pieces):
    text = data.parent / "text"
    for name in ("train.de", "train.en", "valid.de", "valid.en"):
        split = re.sub(r"([a-z]+)(\d+)", pieces, (text / name).read_text())
        (tmp_path / name).write_text(split, encoding="utf-8")
    sets = f"--trainpref {tmp_path}/train --validpref {tmp_path}/valid --destdir {tmp_path}"
    fairseq("preprocess", "-s de -t en", sets)
    flags = "--translators all --max-update 120 --max-tokens-valid 100 --eval-bleu"
    logged = logs(
        train(tmp_path, tmp_path, PLAIN, flags, """--eval-bleu-args '{"beam": 2}'"""), "valid"
    )[-1]

    for source, target in (("de", "en"), ("en", "de")):
        flags = f"-s {source} -t {target} --beam 2 --post-process {scheme}"
        outputs = texts(generate(tmp_path, tmp_path / "checkpoint_last.pt", flags))
        references = (text / f"valid.{target}").read_text().splitlines()
        expected = sacrebleu.corpus_bleu(outputs, [references]).score
        assert 0 < expected < 100
        assert logged[f"bleu_{source}-{target}"] == pytest.approx(expected, abs=0.01)
