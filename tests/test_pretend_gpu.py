"""Whole commands under CUDA's rules, on the pretend cards of tests/support/pretend_gpu."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch

from tests.support import cli, hooks
from tests.support.commands import PLAIN, error_of, logs, train
from tests.support.serving import ask

pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="the pretend cards imitate the insides of torch 2.13"
)

CARDS = Path(__file__).parent / "support/pretend_gpu"
# Several commands share a process, which spares each the import of fairseq. The probe of a
# card's speed, which only --minutes needs, would take minutes on a CPU at its real size.
PROGRAM = """
import functools, json, sys
from mgnmt_fairseq.cli.main import main
from mgnmt_fairseq.recipe.plan import sizing
sizing.of_a_gpu = functools.partial(sizing.of_a_gpu, sentences=1)
for command in json.loads(sys.argv[1]):
    main(command, standalone_mode=False)
"""


def environment(cards, **more):
    return os.environ | {"PYTHONPATH": str(CARDS), "PRETEND_GPUS": str(cards), **more}


def run(cards, *commands, stdin="", **more):
    arguments = [sys.executable, "-c", PROGRAM, json.dumps([*map(cli.split, commands)])]
    done = subprocess.run(
        arguments, env=environment(cards, **more), input=stdin, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done


@pytest.fixture(scope="module")
def few_lines(text, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    for split, count in (("train", 200), ("valid", 2), ("mono", 20)):
        for name in (f"{split}.de", f"{split}.en"):
            (folder / name).write_text("\n".join(cli.lines_of(text / name)[:count]))
    return folder


def training(text, out, flags):
    return f"train {cli.sources(text)} --out {out} {cli.SMALL} {cli.ONE_LAYER} {flags}"


def devices_of(folder):
    logged = "".join(path.read_text() for path in folder.glob("stages/*/log"))
    return {"gpu" if "gb_free" in logged else "cpu", *(["two"] * ("on 2 devices" in logged))}


def test_one_card_trains_adapts_translates_and_exports(few_lines, model, tmp_path):
    new, adapted = tmp_path / "new", tmp_path / "adapted"
    (tmp_path / "model").symlink_to(model)
    done = run(
        1,
        training(few_lines, new, "--minutes 30 --max-updates 4"),
        f"adapt {tmp_path}/model --mono de={few_lines}/mono.de --max-updates 2 --out {adapted}",
        f"translate {tmp_path}/model --from de --json",
        f"export {adapted} --from de --to en --out {tmp_path}/exported",
        stdin="hund katze.\n",
    )
    assert devices_of(new) == devices_of(adapted) == {"gpu"}
    assert [json.loads(done.stdout)["translation"]] == cli.translate(model, ["hund katze."])
    assert len(cli.translate(tmp_path / "exported", ["hund katze."])) == 1


def test_one_card_serves(model):
    command = ["mgnmt", "serve", model, "--port", "0"]
    with subprocess.Popen(command, env=environment(1), text=True, stdout=subprocess.PIPE) as server:
        try:
            request = {"q": "hund katze.", "source": "de", "target": "en", "review": True}
            url = server.stdout.readline().strip()
            assert url, "the server did not start"
            answer = ask(url, "/translate", request).content
        finally:
            server.terminate()
    assert [answer["translatedText"]] == cli.translate(model, ["hund katze."])


def test_two_cards_share_a_run(few_lines, tmp_path):
    # The text is too little for a batch that two processes could share, unless it says otherwise.
    prepared, out = tmp_path / "prepared", tmp_path / "model"
    cli.mgnmt("prepare", cli.sources(few_lines), "--out", prepared)
    record = json.loads((prepared / "prepared.json").read_text())
    record["sizes"]["train"]["tokens"] = 90_000
    (prepared / "prepared.json").write_text(json.dumps(record))
    run(2, f"train --data {prepared} --out {out} {cli.SMALL} {cli.ONE_LAYER} --max-updates 4")
    assert devices_of(out) == {"gpu", "two"}


def test_the_cpu_trains_on_request_or_if_the_driver_is_too_old(few_lines, data, tmp_path):
    command = training(few_lines, tmp_path / "old", "--system transformer --max-updates 1")
    assert "its driver is too old" in run(2, command, PRETEND_OLD_DRIVER="1").stderr
    assert devices_of(tmp_path / "old") == {"cpu"}

    two_cards = partial(hooks.pretend_cards, 2)
    printed = train(data, tmp_path / "asked", PLAIN, "--max-update 1", before=two_cards)
    assert "on 1 devices" in printed and "gb_free" not in printed
    printed = train(
        data, tmp_path, PLAIN, "--distributed-world-size 2", before=two_cards, fails=True
    )
    assert "start each rank yourself" in error_of(printed)


@pytest.mark.parametrize("flags", ["--teacher-path {}", "--dual-learning --reward-lm {lms}"])
def test_the_models_that_flags_name_go_to_the_card_too(data, transformers, lms, tmp_path, flags):
    flags = f"{PLAIN} --translators all --mono-ratio 1 " + flags.format(transformers, lms=lms)
    ranks = f"--distributed-world-size 2 --distributed-init-method file://{tmp_path}/meeting"

    def run_rank(rank):
        device = f"{ranks} --distributed-no-spawn --distributed-rank {rank} --max-update 2"
        return train(data, tmp_path, flags, device=device, before=hooks.keep_teachers_on_the_card)

    with ThreadPoolExecutor() as pool:
        printed, _ = pool.map(run_rank, (0, 1))
    assert logs(printed, "train")[-1]["num_updates"] == 2
