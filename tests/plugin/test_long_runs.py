"""What can befall a run: a stop, a kill, a full disk, a bad batch or a wrong file."""

from pathlib import Path

import pytest

import mgnmt_fairseq
from mgnmt_fairseq.networks.tokens import EOS
from mgnmt_fairseq.store.progress import EventReader
from tests.support import hooks, toy_language
from tests.support.checkpoints import MakesAFolder, edited, weights
from tests.support.commands import PLAIN, SMALL_MGNMT, error_of, generate, logs, train


def with_english(data, folder, lines):
    folder.mkdir()
    (folder / "text.en").write_text("".join(f"{line}\n" for line in lines))
    toy_language.binarise_monolingual(folder / "text", "en", data / "dict.en.txt", folder)
    return f"--mono-data {folder}"


def test_the_count_towards_early_stopping_survives_a_stop(data, tmp_path):
    flags = f"{PLAIN} --lr 0 --patience 3 --validate-interval-updates 2"
    whole = train(data, tmp_path / "whole", flags, "--max-update 20")
    train(data, tmp_path / "parts", flags, "--max-update 5")
    parts = train(data, tmp_path / "parts", flags, "--max-update 20")
    assert logs(whole, "valid")[-1]["num_updates"] == logs(parts, "valid")[-1]["num_updates"] == 8


def test_the_budget_schedule_rises_falls_and_remembers_its_time(data, tmp_path):
    flags = f"{PLAIN} --lr-scheduler mirror_budget --warmup-updates 3 --log-interval 1"
    steps = logs(train(data, tmp_path, flags, "--max-update 20"), "train_inner")
    assert [steps[n]["lr"] for n in (0, 9, 18)] == pytest.approx(
        [0.005, 0.005 / 0.95, 0.0005 / 0.95], rel=1e-4
    )

    last = tmp_path / "checkpoint_last.pt"
    edited(
        last,
        last,
        lambda state: state["optimizer_history"][-1]["lr_scheduler_state"].update(seconds=3600),
    )
    (step,) = logs(
        train(data, tmp_path, flags, "--max-update 99 --budget-minutes 59"), "train_inner"
    )
    assert step["progress"] == 1


@pytest.mark.parametrize("mishap", [hooks.fill_the_disk, hooks.die_while_copying])
def test_a_mishap_while_saving_leaves_the_last_checkpoint(data, tmp_path, mishap):
    flags = f"{SMALL_MGNMT} --save-interval-updates 2 --disable-validation"
    train(data, tmp_path, flags, "--max-update 2")
    printed = train(data, tmp_path, flags, "--max-update 4", before=mishap, fails=True)
    assert mishap is hooks.die_while_copying or "cannot write" in error_of(printed)
    assert weights(tmp_path)["version.updates"] == 2
    train(data, tmp_path, flags, "--max-update 4")
    assert weights(tmp_path)["version.updates"] == 4
    assert not list(tmp_path.glob("*.tmp"))


def test_a_batch_without_a_finite_loss_is_skipped(data, tmp_path):
    """One word overflows the layers that read it, in the teacher and in the student."""
    flags = f"{SMALL_MGNMT} --untie-output-embeddings --batch-size 8 --disable-validation"
    train(data, tmp_path / "start", flags, "--max-update 1")
    symbols = [line.split()[0] for line in (data / "dict.en.txt").read_text().splitlines()]

    def poison(state):
        table = state["model"]["network.language_models.[en].input.embedding.weight"]
        table[4 + symbols.index(toy_language.NOVEL)] = 3e38

    start = edited(tmp_path / "start/checkpoint_last.pt", tmp_path / "start.pt", poison)
    flags += f" --finetune-from-model {start} --max-update 60"
    some = with_english(
        data, tmp_path / "some", ["en1 en2"] * 16 + [f"en1 en2 {toy_language.NOVEL}"]
    )
    printed = train(data, tmp_path / "run", flags, some)
    (epoch,) = logs(printed, "train")
    assert epoch["bad_batches"] == 10 and epoch["loss"] < 100
    assert all(weight.isfinite().all() for weight in weights(tmp_path / "run").values())

    only = with_english(data, tmp_path / "only", [toy_language.NOVEL] * 500)
    printed = train(data, tmp_path / "lost", flags, only, "--mono-only", fails=True)
    assert "training has diverged" in error_of(printed)


@pytest.mark.parametrize("pull", [50, -50], ids=["empty", "endless"])
def test_bad_pseudo_translations_and_a_huge_line_do_not_end_a_run(data, mgnmt, tmp_path, pull):
    def bias_the_end(state):
        prefix = "network.translators.[en-de].decoder"
        end = state["model"][f"{prefix}.input.embedding.weight"][EOS]
        state["model"][f"{prefix}.final_norm.bias"] += pull * end

    teacher = edited(mgnmt, tmp_path / "teacher.pt", bias_the_end)
    mono = with_english(data, tmp_path / "mono", ["en1 en2", "", "en3 " * 5000, "en4 " * 150])
    flags = f"--teacher-path {teacher} --mono-only --max-update 3"
    printed = train(data, tmp_path, SMALL_MGNMT, mono, flags)
    assert "skipping 1 over-long lines" in printed
    assert logs(printed, "train")[-1]["num_updates"] == 3
    assert "bad_batches" not in printed


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("cut", "is cut short: copy it again"),
        ("foreign", "could run code"),
        ("newer", "upgrade"),
        ("dictionary", "another dictionary"),
    ],
)
def test_a_wrong_checkpoint_is_refused_by_name(data, mgnmt, tmp_path, fault, message):
    edits = {
        "foreign": lambda state: state.update(extra=MakesAFolder(tmp_path / "ran")),
        "newer": lambda state: state["model"]["version.format"].add_(1),
        "dictionary": lambda state: state["model"]["version.dictionary[en]"][7].add_(1),
    }
    path = edited(mgnmt, tmp_path / "checkpoint_last.pt", edits.get(fault, id))
    if fault == "cut":
        path.write_bytes(path.read_bytes()[:-1000])
    for printed in (
        generate(data, path, fails=True),
        train(data, tmp_path, SMALL_MGNMT, fails=True),
    ):
        assert str(path) in error_of(printed) and message in error_of(printed)
    assert not (tmp_path / "ran").exists()


def test_monolingual_text_beyond_the_dictionary_is_refused_at_the_start(data, tmp_path):
    (tmp_path / "text.en").write_text("".join(f"word{n}\n" for n in range(100)))
    (tmp_path / "other.txt").write_text("".join(f"word{n} 1\n" for n in range(100)))
    toy_language.binarise_monolingual(
        tmp_path / "text", "en", tmp_path / "other.txt", tmp_path / "mono"
    )
    (tmp_path / "mono/dict.en.txt").unlink()
    flags = f"--mono-data {tmp_path}/mono --mono-start-update 100 --max-update 1"
    error = error_of(train(data, tmp_path, SMALL_MGNMT, flags, fails=True))
    assert "train.en-None.en holds token" in error and "--srcdict" in error


@pytest.mark.parametrize(
    "user_dir", ["mgnmt_fairseq", Path(mgnmt_fairseq.__file__).resolve().parent]
)
def test_the_plugin_may_be_both_imported_and_named(data, transformer, user_dir):
    flags = f"--user-dir {user_dir} --gen-subset test1"
    assert generate(data, transformer, flags, before=hooks.import_the_plugin).count("H-") == 1


def test_the_progress_file_holds_the_logged_figures_and_the_warnings(data, tmp_path):
    path = tmp_path / "progress.jsonl"
    flags = f"{SMALL_MGNMT} --max-update 4 --log-interval 2 --progress-file {path}"
    printed = train(data, tmp_path, flags)
    warning, *figures = EventReader(path).new_events()
    assert warning.kind == "warning" and "an untrained model" in warning.message
    assert [event.kind for event in figures] == ["train", "train", "valid"]
    for event, line in zip(
        figures, logs(printed, "train_inner") + logs(printed, "valid"), strict=True
    ):
        expected = {key: line[key] for key in line.keys() - {"epoch", "update"}}
        assert event.values == pytest.approx(expected, rel=1e-4)
