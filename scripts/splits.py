"""Rebuild the benchmark splits of docs/results.md from clones of the public corpora."""

import gzip
import hashlib
import json
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

import click
from lxml import etree

Split = dict[str, list[str]]  # lines by file name

CHECKSUMS = Path(__file__).with_name("splits.json")

_PAIRED_IMAGES, _IMAGES_A_LANGUAGE = 10_000, 9_500
_HELD_OUT = {"valid": "val", "test": "test_2016_flickr"}
# Skorokhodov et al. 2018, Table 1.
_EUROPARL_PAIRS = {
    "train": slice(0, 20_000),
    "valid": slice(47_500, 48_500),
    "test": slice(50_000, 55_000),
}
_EUROPARL_MONO = {"en": slice(200_000, 500_000), "fr": slice(1_000_000, 1_300_000)}


def multi30k(clone: Path) -> dict[str, Split]:
    """No image is described both in the parallel text and in monolingual German or English."""
    translations, descriptions = clone / "data/task1/raw", clone / "data/task2/raw"
    train = {name: _read(translations / f"train.{name}.gz") for name in ("de", "en", "fr")}
    images = list(range(len(train["en"])))
    random.Random(0).shuffle(images)
    paired, others = images[:_PAIRED_IMAGES], images[_PAIRED_IMAGES:]
    english, german = others[:_IMAGES_A_LANGUAGE], others[_IMAGES_A_LANGUAGE:]

    def monolingual(language: str, texts: Sequence[list[str]], chosen: list[int]) -> list[str]:
        held_out = [
            path
            for folder in (translations, descriptions)
            for pattern in (f"val*.{language}.gz", f"test*.{language}.gz")
            for path in folder.glob(pattern)
        ]
        lines = dict.fromkeys(text[image] for text in texts for image in chosen)
        return _without(lines, chain.from_iterable(map(_read, held_out)))

    def described(language: str) -> list[list[str]]:
        return [_read(descriptions / f"train.{number}.{language}.gz") for number in range(1, 6)]

    held = {
        f"{split}.{language}": _read(translations / f"{theirs}.{language}.gz")
        for split, theirs in _HELD_OUT.items()
        for language in train
    }
    mono_en = monolingual("en", described("en"), english)
    return {
        "multi30k-10k": {
            **{f"train.{name}": [train[name][image] for image in paired] for name in train},
            **held,
            "mono.en": mono_en,
            "mono.de": monolingual("de", [*described("de"), train["de"]], german),
        },
        "captions-en-fr": {
            **{name: lines for name, lines in held.items() if not name.endswith(".de")},
            "mono.en": mono_en,
            "mono.fr": monolingual("fr", [train["fr"]], paired + german),
        },
    }


def europarl(
    clone: Path,
    pair_lines: Mapping[str, slice] = _EUROPARL_PAIRS,
    monolingual_lines: Mapping[str, slice] = _EUROPARL_MONO,
) -> dict[str, Split]:
    needed = max(lines.stop for lines in monolingual_lines.values())
    pairs = list(islice(_aligned(clone), needed))
    if len(pairs) < needed:
        raise click.ClickException(f"{clone}/xml-files has {len(pairs):,} pairs, not {needed:,}")
    files: Split = {}
    for language, monolingual in monolingual_lines.items():
        side = [pair[language] for pair in pairs]
        files |= {f"{split}.{language}": side[lines] for split, lines in pair_lines.items()}
        held_out = files[f"valid.{language}"] + files[f"test.{language}"]
        files[f"mono.{language}"] = _without(side[monolingual], held_out)
    return {"europarl-20k": files}


def checksum(lines: Iterable[str]) -> str:
    """Of the lines in any order, since training shuffles them."""
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()[:16]


def write(splits: Mapping[str, Split], out: Path) -> None:
    expected = json.loads(CHECKSUMS.read_bytes())
    for folder, files in splits.items():
        (out / folder).mkdir(parents=True, exist_ok=True)
        for name, lines in sorted(files.items()):
            text = "".join(f"{line}\n" for line in lines)
            (out / folder / f"{name}.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
            same = checksum(lines) == expected[folder][name]
            verdict = "the same as" if same else "NOT the same as"
            click.echo(f"{folder}/{name}.gz: {len(lines):,} lines, {verdict} in the results")


def _aligned(clone: Path) -> Iterator[dict[str, str]]:
    parser = etree.XMLParser(resolve_entities=False)
    for path in sorted(clone.glob("xml-files/*.xml")):
        for chunk in etree.parse(path, parser).iter("ParallelChunk"):
            pair = {side.tag: _prose(side) for side in chunk}
            if pair.get("en") and pair.get("fr"):
                yield pair


def _prose(element: etree._Element) -> str:
    """Without the indentation that surrounds a connective inside its <Alignment>."""
    for alignment in element.iter("Alignment"):
        if len(alignment):
            alignment.text, alignment[-1].tail = None, None
    return " ".join("".join(element.itertext()).split())


def _read(path: Path) -> list[str]:
    if not path.is_file():
        raise click.ClickException(f"{path} is missing")
    return [line.decode().strip() for line in gzip.decompress(path.read_bytes()).splitlines()]


def _without(lines: Iterable[str], held_out: Iterable[str]) -> list[str]:
    barred = {"", *held_out}
    return [line for line in lines if line not in barred]


_CLONE = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--multi30k", "captions", type=_CLONE, help="Of github.com/multi30k/dataset.")
@click.option(
    "--europarl", "debates", type=_CLONE, help="Of github.com/mjlaali/Europarl-ConcoDisco."
)
def main(out: Path, captions: Path | None, debates: Path | None) -> None:
    """Write the benchmark splits to OUT, from a clone of either corpus or both."""
    if not (captions or debates):
        raise click.UsageError("give --multi30k, --europarl or both")
    write((multi30k(captions) if captions else {}) | (europarl(debates) if debates else {}), out)


if __name__ == "__main__":
    main()
