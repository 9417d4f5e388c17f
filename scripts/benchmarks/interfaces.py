"""Each command and file format as a user runs it, on a small and a large input."""

import html
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, product
from pathlib import Path
from string import ascii_lowercase

from benchmarks.setting import Setting
from mgnmt_fairseq.text.files import read_lines

_SMALL = 10  # lines
_GLOSSARY_TERMS = 50_000
_MGNMT = str(Path(sys.executable).with_name("mgnmt"))
_IN_PYTHON = """
import sys, mgnmt_fairseq
mgnmt_fairseq.load(sys.argv[1]).translate(sys.stdin.read().splitlines(), *sys.argv[2:])
"""


def _with_inner_tag(line: str) -> str:
    words = html.escape(line).split()
    words[len(words) // 2] = f"<b>{words[len(words) // 2]}</b>"
    return f"<p>{' '.join(words)}</p>"


def _cue(number: int, line: str) -> str:
    start, end = (time.strftime("%H:%M:%S,000", time.gmtime(6 * number + s)) for s in (0, 3))
    return f"{number + 1}\n{start} --> {end}\n{line}\n"


def _xliff(lines: Sequence[str]) -> str:
    units = (
        f'<unit id="u{n}"><segment><source>{html.escape(line)}</source></segment></unit>'
        for n, line in enumerate(lines)
    )
    root = '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0">'
    return f'{root}<file id="f">{"".join(units)}</file></xliff>'


def _catalogue(lines: Sequence[str]) -> str:
    return "\n".join(f'msgid {json.dumps(line, ensure_ascii=False)}\nmsgstr ""\n' for line in lines)


# How to write some lines as a file, keyed by the file's name.
_FILES: Mapping[str, Callable[[Sequence[str]], str]] = {
    "plain.txt": "\n".join,
    "catalogue.po": _catalogue,
    "units.xlf": _xliff,
    "strings.json": lambda lines: json.dumps({f"key{n}": line for n, line in enumerate(lines)}),
    "page.md": "\n\n".join,
    "film.srt": lambda lines: "\n".join(map(_cue, range(len(lines)), lines)),
    "page.html": lambda lines: "\n".join(f"<p>{html.escape(line)}</p>" for line in lines),
    "tagged.html": lambda lines: "\n".join(map(_with_inner_tag, lines)),
}


def run(setting: Setting, sentences: int) -> None:
    times: dict[str, list[float]] = {}
    for count in (_SMALL, sentences):
        with tempfile.TemporaryDirectory() as folder:
            for name, command in _commands(setting, count, Path(folder)):
                times.setdefault(name, []).append(_seconds(command, Path(folder), setting))
    print(f"\nInterfaces: seconds with start-up, for {_SMALL} and {sentences:,} lines")
    for name, (small, large) in times.items():
        print(f"{name:44}{small:7.1f}{large:7.1f}")


def _commands(setting: Setting, count: int, folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Write the inputs into `folder`, and yield the name and the words of each command."""
    model, (source, target) = str(setting.folder), setting.direction
    sides = [
        [*islice(read_lines(setting.folder / f"text/valid.{name}"), count)]
        for name in (source, target)
    ]
    for language, lines in zip(setting.direction, sides, strict=True):
        (folder / f"pairs.{language}").write_text("\n".join(lines), encoding="utf-8")
    words = islice(map("".join, product(ascii_lowercase, repeat=4)), _GLOSSARY_TERMS)
    terms = (f"term {word}\tphrase {word}\n" for word in words)
    (folder / "terms.tsv").write_text("".join([f"{source}\t{target}\n", *terms]))
    shutil.copytree(model, folder / "copy", ignore=shutil.ignore_patterns("stages", "run.json"))

    direction, languages = ["--from", source, "--to", target], f"--langs={source},{target}"
    translate = [_MGNMT, "translate", model, *direction]
    yield "translate, standard input", translate
    yield "translate --fast", [*translate, "--fast"]
    yield (
        f"translate, {_GLOSSARY_TERMS:,} terms in --glossary",
        [*translate, "--glossary=terms.tsv"],
    )
    for name, write in _FILES.items():
        (folder / name).write_text(write(sides[0]), encoding="utf-8")
        yield f"translate --input {name}", [*translate, "--input", name]
    yield "translate() in Python", [sys.executable, "-c", _IN_PYTHON, model, source, target]
    yield "export", [_MGNMT, "export", model, *direction, "--out=exported"]
    yield "translate, exported", [_MGNMT, "translate", "exported"]
    yield "evaluate, one direction", [_MGNMT, "evaluate", model, *direction, "--test=pairs"]
    yield "score", [_MGNMT, "score", model, "pairs"]
    yield "align", [_MGNMT, "align", f"pairs.{source}", f"pairs.{target}", languages]
    yield "prepare", [_MGNMT, "prepare", languages, "--train=pairs", "--out=prepared"]
    adapt = [_MGNMT, "adapt", model, "--valid=pairs", "--max-updates=1", "--out=adapted"]
    yield "adapt, one update with its finishing", adapt
    yield "tune", [_MGNMT, "tune", "copy", "--valid=pairs"]


def _seconds(command: Sequence[str], folder: Path, setting: Setting) -> float:
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if setting.device == "cpu" else {}
    with (folder / f"pairs.{setting.direction.source}").open("rb") as stdin:
        began = time.perf_counter()
        done = subprocess.run(
            command, stdin=stdin, capture_output=True, cwd=folder, env=os.environ | hidden
        )
    if done.returncode:
        sys.exit(f"{' '.join(command)}\n{done.stderr.decode()}")
    return time.perf_counter() - began
