"""mgnmt adapt."""

import json
import re
import shutil
from dataclasses import replace

import pytest

import mgnmt_fairseq
from mgnmt_fairseq.recipe.finish.tuning import Tuner
from mgnmt_fairseq.recipe.plan.systems import BASE, SYSTEMS
from mgnmt_fairseq.store.checkpoints import Checkpoint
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
    assert lines_of(out / "data-bin/dict.en.txt") == [
        *lines_of(model / "data-bin/dict.en.txt"),
        "! 1",
    ]
    for name in ("text/train.de", "text/valid.de"):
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


def test_a_direction_that_is_worse_once_tuned_keeps_its_old_weights_and_fast_its_settings(
    model, text, tmp_path, monkeypatch
):
    old = Manifest.read(model).decoding["en"]

    def cut_english_short(self, pairs, *_):
        if self.tabulate.source == "en":
            return replace(old, fast_settings={"max_len_b": 1}), len(pairs)
        return replace(self.decoding, settings={"max_len_b": 1}), len(pairs)

    monkeypatch.setattr(Tuner, "tune", cut_english_short)
    assert adapt_in_domain(model, text, tmp_path, rate=1e-9) == (["de-en.pt", "model.pt"], 1)
    assert Manifest.read(tmp_path).decoding["en"].fast_settings == old.fast_settings


def write_new_pairs(text, folder):
    """Those of test and mono, in which the dog has another name."""
    for language, (old, new) in {"de": ("hund", "dackel"), "en": ("dog", "puppy")}.items():
        lines = [x for stem in ("test", "mono") for x in lines_of(text / f"{stem}.{language}")]
        (folder / f"new.{language}").write_text("\n".join(lines).replace(old, new) + "\n")
    return folder / "new"


def test_new_pairs_teach_new_words_and_more_time_goes_on_with_them(model, text, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    flags = "--max-tokens 400 --lr 0.01 --dropout 0 --word-dropout 0 --max-updates"
    printed = mgnmt(
        "adapt", model, "--train", write_new_pairs(text, tmp_path), flags, "120 --out", first
    ).stderr
    assert "de-en: adapting helped: in the new domain, BLEU went from" in printed
    assert "de-en: in the old domain, BLEU went from" in printed
    assert "old domain, before" in (first / "report.html").read_text()
    assert "▁puppy 1" in lines_of(first / "data-bin/dict.en.txt")
    assert "dackel" in lines_of(first / "data-bin/words.de.txt")
    lines = [line for line in lines_of(first / "text/valid.de") if "dackel" in line]
    outputs = cli.translate(first, lines, "--fast")
    assert sum("puppy" in line for line in outputs) > len(outputs) / 2

    old, pairs = lines_of(model / "text/train.de"), lines_of(first / "text/train.de")
    count = len(pairs) - len(old)
    assert pairs[count:] == old and set(lines_of(first / "text/valid.de")).isdisjoint(pairs)
    mgnmt("adapt", first, flags, "2 --out", second)
    assert f"train[:{count}]=0.75" in lines_of(second / "commands.sh")[-1]
    for path in (first / "text").glob("*.??"):
        assert (second / "text" / path.name).read_bytes() == path.read_bytes()


def test_harm_in_both_directions_takes_back_the_new_subwords_too(model, text, tmp_path):
    out, flags = tmp_path / "out", "--max-updates 2 --lr 3 --pseudo-search greedy --out"
    write_new_pairs(text, tmp_path)
    printed = mgnmt("adapt", model, f"--mono en={tmp_path}/new.en --valid {text}/valid", flags, out)
    assert " new)" in printed.stderr
    for name in ("dict.en.txt", "sentencepiece.en.model", "words.en.txt"):
        assert (out / "data-bin" / name).read_bytes() == (model / "data-bin" / name).read_bytes()
    lines = lines_of(tmp_path / "new.de")[:9], lines_of(tmp_path / "new.en")[:9]
    old, new = (mgnmt_fairseq.load(each).score(*lines, "de", "en") for each in (model, out))
    assert old == new


@pytest.mark.slow
def test_two_networks_without_text_back_translate_for_each_other(text, new_domain, tmp_path):
    base, out = tmp_path / "base", tmp_path / "out"
    cli.train(
        text, base, "--system gnmt --vocabulary separate --untie-output-embeddings --max-updates 2"
    )
    shutil.rmtree(base / "text")
    domain = f"--mono en={new_domain}/mono.en --valid {new_domain}/valid"
    mgnmt("adapt", base, domain, "--max-updates 2 --max-tokens 200 --out", out)
    (command,) = (line for line in lines_of(out / "commands.sh") if "fairseq-train" in line)
    for flag in ("-s de -t en", "--mono-only", f"--teacher-path {out}/stages/base-2/"):
        assert flag in command
    before, after = (weights(out / "stages" / name) for name in (BASE, "forward"))
    old = Checkpoint.read(base / "de-en.pt").weights
    tables = [key for key in old if old[key].shape != before[key].shape and "network" in key]
    assert any("untied" in key for key in tables)
    for key in tables:
        assert before[key][:-1].equal(old[key]) and not after[key].equal(before[key])
    assert len(cli.translate(out, ["maus hund!"])) == 1


def test_existing_weights_can_go_through_two_mixed_stages_and_fine_tuning(
    model, text, tmp_path, monkeypatch
):
    *_, mixed, finetune = SYSTEMS["mgnmt"].stages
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
    assert [age - ages[0] for age in ages] == [0, 2, 4, 4]
    assert all(f"the last checkpoint of {stage.name}" in printed for stage in stages[1:])


@pytest.mark.slow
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
        ("--minutes 1 --mono {mono} --decoder-layers=3", "mgnmt", "the model keeps its shape"),
        ("--minutes 1 --mono {mono} --fp32 --bf16", "mgnmt", "--bf16 cannot be honoured"),
        ("--minutes 1", "other", "is of an unknown --system other"),
        ("--minutes 1", "jbt", "has no text of its own to go on with: give --train or --mono"),
        ("--minutes 1 --mono {mono}", "jbt", "has no valid pairs, so nothing could show"),
    ],
)
def test_what_cannot_be_adapted_is_refused(model, new_domain, tmp_path, flags, system, message):
    base = shutil.copytree(model, tmp_path / "base")
    record = json.loads((base / "model.json").read_text())
    (base / "model.json").write_text(json.dumps({**record, "system": system}))
    if "has no" in message:
        shutil.rmtree(base / "text")
    flags = flags.format(mono=f"en={new_domain}/mono.en")
    assert message in error_of("adapt", base, flags, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
