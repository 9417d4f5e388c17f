"""mgnmt adapt."""

import json
import re
import shutil
from dataclasses import replace

import pytest

import mgnmt_fairseq
from mgnmt_fairseq.recipe.systems import BASE, SYSTEMS
from mgnmt_fairseq.recipe.tuning import Tuner
from mgnmt_fairseq.store.model_folder import Manifest
from tests.support import cli, toy_text
from tests.support.checkpoints import weights
from tests.support.cli import error_of, lines_of, mgnmt


def test_a_copy_learns_the_new_domain_from_monolingual_text(model, new_domain, tmp_path):
    base, out = shutil.copytree(model, tmp_path / "base"), tmp_path / "adapted"
    flags = f"--mono en={new_domain}/mono.en --max-updates 40 --max-tokens 400 --lr 0.02 --out"
    printed = mgnmt("adapt", base, flags, out).stderr
    assert "nothing shows whether adapting helped in the new domain" in printed
    assert re.search(r"de-en: in the old domain, BLEU went from [\d.]+ to", printed)
    for name in ("data-bin/dict.en.txt", "text/train.de", "text/valid.de"):
        assert (out / name).read_bytes() == (model / name).read_bytes()
    assert (base / "model.pt").read_bytes() == (model / "model.pt").read_bytes()
    assert "--teacher-refresh average" in lines_of(out / "commands.sh")[-1]
    assert "Training" not in mgnmt("adapt", base, flags, out).stderr
    assert "made with other MODEL" in error_of("adapt", out, flags, out)

    shutil.rmtree(base)
    source, target = toy_text.say([0, 1, 2], "de"), toy_text.say([0, 1, 2], "en", stop="!")
    (before,), (after,) = (
        mgnmt_fairseq.load(folder).score([source], [target], "de", "en") for folder in (model, out)
    )
    assert before < -1 < after


def adapt_in_domain(model, text, out, rate):
    """The checkpoint of each direction, and how many of them are said to have gained nothing."""
    flags = f"--mono en={text}/mono.en --valid {text}/valid --max-updates 3 --lr {rate} --out"
    printed = mgnmt("adapt", model, flags, out).stderr
    told = "adapting gained nothing, so this direction keeps the starting weights"
    assert (out / "report.html").read_text().count(told) == printed.count(told)
    decodings = json.loads((out / "model.json").read_text())["decoding"].values()
    for decoding in decodings:
        assert decoding["valid"]["BLEU"] >= decoding["valid_before"]["BLEU"] > 50
    lines = lines_of(text / "valid.de"), lines_of(text / "valid.en")
    old, new = (mgnmt_fairseq.load(each).score(*lines, "de", "en") for each in (model, out))
    assert old == new
    return [decoding["checkpoint"] for decoding in decodings], printed.count(told)


def test_an_adaptation_that_does_harm_hands_back_the_model_that_it_had(model, text, tmp_path):
    assert adapt_in_domain(model, text, tmp_path, rate=3) == (["model.pt", "model.pt"], 2)


def test_a_direction_that_is_worse_once_tuned_keeps_its_old_weights(
    model, text, tmp_path, monkeypatch
):
    def cut_english_short(self, pairs, *_):
        if self.translator.direction.target != "en":
            return Manifest.read(model).decoding["en"], len(pairs)
        return replace(self.decoding, settings={"max_len_b": 1}), len(pairs)

    monkeypatch.setattr(Tuner, "tune", cut_english_short)
    assert adapt_in_domain(model, text, tmp_path, rate=1e-9) == (["de-en.pt", "model.pt"], 1)


def test_existing_weights_can_go_through_two_mixed_stages_and_fine_tuning(
    model, text, tmp_path, monkeypatch
):
    _, mixed, finetune = SYSTEMS["mgnmt"].stages
    stages = [
        replace(mixed, name="first", start=BASE),
        replace(mixed, name="second", start="first"),
        replace(finetune, start="second"),
    ]
    monkeypatch.setitem(SYSTEMS, "mgnmt", replace(SYSTEMS["mgnmt"], adaptation=stages))
    flags = f"--mono en={text}/mono.en --max-updates 7 --max-tokens 400 --out"
    printed = mgnmt("adapt", model, flags, tmp_path).stderr
    # Weights count the updates that z has had, so each stage has gone on from the one before.
    names = [BASE, *(stage.name for stage in stages)]
    ages = [int(weights(tmp_path / "stages" / name)["version.updates"]) for name in names]
    assert [age - ages[0] for age in ages] == [0, 3, 6, 6]
    assert all(f"the last checkpoint of {stage.name}" in printed for stage in stages)


def test_a_recurrent_model_with_two_vocabularies_keeps_its_shape(text, new_domain, tmp_path):
    shape = "--system mgnmt-rnmt --rnmt-hidden-dim 24 --subwords subword-nmt --vocabulary separate"
    mgnmt(
        "train", cli.sources(text, mono=False), shape, cli.SMALL, "--max-updates 2 --out", tmp_path
    )
    domain = f"--mono de={new_domain}/mono.de --valid {new_domain}/valid"
    mgnmt("adapt", tmp_path, domain, "--pseudo-beam 3 --max-updates 3 --out", tmp_path / "new")
    command = lines_of(tmp_path / "new/commands.sh")[-1]
    for flag in ("--rnmt-hidden-dim 24", "--pseudo-beam 3", "--pseudo-search beam"):
        assert flag in command
    assert lines_of(tmp_path / "new/text/valid.en") == lines_of(new_domain / "valid.en")


@pytest.mark.parametrize(
    ("flags", "system", "message"),
    [
        ("--minutes 1", "mgnmt", "Missing option '--mono'"),
        ("--mono {mono}", "mgnmt", "give a budget"),
        ("--minutes 1 --mono {mono} --decoder-layers=3", "mgnmt", "the model keeps its shape"),
        ("--minutes 1 --mono {mono} --fp32 --bf16", "mgnmt", "--bf16 cannot be honoured"),
        ("--minutes 1 --mono {mono}", "dual", "is of --system dual, and only these can adapt"),
        ("--minutes 1 --mono {mono}", "jbt", "train.de is gone: give --train"),
    ],
)
def test_what_cannot_be_adapted_is_refused(model, new_domain, tmp_path, flags, system, message):
    base = shutil.copytree(model, tmp_path / "base")
    record = json.loads((base / "model.json").read_text())
    (base / "model.json").write_text(json.dumps({**record, "system": system}))
    if "gone" in message:
        shutil.rmtree(base / "text")
    flags = flags.format(mono=f"en={new_domain}/mono.en")
    assert message in error_of("adapt", base, flags, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
