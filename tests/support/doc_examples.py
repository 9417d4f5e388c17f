"""Following the manual's examples as a reader would, on toy text and for a few updates."""

import contextlib
import gzip
import io
import os
import re
import shlex
import shutil
import textwrap
from itertools import pairwise
from pathlib import Path
from xml.sax.saxutils import escape

import mgnmt_fairseq
from tests.support import cli, commands, stock

ROOT = Path(__file__).parents[2]
LINES = {"train": 60, "mono": 30, "valid": 1, "test": 1}

# The names that examples read without making them, and the toy text that stands in for each.
CORPORA = {
    "corpus/train": "train",
    "corpus/valid": "valid",
    "corpus/test": "test",
    "CORPUS": "valid",
    "medical/train": "mono",
    "medical/valid": "valid",
    "medical": "mono",
    "news": "mono",
    "train": "train",
    "valid": "valid",
    "mono": "mono",
}
VARIABLES = {"$RANK": "0", "$FIRST_MACHINE": "127.0.0.1", "$NODE": "0"}
# What `fairseq-train ...` leaves out. The example's own flags come later, and so override these.
ELLIPSIS = (
    f"DATA {commands.PLUGIN} -s de -t en --criterion mirror_elbo --arch mgnmt_tiny "
    "--optimizer adam --lr 0.004 --max-tokens 200"
)
SMALLER = {"--max-updates": "3", "--mono-start-update": "1", "--max-tokens": "200"}
HINT = f"If the example is right, teach {Path(__file__).name} its files or its form."


def lay_out_files(text, model):
    """Fill the current folder with what the pages take a reader to have."""
    for prefix, split in CORPORA.items():
        Path(prefix).parent.mkdir(exist_ok=True)
        for language in ("de", "en"):
            lines = cli.lines_of(text / f"{split}.{language}")[: LINES[split]]
            Path(f"{prefix}.{language}").write_text("".join(f"{line}\n" for line in lines))
    for path in list(Path().glob("news.*")):
        Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
    shutil.copy("corpus/test.de", "input.txt")
    _write_tmx(Path("memory.tmx"), cli.lines_of(Path("train.de")), cli.lines_of(Path("train.en")))
    for language in ("de", "en"):
        shutil.copy(f"train.{language}", f"report.{language}.md")
    Path("messages.pot").write_text('msgid "cat dog."\nmsgstr ""\n')
    Path("film.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nhund katze.\n")
    Path("docs/en").mkdir(parents=True)
    Path("docs/en/index.md").write_text("# cat dog.\n")
    Path("examples").symlink_to(ROOT / "examples")
    for name in ("model", "other"):
        shutil.copytree(model, name)
    shutil.copytree(model / "data-bin", "DATA")


def _write_tmx(path, german, english):
    units = [
        f'<tu><tuv xml:lang="de"><seg>{escape(de)}</seg></tuv>'
        f'<tuv xml:lang="en"><seg>{escape(en)}</seg></tuv></tu>\n'
        for de, en in zip(german, english, strict=True)
    ]
    path.write_text(f'<tmx version="1.4"><header/><body>\n{"".join(units)}</body></tmx>\n')


class Reader:
    """Runs the blocks of one page in the current folder, where each finds what the last left.

    To save time, a training of `model/` that `earlier_pages` also show is left to their test.
    """

    def __init__(self, earlier_pages=""):
        self.shown_before = set(_command_lines(earlier_pages))
        self.written = set()
        self.python_names = {
            "mgnmt_fairseq": mgnmt_fairseq,
            "lines": ["hund katze."],
            "translations": ["cat dog."],
        }

    def follow(self, language, code):
        if language == "python":
            exec(compile(textwrap.dedent(code), "<example>", "exec"), self.python_names)
            return
        assert language == "sh", f"cannot run a {language} block. {HINT}"
        for line in _command_lines(code):
            if "--out model/" in line and line in self.shown_before:
                continue
            try:
                self._run(line)
            except (AssertionError, OSError) as error:
                raise AssertionError(f"{line}\n{error}\n{HINT}") from None

    def _run(self, line):
        for name, value in VARIABLES.items():
            line = line.replace(name, value)
        line = re.sub(r"^\s*([A-Z_]+=\S+ +)*", "", line)  # settings of the environment
        words = shlex.split(line, comments=True)
        if not words or words[0] == "pip":
            return
        assert not {"|", "&&", "||", ";", "&"} & set(words), "cannot place a compound command"
        program, *arguments = words
        if program.startswith(("scripts/", "examples/", ".ci/")):  # these have tests of their own
            assert os.access(ROOT / program, os.X_OK), "no such script"
            return
        if "stock/" in line and not Path("stock").exists():
            stock.make(Path("stock"), Path("corpus"), updates=1)
        self._make_room(arguments)
        if program == "torchrun":  # it would wait for the other machine
            assert "--no-python" in arguments, "torchrun would take the command for a script"
            flags = arguments[arguments.index("fairseq-train") + 2 :]
            _parse_training_flags([*ELLIPSIS.split(), *flags])
        elif program == "mgnmt":
            _mgnmt(_shrunk(arguments))
        else:
            assert program.startswith("fairseq-"), f"cannot place the program {program}"
            _fairseq(program.removeprefix("fairseq-"), _shrunk(arguments))

    def _make_room(self, arguments):
        """Remove a stand-in once the page itself makes that folder."""
        for flag, folder in pairwise(arguments):
            if flag in ("--out", "--destdir") and Path(folder) not in self.written:
                assert Path(folder).resolve().parent.is_relative_to(Path.cwd()), "writes outside"
                shutil.rmtree(folder, ignore_errors=True)
                self.written.add(Path(folder))


def _command_lines(code):
    return re.sub(r"\s*\\\n\s*", " ", code).splitlines()


def _shrunk(arguments):
    arguments = ["--max-updates" if word == "--minutes" else word for word in arguments]
    return [SMALLER.get(flag, word) for flag, word in pairwise(["", *arguments])]


def _take(arguments, flag):
    """Remove a flag or a redirection, and return its value."""
    if flag not in arguments:
        return None
    index = arguments.index(flag)
    del arguments[index]
    return arguments.pop(index)


def _mgnmt(arguments):
    source, target = _take(arguments, "<"), _take(arguments, ">")
    arguments = [word.strip("[]") for word in arguments if word != "...]"]  # optional parts too
    if arguments[0] == "serve":  # it would never end, so only its arguments are checked
        cli.main.commands["serve"].make_context("serve", arguments[1:])
        return
    if arguments[0] in ("train", "adapt") and "--help" not in arguments:
        arguments += ["--threads", "1"]
    if arguments[0] == "train":
        arguments += cli.split(cli.SMALL, "" if "rnmt" in str(arguments) else cli.ONE_LAYER)
    result = cli.mgnmt(shlex.join(arguments), stdin=Path(source).read_bytes() if source else "")
    if target:
        assert result.stdout, "it printed nothing"
        Path(target).write_bytes(result.stdout_bytes)


def _fairseq(command, arguments):
    if command == "train":
        if arguments[0] == "...":
            arguments[:1] = ELLIPSIS.split()
        if any(word.startswith("--distributed-") for word in arguments):  # would wait for its peers
            return _parse_training_flags(arguments)
        if "--save-dir" not in arguments:  # or it would resume the page's last example
            shutil.rmtree("checkpoints", ignore_errors=True)
        arguments += ["--max-update", "2", "--num-workers", "0", *commands.SMALL.split()]
    log = Path("fairseq.log").resolve()
    status = commands.run(command, [*arguments, "--cpu"], log, Path.cwd())
    assert status == 0, commands.error_of(log.read_text())


def _parse_training_flags(arguments):
    from fairseq import options

    with contextlib.redirect_stderr(io.StringIO()) as complaint:
        try:
            options.parse_args_and_arch(options.get_training_parser(), arguments)
        except SystemExit:
            raise AssertionError(complaint.getvalue().splitlines()[-1]) from None
