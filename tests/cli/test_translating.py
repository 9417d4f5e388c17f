"""mgnmt translate, evaluate and export, and the Python interface."""

import json
import shutil
import subprocess
import sys

import pytest

import mgnmt_fairseq
from mgnmt_fairseq.text.scoring import scores
from tests.support import toy_text
from tests.support.cli import error_of, lines_of, mgnmt, translate


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize(("source", "target"), [("de", "en"), ("EN", "de-DE")])
def test_the_language_is_learnt_in_both_directions(model, text, source, target, fast):
    lines, references = (lines_of(text / f"test.{name[:2].lower()}") for name in (source, target))
    outputs = mgnmt_fairseq.load(model).translate(lines, source=source, target=target, fast=fast)
    assert sum(map(str.__eq__, outputs, references)) > 0.85 * len(lines)


def test_every_line_has_one_line_of_output(model, text):
    short = lines_of(text / "train.de")[:30]
    lines = [
        "",
        short[0].replace(" ", "\r"),
        " \t",
        " ".join(short),
        "hund 犬 🐕 </s>.",
        "ä" * 3000,
        "",
    ]
    result = mgnmt("translate", model, "--from de --to en", stdin="\n".join(lines * 2) + "\n")
    outputs, alone = result.stdout.split("\n")[:-1], translate(model, short)
    assert outputs[:4] == outputs[7:11] == ["", alone[0], " \t", " ".join(alone)]
    assert outputs[4] and outputs[5] and len(outputs) == 14
    assert not any(mark in result.stdout for mark in ("<unk>", "⁇", "▁", "<0x"))
    assert "line 6: a sentence is too long for the model" in result.stderr


def test_output_comes_as_input_does_with_nothing_else(model):
    command = ["mgnmt", "translate", model, "--from", "de", "--to", "en"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:
        for words in ([0, 1, 2], [3, 4]):
            process.stdin.write(toy_text.say(words, "de") + "\n")
            assert process.stdout.readline() == toy_text.say(words, "en") + "\n"
        assert process.communicate() == ("", "")
    assert process.returncode == 0


def test_help_imports_nothing_heavy():
    code = (
        "import sys, mgnmt_fairseq.cli.main; print({'torch', 'numpy', 'babel'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_parts_of_a_score_add_up(model, text, tmp_path):
    shutil.copytree(model, tmp_path / "m")
    record = json.loads((model / "model.json").read_text())
    settings = {"fusion_weight": 0.2, "rerank_backward_weight": 0.5, "rerank_lm_weight": 0.1}
    record["decoding"]["de"] |= {"settings": settings, "fast_settings": {"em_iterations": 0}}
    (tmp_path / "m/model.json").write_text(json.dumps(record))
    # A candidate with a sign that its source lacks would be left out.
    lines = [line for line in lines_of(text / "test.de") if "<" in line and line.count(" ") > 2][:5]

    *found, blank = map(json.loads, translate(tmp_path / "m", [*lines, ""], "--nbest 7 --json"))
    assert (blank["translation"], blank["candidates"]) == ("", [])
    assert [each["translation"] for each in found] == translate(tmp_path / "m", lines, "--beam 7")
    for candidates in (each["candidates"] for each in found):
        assert len(candidates) == 7
        assert candidates == sorted(candidates, key=lambda candidate: -candidate["score"])
        for candidate in candidates:
            parts = candidate["parts"]
            assert list(parts) == ["translator", "fusion", "target_lm", "backward"]
            assert sum(parts.values()) == pytest.approx(candidate["score"])
            assert parts["fusion"] == pytest.approx(2 * parts["target_lm"], rel=0.1)

    translator = mgnmt_fairseq.load(tmp_path / "m")
    best = [each[0] for each in translator.nbest(lines, "de", "en", fast=True)]
    rescored = translator.score(lines, [each.text for each in best], "de", "en")
    assert rescored == pytest.approx([each.parts["translator"] for each in best], abs=1e-4)


def sacrebleu(reference, output, pair):
    command = ["sacrebleu", reference, "-i", output, "-l", pair, "-m", "bleu", "chrf", "-w", "4"]
    return [
        (each["score"], each["signature"]) for each in json.loads(subprocess.check_output(command))
    ]


def test_evaluate_equals_the_sacrebleu_command(model, text, tmp_path):
    shutil.copy(text / "test.de", tmp_path)
    (tmp_path / "test.en").write_text((text / "test.en").read_text().replace("cat", "tiger"))
    (tmp_path / "output").write_text("\n".join(translate(model, lines_of(text / "test.de"))) + "\n")
    printed = mgnmt("evaluate", model, "--json --test", tmp_path / "test").stdout
    results = [json.loads(line) for line in printed.splitlines()]
    assert [each["direction"] for each in results] == ["de-en", "de-en", "en-de", "en-de"]
    found = [(round(each["score"], 4), each["signature"]) for each in results[:2]]
    assert found == sacrebleu(tmp_path / "test.en", tmp_path / "output", "de-en")


@pytest.mark.parametrize(
    ("language", "output", "reference", "tokeniser"),
    [
        ("zh-CN", "今天下雨了。", "今天没有下雨了。", "zh"),
        ("ja", "今日は雨が降っています。", "昨日は雨が降っていました。", "ja-mecab"),
    ],
)
def test_chinese_and_japanese_get_their_tokenisers(
    tmp_path, language, output, reference, tokeniser
):
    (tmp_path / "output").write_text(output + "\n")
    (tmp_path / "reference").write_text(reference + "\n")
    found = [
        (round(value, 4), signature)
        for value, signature in scores([output], [reference], language).values()
    ]
    assert found == sacrebleu(tmp_path / "reference", tmp_path / "output", f"en-{language[:2]}")
    assert f"tok:{tokeniser}" in found[0][1]


def test_two_models_are_compared_by_a_paired_test(model, text, tmp_path):
    shutil.copytree(model, tmp_path / "curt")
    record = json.loads((model / "model.json").read_text())
    record["decoding"]["de"]["settings"] |= {"max_len_b": 2}
    (tmp_path / "curt/model.json").write_text(json.dumps(record))
    printed = mgnmt("evaluate", model, tmp_path / "curt", "--to en --test", text / "test").stdout
    scored = [line for line in printed.splitlines() if "nrefs:1" in line]
    assert ["p = 0.0005" in line for line in scored] == [False, False, True, True]
    same = mgnmt("evaluate", model, tmp_path / "curt", "--from en --test", text / "test").stdout
    assert same.count("p = 1.0000") == 2


def test_saved_translations_score_as_their_model_does(model, tmp_path):
    (tmp_path / "test.de").write_text("hund 4711 katze.\nmaus kuh %s.\n")
    (tmp_path / "test.en").write_text("cat 4711 dog.\ncow mouse %s.\n")
    (tmp_path / "other.en").write_text("cat 411 dog.\ncow cow cow mouse %s.\n")
    test = ("--from de --to en --test", tmp_path / "test")
    printed = mgnmt("evaluate", model, *test, "--save", tmp_path / "out").stdout
    assert "numbers kept 100.0%, protected spans kept 100.0%, outputs that loop 0.0%" in printed

    systems = (model, tmp_path / f"out/{model.name}.de-en.txt", tmp_path / "other.en")
    printed = mgnmt("evaluate", *systems, *test, "--json").stdout
    own, saved, other = map(json.loads, printed.splitlines()[1::2])
    assert (saved["score"], saved["p_value"]) == (own["score"], 1.0)
    assert list(other["fidelity"].values()) == [0.0, 1.0, 0.5]
    assert "outputs that loop 50.0%" in mgnmt("evaluate", systems[2], *test).stdout

    assert "say which with --to" in error_of("evaluate", *systems, "--test", test[1])
    assert "need a model" in error_of("evaluate", systems[2], *test, "--fast")
    systems[2].write_text("cat dog.\n")
    assert "has 1 lines, but" in error_of("evaluate", systems[2], *test)


def test_evaluate_says_when_test_sentences_were_in_training(model, tmp_path):
    seen = [lines_of(model / f"text/train.{language}")[0] for language in ("de", "en")]
    rows = ["de\ten", f"{seen[0]}\tdog dog", f"hund hund\t{seen[1]}", "kuh kuh\tcow cow"]
    (tmp_path / "test.tsv").write_text("\n".join(rows))
    command = ("evaluate", model, "--fast --to en --test", tmp_path / "test.tsv")
    assert "2 of the 3 test pairs have a sentence that" in mgnmt(*command).stderr
    (tmp_path / "test.tsv").write_text("\n".join(rows[::3]))
    assert "trained on" not in mgnmt(*command).stderr


def test_evaluate_warns_once_of_each_kind_of_fault(model, tmp_path):
    long = " ".join(["hund kuh"] * 150)
    rows = ["de\ten", "hund\tdog", *(f"{long} {last}\t{long}" for last in ("maus", "katze", "kuh"))]
    (tmp_path / "test.tsv").write_text("\n".join(rows))
    printed = mgnmt("evaluate", model, "--fast --to en --test", tmp_path / "test.tsv").stderr
    (warning,) = [line for line in printed.splitlines() if "too long for the model" in line]
    assert f"de-en, {model}, line 2 and 2 more: " in warning


def test_a_glossary_file_serves_either_direction(model, tmp_path):
    terms = tmp_path / "terms.csv"
    terms.write_text("en,de\nhound,hund\nbig puss,katze\n")
    (output,) = translate(model, ["maus hund kuh katze."], "--glossary", terms)
    assert "hound" in output and "big puss" in output and "dog" not in output
    (back,) = mgnmt_fairseq.load(model).translate(["cow big puss."], "en", "de", glossary=terms)
    assert "katze" in back
    assert "nothing.csv" in error_of("translate", model, "--from de --to en --glossary nothing.csv")


def test_a_model_folder_can_be_exported(model, tmp_path):
    mgnmt("export", model, "--from en --to de --out", tmp_path / "out")
    assert (tmp_path / "out/model.bin").exists()


def test_misuse_gets_a_message(model, tmp_path):
    command = ("translate", model, "--from de --to en")
    assert "only from de to en and from en to de" in error_of(
        "translate", model, "--from de --to fr"
    )
    assert "--nbest needs --json" in error_of(*command, "--nbest 2")
    assert "needs at least --beam 3" in error_of(*command, "--nbest 3 --beam 2 --json")
    assert "the input, line 1: this is not UTF-8" in error_of(*command, stdin=b"b\xe4r.\n")
    assert "has no model.json" in error_of("translate", tmp_path, "--from de --to en")
    translator = mgnmt_fairseq.load(model)
    with pytest.raises(TypeError, match="a list of lines"):
        translator.translate("hund katze.", "de", "en")
    with pytest.raises(ValueError, match="2 lines but 1 translations"):
        translator.score(["a", "b"], ["c"], "de", "en")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.pt", lambda data: data[:5000], "is cut short"),
        ("model.json", lambda data: data.replace(b'format": ', b'format": 9'), "upgrade"),
        ("model.json", lambda data: data[:50], "is damaged"),
        ("data-bin/dict.en.txt", lambda data: data.replace(b"dog", b"dug"), "another dictionary"),
        ("data-bin/sentencepiece.de.model", lambda data: data[:500], "cut short"),
    ],
)
def test_a_damaged_folder_is_refused_by_file(model, tmp_path, name, damage, message):
    shutil.copytree(model, tmp_path / "m")
    (tmp_path / "m" / name).write_bytes(damage((model / name).read_bytes()))
    error = error_of("translate", tmp_path / "m", "--from de --to en")
    assert name in error and message in error
