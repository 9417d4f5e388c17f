"""Learn a joint sentencepiece model on train.*, and split every text file of a folder with it.

usage: subwords.py TEXT OUT PIECES LANG...
"""

import gzip
import sys
from pathlib import Path

import sentencepiece


def read_lines(folder: Path, name: str) -> list[str]:
    """The lines of `name` or `name`.gz; none if neither is there."""
    for path, opener in ((folder / name, open), (folder / f"{name}.gz", gzip.open)):
        if path.is_file():
            with opener(path, "rt", encoding="utf-8-sig", newline="\n") as file:
                return [line.strip() for line in file]
    return []


def main(text: Path, out: Path, pieces: int, languages: list[str]) -> None:
    training = [line for language in languages for line in read_lines(text, f"train.{language}")]
    if not training:
        sys.exit(f"{text} has no train.{languages[0]}")
    out.mkdir(parents=True, exist_ok=True)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(training),
        model_prefix=out / "sentencepiece.bpe",
        model_type="bpe",
        vocab_size=pieces,
        hard_vocab_limit=False,
        character_coverage=1.0,
        bos_id=0,  # fairseq's order, so that the dictionary has `pieces` rows too
        pad_id=1,
        eos_id=2,
        unk_id=3,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_file=str(out / "sentencepiece.bpe.model"))
    symbols = [f"{model.id_to_piece(index)} 1\n" for index in range(4, len(model))]
    (out / "dict.txt").write_text("".join(symbols), encoding="utf-8")

    for split in ("train", "valid", "test", "mono"):
        for language in languages:
            if lines := read_lines(text, f"{split}.{language}"):
                encoded = [" ".join(line) + "\n" for line in model.encode(lines, out_type=str)]
                (out / f"{split}.{language}").write_text("".join(encoded), encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) < 6:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
