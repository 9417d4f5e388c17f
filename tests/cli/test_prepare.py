"""mgnmt prepare."""

import gzip
import subprocess
import sys

import pytest

from tests.support import cli, commands
from tests.support.cli import error_of, lines_of, mgnmt, sources


def test_the_text_is_cleaned_accounted_for_and_ready_for_fairseq(tmp_path):
    rows = [
        "de\ten",
        "Ein  Ba\u0308r </s>\tA bear <pad>",
        "leer\t",
        "Hallo\tHi",
        "Tag\tDay",
        "x, " * 300 + "\tlong",
    ]
    (tmp_path / "train").write_text("\r\n".join(rows), encoding="utf-16")
    (tmp_path / "valid").write_text('{"translation": {"de": "Hallo", "en": "Hello 犬"}}')
    (tmp_path / "test").write_text("en,de\nDay,Ein Tag\n")
    (tmp_path / "news").write_bytes(gzip.compress(b"Hallo\n\nEin Satz\n"))
    out = tmp_path / "out"
    splits = " ".join(f"--{split} {tmp_path / split}" for split in ("train", "valid", "test"))
    printed = mgnmt(
        "prepare --langs de,en", splits, f"--mono DE={tmp_path}/news --out {out}"
    ).stdout

    assert lines_of(out / "text/train.de")[0] == "Ein Bär </s>"
    assert lines_of(out / "text/train.en") == ["A bear <pad>", "long"]
    assert lines_of(out / "text/mono.de") == ["Ein Satz"]
    assert (
        "read 5, kept 2; skipped 1 with an empty side; "
        "skipped 1 also in valid; skipped 1 also in test" in printed
    )
    assert "read 3, kept 1; skipped 1 also in valid or test; skipped 1 empty" in printed
    assert "unknown; skipped 1 of over 500 subwords" in printed
    pieces = [
        p for name in ("de", "en") for p in (out / f"subwords/valid.{name}").read_text().split()
    ]
    unknown = sum(piece.startswith("<0x") for piece in pieces) / len(pieces)
    assert (
        unknown
        and f"valid de-en: 1 lines, {len(pieces)} subwords, {unknown:.2%} unknown" in printed
    )
    assert "fairseq-preprocess" in (out / "commands.sh").read_text()
    log = commands.train(out / "data-bin", tmp_path, commands.SMALL_MGNMT, "--max-update 2")
    assert "monolingual de text: 1 lines" in log


def test_valid_is_held_out_the_same_way_from_any_format(text, tmp_path):
    pairs = list(zip(lines_of(text / "train.de"), lines_of(text / "train.en"), strict=True))
    (tmp_path / "all.tsv").write_text("".join(f"{x}\t{y}\n" for x, y in pairs))
    one, two = tmp_path / "one", tmp_path / "two"
    mgnmt(f"prepare --langs de,en --train {text}/train --out {one}")
    flags = "--subwords subword-nmt --vocabulary separate --vocab-size 60"
    mgnmt(f"prepare --langs de,en --train {tmp_path}/all.tsv --out {two}", flags)

    valid, train = (lines_of(one / f"text/{split}.de") for split in ("valid", "train"))
    assert len(valid) == 35
    assert valid == lines_of(two / "text/valid.de")
    assert train == [x for x, _ in pairs if x not in valid]
    german, english = (lines_of(two / f"data-bin/dict.{name}.txt") for name in ("de", "en"))
    assert "ä@@ 1" in set(german) - set(english)
    assert len(german) <= 60


def test_a_large_script_leaves_room_for_the_other_languages_words(text, tmp_path):
    english = lines_of(text / "train.en")
    chinese = [
        "".join(chr(0x4E00 + 4 * line + n) for n in range(4)) for line in range(len(english))
    ]
    (tmp_path / "x").write_text(
        "".join(f"{x}\t{y}\n" for x, y in zip(chinese, english, strict=True))
    )
    out = tmp_path / "l'été (1) = 2"
    mgnmt("prepare --langs zh-CN,en --train", tmp_path / "x", "--out", out)
    assert "▁donkey 1" in lines_of(out / "data-bin/dict.en.txt")


def test_a_folder_is_never_overwritten(text, tmp_path):
    command = f"prepare {sources(text, mono=False)} --out {tmp_path}"
    first = mgnmt(command)
    assert mgnmt(command).stdout == first.stdout
    assert "made with other --subwords" in error_of(command, "--subwords subword-nmt")
    assert "holds other files" in error_of(command, f"--out {text}")
    (tmp_path / "prepared.json").unlink()
    assert "which is to be written" in error_of(command, f"--train {tmp_path}/text/train")
    (tmp_path / "model.json").touch()
    assert "holds a model" in error_of(command)
    assert (tmp_path / "data-bin/dict.de.txt").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--langs de", "--langs takes two language codes"),
        ("--langs de,fr", "there is no {text}/train.fr"),
        ("--mono fr={text}/mono.de", "--langs has only de and en"),
        ("--mono de={text}/none", "none does not exist"),
        ("--mono de={text}/made", "made is empty"),
        ("--mono {text}/mono.de", "expected LANG=FILE"),
        ("--valid {text}/train", "has nothing left to train on"),
        ("--vocab-size 50", "--vocab-size must be at least"),
        ("--encoding klingon", "no encoding called klingon"),
    ],
)
def test_bad_input_leaves_one_message_and_no_folder(text, tmp_path, flags, message):
    command = f"prepare --langs de,en --train {text}/train --out {tmp_path}/out"
    assert message.format(text=text) in error_of(command, flags.format(text=text))
    assert not list(tmp_path.iterdir())


# Beyond what torch takes, which differs severalfold between its builds.
IN_LITTLE_MEMORY = """
import resource, sys, torch
from mgnmt_fairseq.cli.main import main
used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 120 * 2**20,) * 2)
main(["prepare", *sys.argv[1:]])
"""


@pytest.mark.parametrize("start", [b"a\tb\n", b"<tmx><body><tu>", b'{"de": "'])
def test_a_gigabyte_without_an_end_is_refused_in_little_memory(tmp_path, start):
    (tmp_path / "bomb").write_bytes(gzip.compress(start) + gzip.compress(b"a" * 2**20) * 1024)
    finished = subprocess.run(
        [sys.executable, "-c", IN_LITTLE_MEMORY, "--langs=de,en", "--train=bomb", "--out=out"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 1
    assert finished.stderr.splitlines()[-1].startswith("Error: bomb, ")
    assert "Traceback" not in finished.stderr


def test_a_full_disk_while_binarising_is_named_and_leaves_nothing(text, tmp_path, monkeypatch):
    def fail(*_):
        raise ChildProcessError("fairseq-preprocess: [Errno 28] No space left on device")

    monkeypatch.setattr("mgnmt_fairseq.prepare.fairseq_commands.run", fail)
    error = cli.error_of("prepare", cli.sources(text, mono=False), "--out", tmp_path / "data")
    assert f"cannot write the de files of {tmp_path}/data/data-bin" in error and "No space" in error
    assert not (tmp_path / "data").exists()


def test_exact_pairs_stay_as_they_are_and_alone_give_the_subwords(text, tmp_path):
    odd = {"de": ["hund &apos; katze .", "hund."], "en": ["dog &apos; cat .", "dog. " * 30 + "cat"]}
    for name in ("de", "en"):
        lines = [*lines_of(text / f"train.{name}") * 2, *odd[name]]
        lines += lines_of(text / f"valid.{name}")
        (tmp_path / f"train.{name}").write_text("".join(f"{line}\n" for line in lines))
    (tmp_path / "news").write_text("".join(f"hund zebra zebra katze {n}.\n" for n in range(300)))
    pairs = f"--langs de,en --train {tmp_path}/train --exact-pairs --out {tmp_path}/out"
    assert "needs --valid" in error_of("prepare", pairs)
    mgnmt("prepare", pairs, f"--valid {text}/valid --mono de={tmp_path}/news --insist")
    for name in ("de", "en"):
        split = lines_of(tmp_path / f"out/subwords/train.{name}")
        joined = [line.replace(" ", "").replace("▁", " ").strip() for line in split]
        assert joined == lines_of(tmp_path / f"train.{name}")
    assert "zebra" not in (tmp_path / "out/data-bin/dict.de.txt").read_text()
