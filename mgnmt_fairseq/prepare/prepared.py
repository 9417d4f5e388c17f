"""`mgnmt prepare`: from a user's files to a folder that fairseq can train on."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mgnmt_fairseq.prepare import fairseq_commands
from mgnmt_fairseq.prepare.clean_text import write_clean_text
from mgnmt_fairseq.prepare.sources import Sources
from mgnmt_fairseq.prepare.subword_text import (
    Size,
    Splitter,
    copy_file,
    copy_subwords,
    learn_subwords,
    write_lexicons,
)
from mgnmt_fairseq.store import model_folder
from mgnmt_fairseq.store.folders import (
    claim,
    load_record,
    refuse_links,
    require_same,
    write_record,
)
from mgnmt_fairseq.store.model_folder import DATA_BIN, subword_model
from mgnmt_fairseq.text.files import write_lines
from mgnmt_fairseq.text.languages import check_languages
from mgnmt_fairseq.text.subwords import SCHEMES

logger = logging.getLogger(__name__)

TEXT, SUBWORD_TEXT = "text", "subwords"
RECORD, COMMANDS = "prepared.json", "commands.sh"
_MADE_HERE = (RECORD, TEXT, SUBWORD_TEXT, DATA_BIN, COMMANDS)


@dataclass
class Prepared:
    languages: Sequence[str]
    subwords: str
    joint: bool
    symbols: int  # in the larger dictionary
    sizes: dict[str, Size]  # of train, valid, perhaps test, and mono.LANG
    account: list[str]
    identity: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "Prepared":
        """The folder may be someone else's, and its languages name files and go into commands."""
        record = folder / RECORD
        refuse_links(record, folder / TEXT, folder / DATA_BIN)
        if not record.is_file():
            raise FileNotFoundError(f"{folder} has no {RECORD}: `mgnmt prepare` writes it")
        data = load_record(record, cls)
        try:
            check_languages(data.languages)
        except ValueError:
            raise ValueError(f"{record} is damaged: its languages are not two codes") from None
        if data.subwords not in SCHEMES or not {"train", "valid"} <= data.sizes.keys():
            raise ValueError(f"{record} is damaged: it lacks its subwords or the size of a text")
        return data

    @property
    def monolingual(self) -> dict[str, Size]:
        keys = {language: f"mono.{language}" for language in self.languages}
        return {language: self.sizes[key] for language, key in keys.items() if key in self.sizes}

    @property
    def monolingual_tokens(self) -> int:
        return sum(size.tokens for size in self.monolingual.values())


def prepare(sources: Sources, out: Path) -> Prepared:
    with claim(out):
        if not (out / RECORD).exists():
            if any((out / name).exists() for name in (model_folder.RECORD, model_folder.RUN)):
                raise FileExistsError(f"{out} holds a model: choose another --out")
            return write_prepared(sources, out)
        prepared = Prepared.read(out)
        require_same(out, "data", prepared.identity, sources.identity())
        logger.info(f"{out} is prepared already")
        return prepared


def write_prepared(sources: Sources, out: Path) -> Prepared:
    for file in (file for files in sources.files().values() for file in files):
        if file.path.resolve().is_relative_to(out.resolve()):
            raise ValueError(f"{file} lies in {out}, which is to be written: choose another --out")
    with _all_or_nothing(out):
        logger.info("Reading and cleaning the text")
        account = write_clean_text(sources, out / TEXT)
        for folder in (SUBWORD_TEXT, DATA_BIN):
            (out / folder).mkdir()
        if sources.known_subwords:
            symbols = copy_subwords(sources, sources.known_subwords, out / DATA_BIN)
        else:
            logger.info("Learning subwords")
            symbols = learn_subwords(sources, out / TEXT, out / DATA_BIN)
        write_lexicons(sources, out / TEXT, out / DATA_BIN)
        subwords = {}
        for language, known in symbols.items():
            write_lines([out / SUBWORD_TEXT / f"dict.{language}.txt"], ([f"{s} 1"] for s in known))
            model = subword_model(out / DATA_BIN, sources.subwords, language)
            subwords[language] = SCHEMES[sources.subwords](model, known)

        splitter = Splitter(subwords, symbols, out / TEXT, out / SUBWORD_TEXT)
        splits = list(dict.fromkeys(["train", "valid", *sources.parallel]))
        sizes = {split: splitter.split(split, sources.languages) for split in splits}
        sizes |= {f"mono.{name}": splitter.split("mono", [name]) for name in sources.monolingual}
        counts = ", ".join(f"{len(known):,} for {name}" for name, known in symbols.items())
        kind = "joint" if sources.joint else "separate"
        account += [f"subwords: {kind} {sources.subwords}, {counts}", *splitter.account]

        logger.info("Binarising")
        _binarise(out, sources.languages, splits)
        for language in sources.monolingual:
            _binarise(out, [language], ["train"])
        largest = max(map(len, symbols.values()))
        prepared = Prepared(
            sources.languages,
            sources.subwords,
            sources.joint,
            largest,
            sizes,
            account,
            sources.identity(),
        )
        write_record(out / RECORD, prepared)
        return prepared


def copy_prepared(data: Path, out: Path) -> Prepared:
    with _all_or_nothing(out):
        for folder in (TEXT, DATA_BIN):
            (out / folder).mkdir()
            for file in (data / folder).iterdir():
                copy_file(file, out / folder / file.name)
        write_record(out / RECORD, Prepared.read(data))
    return Prepared.read(out)


def note_command(out: Path, line: str) -> None:
    with (out / COMMANDS).open("a", encoding="utf-8", errors="surrogateescape") as file:
        file.write(line + "\n")


@contextmanager
def _all_or_nothing(out: Path) -> Iterator[None]:
    remove_prepared(out)  # what a killed run has left
    try:
        yield
    except BaseException:
        remove_prepared(out)
        raise


def remove_prepared(out: Path) -> None:
    for path in (out / name for name in _MADE_HERE):
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)


def _binarise(out: Path, languages: Sequence[str], splits: Sequence[str]) -> None:
    text, (source, *target) = out / SUBWORD_TEXT, languages
    arguments: list[str | Path] = [*fairseq_commands.PLUGIN.split(), "-s", source]
    arguments += ["--srcdict", text / f"dict.{source}.txt", "--destdir", out / DATA_BIN]
    if target:
        arguments += ["-t", *target, "--tgtdict", text / f"dict.{target[0]}.txt"]
        arguments += [part for split in splits for part in (f"--{split}pref", text / split)]
    else:
        arguments += ["--only-source", "--trainpref", text / "mono"]
    ranks = [list(map(str, arguments))]
    try:
        note_command(out, fairseq_commands.shell_line("preprocess", ranks))
        fairseq_commands.run("preprocess", ranks, text / "log")
    except OSError as error:  # fairseq's own errors name no file
        raise OSError(f"cannot write the {source} files of {out / DATA_BIN}: {error}") from None
