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
    assert outputs[:4] == outputs[7:11] == ["", alone[0], "", " ".join(alone)]
    assert outputs[4] and outputs[5] and len(outputs) == 14
    assert not any(mark in result.stdout for mark in ("<unk>", "⁇", "▁", "<0x"))
    assert "translating it in 30 parts" in result.stderr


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
    lines = lines_of(text / "test.de")[:5]

    *found, blank = map(json.loads, translate(tmp_path / "m", [*lines, ""], "--nbest 7 --json"))
    assert blank == {"translation": "", "candidates": []}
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


def test_two_models_are_compared_by_paired_bootstrap(model, text, tmp_path):
    shutil.copytree(model, tmp_path / "curt")
    record = json.loads((model / "model.json").read_text())
    record["decoding"]["de"]["settings"] |= {"max_len_b": 2}
    (tmp_path / "curt/model.json").write_text(json.dumps(record))
    printed = mgnmt("evaluate", model, tmp_path / "curt", "--to en --test", text / "test").stdout
    assert ["p = 0.001" in line for line in printed.splitlines()] == [False, False, True, True]
    same = mgnmt("evaluate", model, tmp_path / "curt", "--from en --test", text / "test").stdout
    assert same.count("p = 1.000") == 2


def test_a_model_folder_can_be_exported(model, tmp_path):
    mgnmt("export", model, "--from en --to de --out", tmp_path / "out")
    assert (tmp_path / "out/model.bin").exists()


def test_misuse_gets_a_message(model, tmp_path):
    command = ("translate", model, "--from de --to en")
    assert "between de and en" in error_of("translate", model, "--from de --to fr")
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
        ("model.json", lambda data: data.replace(b'format": 1', b'format": 99'), "upgrade"),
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
