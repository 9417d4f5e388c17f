"""`mgnmt translate`."""

import gc
import io
import json
import logging
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from mgnmt_fairseq import load
from mgnmt_fairseq.cli import options

if TYPE_CHECKING:
    from mgnmt_fairseq import Translator
    from mgnmt_fairseq.documents.files import Direction, Format, InputFile
    from mgnmt_fairseq.inference.documents import Reviewed, Translate
    from mgnmt_fairseq.inference.results import Result

logger = logging.getLogger(__name__)

_FORMATS = "po xliff html markdown srt vtt ass json android properties fluent text"
_FILE_OPTIONS = ("output", "format", "overwrite", "replace_drafts", "no_reuse", "join_lines")
_LONGEST_NAME = 40  # characters of an entry's name in a warning


@click.command(
    epilog=options.example(
        "translate model/ --to de --input messages.pot --output de.po", options.DOCUMENT_FORMATS
    )
)
@click.argument("model", type=options.FOLDER)
@click.option(
    "--from",
    "source",
    metavar="LANG",
    help="Source language, unless the other one, the file or the model settles it.",
)
@click.option("--to", "target", metavar="LANG", help="Target language, likewise.")
@click.option("--input", type=options.PATH, help="A file to translate, or a folder of files.")
@click.option("--output", type=options.PATH, help="The file or folder to write.  [default: stdout]")
@click.option(
    "--format",
    type=click.Choice(_FORMATS.split()),
    metavar="NAME",
    help=f"The input's format, if its name does not say: {_FORMATS.replace(' ', ', ')}.",
)
@click.option("--overwrite", is_flag=True, help="Replace an output even if someone has edited it.")
@click.option(
    "--replace-drafts", is_flag=True, help="Translate unreviewed PO or XLIFF entries anew."
)
@click.option("--no-reuse", is_flag=True, help="Do not reuse the file's own finished entries.")
@click.option("--join-lines", is_flag=True, help="Translate hard-wrapped plain text by paragraphs.")
@options.memory
@options.glossary
@options.fast
@click.option("--beam", type=click.IntRange(1, 1000), metavar="N", help="[default: 5]")
@click.option("--nbest", type=click.IntRange(1, 1000), metavar="N", help="Candidates, with --json.")
@click.option(
    "--json", "as_json", is_flag=True, help="An object a line, with confidence and scores."
)
@options.encoding
@options.cpu
def translate(**given: Any) -> None:
    """Translate standard input, a line for a line, or the text in files."""
    command = _Command(**given)
    if command.nbest and not command.as_json:
        raise click.UsageError("--nbest needs --json, so that each line of input has one of output")
    if not command.input:
        if name := next((name for name in _FILE_OPTIONS if given[name]), None):
            raise click.UsageError(f"--{name.replace('_', '-')} needs --input")
        command.translate_standard_input()
    elif command.as_json:
        raise click.UsageError("--json is for lines on standard input, not for --input")
    elif not command.output and (command.overwrite or command.input.is_dir()):
        raise click.UsageError(
            f"{'--overwrite' if command.overwrite else 'a folder'} needs --output"
        )
    elif command.output and command.input.is_dir():
        command.translate_folder(command.input, command.output)
    else:
        file_format = command.format_of(command.input)
        command.require_use_of_options([file_format])
        command.translate_file(command.input, file_format, command.output)


@dataclass
class _Command:
    """The command's options, and what is loaded once however many files there are."""

    model: Path
    source: str | None
    target: str | None
    input: Path | None
    output: Path | None
    format: str | None
    overwrite: bool
    replace_drafts: bool
    no_reuse: bool
    join_lines: bool
    memory: Sequence[Path]
    glossary: Path | None
    fast: bool
    beam: int | None
    nbest: int | None
    as_json: bool
    encoding: str | None
    device: str | None
    _settings: dict["Direction", dict[str, Any]] = field(default_factory=dict)

    @cached_property
    def translator(self) -> "Translator":
        with _without_garbage_collection():
            from mgnmt_fairseq.networks.kernels.cpu import set_up_for_decoding

            set_up_for_decoding()
            return load(self.model, device=self.device)

    @cached_property
    def directions(self) -> Sequence["Direction"]:
        """The model's directions that --from and --to leave open."""
        from mgnmt_fairseq.text.languages import find_directions

        return find_directions(self.translator.directions, self.source, self.target)

    def settings(self, direction: "Direction") -> dict[str, Any]:
        """The arguments of `Translator.translate_messages` for a direction."""
        from mgnmt_fairseq.inference.glossary import read_glossary
        from mgnmt_fairseq.inference.memory import Memory

        if direction not in self._settings:
            terms = self.glossary and read_glossary(self.glossary, direction, self.encoding)
            self._settings[direction] = {
                "source": direction[0],
                "target": direction[1],
                "fast": self.fast,
                "beam": self.beam,
                "glossary": terms,
                "memory": Memory.read(self.memory, direction, self.encoding),
            }
        return self._settings[direction]

    def translate_standard_input(self) -> None:
        from mgnmt_fairseq.inference.documents import Progress
        from mgnmt_fairseq.inference.translator import log_faults
        from mgnmt_fairseq.text.files import arriving_lines

        translate: Translate = partial(
            self.translator.translate_messages,
            n=self.nbest or (1 if self.as_json else None),
            confidence=self.as_json,
            **self.settings(_only(self.directions)),
        )
        translate(messages=[])  # wrong settings are refused before any input comes
        stdin, stdout = cast(io.BufferedReader, sys.stdin.buffer), sys.stdout.buffer
        is_watched = stdin.isatty() or stdout.isatty()  # a bar would get between the lines
        with closing(Progress(translate, None, shown=not is_watched)) as progress:
            for lines in arriving_lines(stdin.read1, "the input", self.encoding):
                for results in progress.translated([[line] for line in lines]):
                    log_faults(results, first_line=progress.done - len(results) + 1)
                    texts = (_as_json(each) if self.as_json else each.text for each in results)
                    stdout.write("".join(f"{text}\n" for text in texts).encode())
                    stdout.flush()

    def format_of(self, path: Path) -> "Format":
        from mgnmt_fairseq.documents.files import FORMATS, format_of
        from mgnmt_fairseq.text.files import TextFile
        from mgnmt_fairseq.text.languages import misfit

        def is_language(suffix: str) -> bool:
            return any(misfit(language, suffix) for language in self.translator.languages)

        if self.format:
            return FORMATS[self.format]
        return format_of(TextFile(path, self.encoding), is_language)

    def require_use_of_options(self, formats: Sequence["Format"]) -> None:
        from mgnmt_fairseq.documents.files import FORMATS

        if self.join_lines and FORMATS["text"] not in formats:
            raise click.UsageError("--join-lines is for plain text")
        if (self.replace_drafts or self.no_reuse) and not any(f.is_bilingual for f in formats):
            raise click.UsageError("--replace-drafts and --no-reuse are for PO and XLIFF")

    def translate_file(self, path: Path, file_format: "Format", output: Path | None) -> None:
        from mgnmt_fairseq.documents.document import Job
        from mgnmt_fairseq.documents.files import InputFile
        from mgnmt_fairseq.inference.documents import translate_document
        from mgnmt_fairseq.text.files import TextFile

        file = InputFile(TextFile(path, self.encoding), file_format)
        if output:
            file.check_output(output, self.overwrite)
        direction = _only(file.directions(self.directions))
        settings = self.settings(direction)
        job = Job(
            *direction,
            recall=settings["memory"].find,
            reuses_entries=not self.no_reuse,
            replaces_drafts=self.replace_drafts,
            joins_lines=self.join_lines,
        )
        # A confidence takes time, so it is asked for only where the format has notes to hold it.
        has_notes = file_format.is_bilingual
        translate = partial(self.translator.translate_messages, confidence=has_notes, **settings)
        text, reviews = translate_document(file.document(job), translate)
        if output:
            file.save(text, output, self.overwrite)
        else:
            sys.stdout.buffer.write(file.encoded(text))
        _report(reviews, file, direction, output)

    def translate_folder(self, folder: Path, output: Path) -> None:
        """A file that cannot be translated is reported, and does not stop the others."""
        formats = self._formats_in(folder, output)
        _ = self.directions  # a wrong model or language is reported once, and not for each file
        self.require_use_of_options(list(formats.values()))
        outputs = {path: output / _output_name(path.relative_to(folder)) for path in formats}
        shared = {path for path, count in Counter(outputs.values()).items() if count > 1}
        failures = 0
        for path, destination in outputs.items():
            try:
                if destination in shared and destination.name != path.name:
                    raise ValueError(f"{path} would be written as {destination}, like another file")
                destination.parent.mkdir(parents=True, exist_ok=True)
                self.translate_file(path, formats[path], destination)
            except (ValueError, OSError) as error:
                logger.warning(error)
                failures += 1
        if failures:
            raise ValueError(f"{failures:,} of {len(formats):,} files were not translated")

    def _formats_in(self, folder: Path, output: Path) -> dict[Path, "Format"]:
        """The files to translate. Hidden files and the outputs of earlier runs are left out."""
        from mgnmt_fairseq.documents.files import UnknownFormatError

        formats, skipped = {}, []
        outputs = output.resolve() if folder.resolve() in output.resolve().parents else None
        for path in sorted(folder.rglob("*")):
            is_hidden = any(name.startswith(".") for name in path.relative_to(folder).parts)
            if path.is_file() and not is_hidden and outputs not in path.resolve().parents:
                try:
                    formats[path] = self.format_of(path)
                except UnknownFormatError:
                    skipped.append(str(path.relative_to(folder)))
        if not formats:
            raise ValueError(f"{folder} holds no file in a format that mgnmt translates")
        if skipped:
            names = textwrap.shorten(", ".join(skipped), 200, placeholder=" ...")
            logger.warning(f"files in other formats are left out ({len(skipped):,}): {names}")
        return formats


def _only(possible: Sequence["Direction"]) -> "Direction":
    if len(possible) > 1:
        languages = " and ".join(possible[0])
        raise ValueError(
            f"the model translates between {languages}: say which way, with --from or --to"
        )
    return possible[0]


def _output_name(path: Path) -> Path:
    return path.with_suffix(".po") if path.suffix == ".pot" else path


def _as_json(result: "Result") -> str:
    candidates = [*map(asdict, result.candidates)]
    record = {"translation": result.text, **result.review, "candidates": candidates}
    return json.dumps(record, ensure_ascii=False)


def _report(
    reviews: Sequence["Reviewed"], file: "InputFile", direction: "Direction", output: Path | None
) -> None:
    for review, name, line in reviews:
        shown = name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}..."
        entry = f", {shown!r}" if name else ""
        for warning in review.warnings:
            logger.warning(f"{output or 'the output'}, line {line:,}{entry}: {warning}")
    origins = Counter(each.review.origin for each in reviews)
    summary = f"{output or file.file}, from {direction[0]} to {direction[1]}: "
    if file.format.is_bilingual:
        summary += f"new translations, marked for review: {len(reviews):,}"
    else:
        summary += f"translated passages: {origins['model'] + origins['memory']:,}"
    if recalled := origins["memory"]:
        summary += f" ({recalled:,} from a memory)"
    logger.info(summary)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Speeds up imports, whose objects all stay: going over torch's takes a fifth of the start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
