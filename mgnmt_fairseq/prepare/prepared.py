"""`mgnmt prepare`: from a user's files to a folder that fairseq can train on."""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mgnmt_fairseq.atomic import copy_file
from mgnmt_fairseq.prepare import fairseq_commands
from mgnmt_fairseq.prepare.clean_text import write_clean_text
from mgnmt_fairseq.prepare.sources import Domain, Sources, TextFolder
from mgnmt_fairseq.prepare.subword_text import (
    Size,
    Splitter,
    extend_inherited_subwords,
    learn_subwords,
    learn_words,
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
from mgnmt_fairseq.store.subword_files import copy_word_files, open_subwords
from mgnmt_fairseq.store.vocabulary import SPECIAL_SYMBOLS, Vocabulary
from mgnmt_fairseq.text.files import read_lines, write_lines
from mgnmt_fairseq.text.languages import check_languages
from mgnmt_fairseq.text.subwords import SCHEMES

logger = logging.getLogger(__name__)

TEXT, SUBWORD_TEXT = "text", "subwords"
RECORD, COMMANDS = "prepared.json", "commands.sh"
NEW_PAIRS = "new pairs"  # among the sizes: the first of train, in an adapted model
_SPLITS = ("train", "valid", "test")
_MADE_HERE = (RECORD, TEXT, SUBWORD_TEXT, DATA_BIN, COMMANDS)


@dataclass
class Prepared:
    languages: Sequence[str]
    subwords: str
    joint: bool
    symbols: int  # in the larger dictionary
    sizes: dict[str, Size]  # of train, valid, perhaps test, mono.LANG and NEW_PAIRS
    account: list[str]
    identity: dict[str, Any]
    domain: Domain | None = None  # of an adapted model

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
        fairseq_commands.warm_up()
        for folder in (SUBWORD_TEXT, DATA_BIN):
            (out / folder).mkdir()
        text, domain = TextFolder(out / TEXT, sources.languages), None
        logger.info("Learning subwords")
        if sources.inheritance:
            symbols = _inherit_subwords(sources, sources.inheritance.data_bin, out)
            domain = sources.inheritance.join(text)
        else:
            symbols = learn_subwords(sources, out / TEXT, out / DATA_BIN)
        learn_words(sources, out / TEXT, out / DATA_BIN)
        sizes, of_splitting = _split(sources, symbols, out, domain.pairs if domain else 0)
        account += [_account_of_subwords(sources, symbols, out), *of_splitting]

        logger.info("Binarising")
        _binarise(out, sources.languages, [split for split in _SPLITS if text.has(split)])
        for language in text.monolingual_languages:
            _binarise(out, [language], ["train"])
        prepared = Prepared(
            sources.languages,
            sources.subwords,
            sources.joint,
            max(map(len, symbols.values())),
            sizes,
            account,
            sources.identity(),
            domain,
        )
        write_record(out / RECORD, prepared)
        return prepared


def _inherit_subwords(sources: Sources, data_bin: Path, out: Path) -> dict[str, list[str]]:
    """Each language's symbols: those of `data_bin`, and then any that the new text needs."""
    new_text, symbols = TextFolder(out / TEXT, sources.languages), {}
    for language, added in extend_inherited_subwords(sources, new_text, out / DATA_BIN).items():
        rows = ([" ".join([symbol, *parts])] for symbol, parts in added.items())
        write_lines([out / SUBWORD_TEXT / f"added.{language}.txt"], rows)
        old = Vocabulary.load(data_bin / f"dict.{language}.txt").symbols[len(SPECIAL_SYMBOLS) :]
        symbols[language] = [*old, *added]
        model = subword_model(out / DATA_BIN, sources.subwords, language)
        copy_file(model, out / SUBWORD_TEXT / model.name)
    return symbols


def added_subwords(folder: Path, language: str) -> dict[str, list[str]]:
    """The subwords that adapting has added, each with the old subwords that it stands for."""
    path = folder / SUBWORD_TEXT / f"added.{language}.txt"
    rows = [line.split(" ") for line in read_lines(path)] if path.exists() else []
    return {symbol: parts for symbol, *parts in rows}


def install_subwords(origin: Path, folder: Path, data: Prepared) -> None:
    """Make the dictionaries and subword models in `origin` those that `folder` translates with."""
    for language in data.languages:
        for name in (f"dict.{language}.txt", subword_model(origin, data.subwords, language).name):
            copy_file(origin / name, folder / DATA_BIN / name)


def withdraw_subwords(old_data_bin: Path, folder: Path, data: Prepared) -> None:
    """Go back to the old subwords and words. Text that was binarised with the new is of no use."""
    for suffix in ("bin", "idx"):
        for path in (folder / DATA_BIN).glob(f"*.{suffix}"):
            path.unlink()
    install_subwords(old_data_bin, folder, data)
    for language in data.languages:
        copy_word_files(old_data_bin, language, folder / DATA_BIN)


def _split(
    sources: Sources, symbols: Mapping[str, Sequence[str]], out: Path, new_pairs: int
) -> tuple[dict[str, Size], list[str]]:
    """Write the dictionaries and the text in subwords. Return its sizes, and an account of it."""
    text, subwords = TextFolder(out / TEXT, list(symbols)), {}
    for language, known in symbols.items():
        write_lines([out / SUBWORD_TEXT / f"dict.{language}.txt"], ([f"{s} 1"] for s in known))
        subwords[language] = open_subwords(out / DATA_BIN, sources.subwords, language, known)
    are_new = sources.inheritance is None
    splitter = Splitter(
        subwords, symbols, out / TEXT, out / SUBWORD_TEXT, new_pairs, are_new, sources.exact_pairs
    )
    sizes = {"train": Size()}  # an imported model may have no pairs
    sizes |= {split: splitter.split(split, text.languages) for split in _SPLITS if text.has(split)}
    sizes |= {f"mono.{name}": splitter.split("mono", [name]) for name in text.monolingual_languages}
    if splitter.size_of_new_pairs.lines:
        sizes[NEW_PAIRS] = splitter.size_of_new_pairs
    return sizes, splitter.account


def _account_of_subwords(sources: Sources, symbols: Mapping[str, Sequence[str]], out: Path) -> str:
    counts = []
    for language, known in symbols.items():
        added = len(added_subwords(out, language))
        counts.append(f"{len(known):,} for {language}" + (f" ({added:,} new)" if added else ""))
    kind = "joint" if sources.joint else "separate"
    return f"subwords: {kind} {sources.subwords}, {', '.join(counts)}"


def copy_prepared(data: Path, out: Path) -> Prepared:
    with _all_or_nothing(out):
        for folder in (TEXT, DATA_BIN):
            (out / folder).mkdir()
            for file in (data / folder).iterdir():
                copy_file(file, out / folder / file.name)
        write_record(out / RECORD, replace(Prepared.read(data), domain=None))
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
